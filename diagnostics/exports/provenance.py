"""The provenance of an audit's results, and the cautions that qualify them."""

from collections.abc import Iterable

from diagnostics.config.settings import get_setting_display_name
from diagnostics.config.versions import get_installed_versions
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.core.holdout_log import HoldoutEvent, HoldoutEventKind
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.plan_notes import (
    count_splittable_rows,
    describe_missing_test_set,
    describe_unscorable_rows,
    list_unscored_warnings,
)
from diagnostics.data.score_proposal import list_output_like_columns
from diagnostics.data.weight_proposal import is_exposure_like, is_weight_like
from diagnostics.formatting import format_list, format_names, quote_name

_WEIGHTING_CAUTIONS = {
    "weight": "{name} looks like a sample weight, and is used here as a feature. If it is one, these results "
    "describe the sample and not the population: make it the weight column (--weight).",
    "exposure": "{name} looks like an exposure, and is used here as a feature. If the target is proportional to it, "
    "make it the exposure column (--exposure).",
}


def _format_setting_names(setting_names: Iterable[str]) -> str:
    """Join the display names of the settings into a list for use in a sentence."""
    return format_list(map(get_setting_display_name, setting_names))


def collect_package_versions(audit: Audit) -> dict[str, str]:
    """Map each package to the versions that produced the audit's fits, or to the installed version if there is no fit.

    A saved audit that was continued after an upgrade can list two versions of one package.
    """
    fitted_results = [result for (name, _), result in audit.record.results.items() if CATALOGUE[name].requires_fit]
    version_maps = [result.package_versions for result in fitted_results] or [get_installed_versions()]
    versions_by_package: dict[str, dict[str, None]] = {}
    for versions in version_maps:
        for package, version in versions.items():
            versions_by_package.setdefault(package, {})[version] = None
    return {package: format_list(versions) for package, versions in versions_by_package.items()}


def describe_test_set_history(audit: Audit) -> list[str]:
    """Return a sentence for each evaluation or redraw of the test set, and one if it is still unevaluated."""
    log, lines = audit.record.holdout_log, []
    last_draw: HoldoutEvent | None = None
    for event in log.events:
        timestamp = event.time.replace("T", " at ").replace("+00:00", " UTC")
        if event.kind == HoldoutEventKind.OPENED:
            is_current_draw = event.test_key == audit.dataset.test_set_digest
            subject = "The test set" if is_current_draw else "Another draw of the test set"
            lines.append(f"{subject} was opened on {timestamp}.")
        elif event.kind == HoldoutEventKind.OPENED_IN_COPY:
            lines.append(f"A copy of this audit opened its test set on {timestamp}.")
        elif event.kind == HoldoutEventKind.REDRAWN and last_draw:
            config, previous_config = event.evaluation_config, last_draw.evaluation_config
            if config.test_file_digest != previous_config.test_file_digest:
                cause = "the test file"
            else:
                changed_settings = config.settings.list_plan_changes(previous_config.settings)
                cause = _format_setting_names(changed_settings) or "how the file is read"
            lines.append(f"The test set was redrawn on {timestamp}, after a change to {cause}.")
        if event.kind in (HoldoutEventKind.DRAWN, HoldoutEventKind.REDRAWN):
            last_draw = event
    drawn_keys = [event.test_key for event in log.filter_events(HoldoutEventKind.DRAWN, HoldoutEventKind.REDRAWN)]
    if audit.dataset.test_set_digest in drawn_keys[:-1]:
        lines.append("The settings have since returned to an earlier draw, which is the test set here.")
    return lines if audit.is_test_set_open else [*lines, _describe_unopened_test_set(audit)]


def _describe_unopened_test_set(audit: Audit) -> str:
    """Return a sentence for a test set that is absent or unevaluated, allowing for earlier draws and audit copies."""
    log = audit.record.holdout_log
    if not len(audit.dataset.test):
        return "This audit has no test set."
    if log.open_events and (audit.table.test_file or log.open_events[0].evaluation_config.test_file_digest):
        return "This test set has not been opened."
    if log.open_events:
        return "This draw has not been opened, but it shares rows with the one that was."
    if log.filter_events(HoldoutEventKind.OPENED_IN_COPY):
        return "It has not been opened here."
    return "The test set has not been opened."


