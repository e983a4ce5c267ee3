"""The Python API, which the `diagnostics` package re-exports."""

from collections.abc import Hashable, Iterable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

lazy from narwhals.typing import IntoFrame

from diagnostics.checks.changes import ChangeReport
from diagnostics.config.options import from_keywords
from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.core import audit as core_audit
from diagnostics.core.catalogue import CATALOGUE, CORE_STEPS, select_steps
from diagnostics.core.derivation import create_next_audit, derive_with_estimator, derive_with_matching_estimator
from diagnostics.core.table_loading import infer_initial_settings, load_input_table
from diagnostics.data.second_file import NewRows
from diagnostics.errors import InputError
from diagnostics.exports.audit_json import serialize_audit
from diagnostics.exports.changes_json import serialize_changes
from diagnostics.exports.model_export.archive import build_model_archive
from diagnostics.exports.notebook import attach_html_repr, render_verdict_html
from diagnostics.exports.reproduction_script import build_script_archive
from diagnostics.models.estimator.loading import load_estimator
from diagnostics.models.model import UserEstimator
from diagnostics.reading.table import Table, load_source, read_file_bytes, read_table
from diagnostics.storage.atomic_write import validate_writable_path, write_atomically
from diagnostics.storage.audit_archive import (
    SAVED_AUDIT_SIZE_LIMIT,
    build_audit_archive,
    get_input_size_limit,
    is_saved_audit,
    load_audit_archive,
)
lazy from diagnostics.exports.report import (
    render_audit_report,  # imports Altair, which most calls do not need
    render_changes_report,
)
lazy from diagnostics.ui.dashboard_process import start_dashboard_process  # imports Streamlit

type TableSource = str | Path | IntoFrame


class Audit(core_audit.Audit):
    """An audit with notebook display: the audit renders as its verdict, and each result as its chart."""

    def _repr_html_(self) -> str:
        return render_verdict_html(self)

    def ask(self, name: str, **arguments: Any) -> Any:
        """Return the result of the analysis `name`, with an HTML representation for notebooks if it has a view."""
        result, entry = super().ask(name, **arguments), CATALOGUE[name]
        if entry.view_path:
            attach_html_repr(result, partial(entry.build_view, result, self.context))
        return result

    def again(self, source: TableSource, test_file: TableSource | None = None) -> Audit:
        """Return an audit of the table `source`, with this audit's settings, threshold rule and accepted findings."""
        test_rows = None if test_file is None else NewRows(*load_source(test_file))
        user_estimator = self.context.user_estimator
        table = load_input_table(*load_source(source), self.table.options, test_rows, user_estimator)
        return create_next_audit(self, table, user_estimator)

    def show(self, port: int | None = None, wait: bool | None = None) -> str:
        """Serve this audit in the dashboard, and return the URL. By default a script blocks; a notebook does not."""
        return start_dashboard_process(self, port, wait)


def read(source: TableSource, **options: Any) -> Table:
    """Parse a file or a DataFrame as a typed Table, which records the inferred formats. `options` are ReadOptions."""
    return read_table(source, from_keywords(ReadOptions, options))


def audit(
    source: TableSource,
    target: object,
    *,
    test_file: TableSource | None = None,
    estimator: Any = None,
    trust_estimator: bool = False,
    positive_share: float | None = None,
    **choices: Any,
) -> Audit:
    """Create an audit of the column `target` in `source`. Results are computed on first use.

    `estimator` is a scikit-learn-compatible estimator, or the path of its file. `choices` are fields of Settings and
    of ReadOptions.
    """
    options = {field.name: choices.pop(field.name) for field in fields(ReadOptions) if field.name in choices}
    settings = from_keywords(Settings, choices | {"target": str(target) if isinstance(target, Hashable) else target})
    user_estimator = _resolve_user_estimator(estimator, trust_estimator)
    test_rows = None if test_file is None else NewRows(*load_source(test_file))
    table = load_input_table(*load_source(source), ReadOptions(**options), test_rows, user_estimator)
    new_audit = Audit.from_table(table, infer_initial_settings(table, settings, user_estimator), user_estimator)
    if positive_share is not None:
        new_audit.update_threshold_rule(positive_share=positive_share)
    return new_audit