def list_general_cautions(audit: Audit) -> list[str]:
    """Return the cautions that apply to all of the audit's results and that need no model fit."""
    settings, row_count = audit.settings, audit.table.primary_row_count
    cautions = []
    if changed_settings := audit.changes_after_test_opened:
        cautions.append(
            f"Chosen after the test set was seen: {_format_setting_names(changed_settings)}. "
            "It is no longer a clean test."
        )
    if missing_test_set_note := describe_missing_test_set(audit.dataset, settings):
        cautions.append(missing_test_set_note)
    elif settings.event and audit.dataset.unscorable_test_row_count:
        cautions.append(describe_unscorable_rows(audit.dataset, settings))
    cautions += list_unscored_warnings(audit.table, audit.dataset, settings)
    estimator = audit.dataset.estimator
    if estimator and not estimator.takes_sample_weight and audit.dataset.matrix.weights is not None:
        cautions.append(
            f"Your model, {estimator.name}, takes no sample_weight, so it is fitted without weights. "
            "Its scores are weighted."
        )
    if settings.tuned:
        cautions.append(
            "These settings were picked on the rows that score them, so the scores are slightly optimistic."
        )
    if settings.sample_rows and settings.sample_rows < count_splittable_rows(audit.table, audit.dataset, settings):
        cautions.append(f"These results use a sample of {settings.sample_rows:,} of the {row_count:,} rows.")
    if audit.context.audited_model_name == "bagging":
        max_features = audit.context.get_model_spec().resolve_max_features(audit.dataset.matrix)
        if max_features < len(audit.dataset.matrix.features):
            cautions.append(
                f"With max_features {max_features}, what is called bagging here is in effect a random forest."
            )
    cautions += _list_model_output_cautions(audit)
    for role, name in find_weighting_proposals(audit).items():
        cautions.append(_WEIGHTING_CAUTIONS[role].format(name=quote_name(name)))
    return cautions


def find_weighting_proposals(audit: Audit) -> dict[str, str]:
    """Return, by setting name, the first feature that looks like a weight or an exposure and is not in `keep`."""
    settings, train = audit.settings, audit.dataset.train
    names = [name for name in audit.dataset.feature_names if name not in settings.keep]
    candidates = {
        "weight": (name for name in names if is_weight_like(name, train[name])),
        "exposure": (
            name
            for name in names
            if not audit.dataset.classes and is_exposure_like(name, train[name], train[settings.target])
        ),
    }
    return {
        role: name
        for role, matches in candidates.items()
        if not getattr(settings, role) and (name := next(matches, None))
    }


def list_unassigned_model_outputs(audit: Audit) -> list[str]:
    """Return the columns that are left out because they look like a model's output, and that have no role yet."""
    return [name for name, reason in audit.dataset.excluded_columns.items() if reason == ExclusionReason.MODEL_OUTPUT]


def _list_model_output_cautions(audit: Audit) -> list[str]:
    """Return cautions on the columns that look like a model's output. An audit saved by 0.2.0 has them as features."""
    cautions, dataset = [], audit.dataset
    if names := list_unassigned_model_outputs(audit):
        cautions.append(
            f"Left out for looking like a model's output: {format_names(names)}. Audit such a column "
            "(--model-scores), compare it as a challenger (--challenger-scores), or put it back as a feature (--keep)."
        )
    allowed_names = (*audit.settings.keep, *(audit.context.get_model().feature_columns if dataset.estimator else ()))
    output_names = set(list_output_like_columns(audit.table)).difference(allowed_names)
    if names := [name for name in dataset.feature_names if name in output_names]:
        cautions.append(f"Used as a feature, although it looks like a model's output: {format_names(names)}.")
    return cautions


def describe_inherited_settings(audit: Audit) -> list[str]:
    """Return a list of one sentence that names the audit that the settings were copied from, or [] if there is none."""
    source = audit.review.settings_from
    return [f"The settings were carried over from an earlier audit, of {quote_name(source)}."] if source else []


def list_all_cautions(audit: Audit) -> list[str]:
    """Return every caution for an export. This blocks until the refit mismatch check ends, if that check applies."""
    return [*audit.runner.list_refit_cautions(), *list_general_cautions(audit), *describe_inherited_settings(audit)]