def _resolve_user_estimator(estimator: Any, is_trusted: bool) -> UserEstimator | None:
    """Wrap `estimator` as a UserEstimator, loading it first if it is a path. Return None for None."""
    if isinstance(estimator, str | Path):
        return UserEstimator(load_estimator(estimator, is_trusted))
    return None if estimator is None else UserEstimator(estimator)


def _require_audit(audit: Any) -> core_audit.Audit:
    """Return `audit`, or raise InputError if it is not an Audit."""
    if not isinstance(audit, core_audit.Audit):
        raise InputError(f"audit must be the result of diagnostics.audit or load, not a {type(audit).__name__}.")
    return audit


def compare(
    audit: Audit | str | Path,
    new: Audit | TableSource,
    *,
    estimator: Any = None,
    trust_estimator: bool = False,
    **options: Any,
) -> ChangeReport:
    """Compare `audit` with `new`, which is new rows or a later audit. Either audit may be the path of a saved one."""
    reference_audit = audit if isinstance(audit, Audit) else load(audit)
    if user_estimator := _resolve_user_estimator(estimator, trust_estimator):
        reference_audit = derive_with_matching_estimator(reference_audit, user_estimator)
    if not isinstance(new, Audit):
        content, name = load_source(new, get_input_size_limit())
        if not (isinstance(content, bytes) and is_saved_audit(content, name)):
            new_rows = NewRows(content, name, from_keywords(ReadOptions, options))
            return _add_refit_caution(reference_audit.ask("changes", new=new_rows), reference_audit)
        new = Audit.from_record(load_audit_archive(content).record)
    reference, current = new.runner.build_changes_since_request(reference_audit.runner).arguments
    return _add_refit_caution(new.ask("since", reference=reference, current=current), new)


def _add_refit_caution(changes: ChangeReport, audit: core_audit.Audit) -> ChangeReport:
    """Return `changes` with the caution, if any, that the refits of `audit` differ from its stored results."""
    if caution := audit.runner.get_refit_caution():
        changes = replace(changes, refit_caution=caution)
        attach_html_repr(changes, partial(CATALOGUE["changes"].build_view, changes, audit.context))
    return changes


def to_json(audit: Audit | ChangeReport, only: Iterable[str] = CORE_STEPS) -> dict[str, Any]:
    """Return the JSON document of `forest-audit run --json` for the steps in `only`, or that of `compare`."""
    if isinstance(audit, ChangeReport):
        return serialize_changes(audit)
    _require_audit(audit).context.clear_failures()
    return serialize_audit(audit, select_steps(only))


def write_report(audit: Audit | ChangeReport, path: str | Path, with_rows: bool = False) -> None:
    """Write the HTML report of an audit or a comparison to `path`. `with_rows` includes individual rows' values."""
    if isinstance(audit, ChangeReport):
        write_atomically(path, render_changes_report(audit).encode())
    else:
        _require_audit(audit).context.clear_failures()
        write_atomically(path, render_audit_report(audit, with_rows=with_rows).encode())


def write_script(audit: Audit, path: str | Path) -> None:
    """Write a zip archive with a standalone scikit-learn script and the prepared table to `path`."""
    write_atomically(path, build_script_archive(_require_audit(audit)))


def export_model(audit: Audit, path: str | Path) -> None:
    """Write a zip archive with the audited built-in model and predict.py to `path`.

    The archive holds training labels and statistics of the training rows, which its README lists.
    """
    _require_audit(audit).context.clear_failures()
    validate_writable_path(path)
    write_atomically(path, build_model_archive(audit))


def save(audit: Audit, path: str | Path) -> None:
    """Save the results so far, the review and every row of the table to `path`. The estimator is never saved."""
    write_atomically(path, build_audit_archive(_require_audit(audit)))


def load(path: str | Path, estimator: Any = None, trust_estimator: bool = False) -> Audit:
    """Load the saved audit at `path`, and attach `estimator`. A different estimator discards the saved results."""
    loaded = Audit.from_record(load_audit_archive(read_file_bytes(path, SAVED_AUDIT_SIZE_LIMIT)).record)
    user_estimator = _resolve_user_estimator(estimator, trust_estimator)
    return derive_with_estimator(loaded, user_estimator) if user_estimator else loaded
