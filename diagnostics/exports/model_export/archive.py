"""The zip archive of an exported model, and the conditions under which there is one."""

import io
import json
import zipfile
from importlib.metadata import version
from importlib.resources import files
from pprint import pformat

lazy import skops.io

from diagnostics.analyses.routing import validate_routing_is_met
from diagnostics.analyses.scoring import validate_rule_is_met
from diagnostics.config.settings import MODEL_LABELS
from diagnostics.core.audit import Audit
from diagnostics.errors import InputError
from diagnostics.exports.model_export.disclosure import describe_training_data
from diagnostics.models.model import Capability
from diagnostics.models.resource_estimates import validate_audit_size
from diagnostics.views.markup import load_template

# These import skops and much of scikit-learn, which the Report page needs only after a click.
lazy from diagnostics.exports.model_export.estimator import build_fitted_estimator
lazy from diagnostics.exports.model_export.predict import TRUSTED_TYPES
lazy from diagnostics.exports.model_export.schema import build_schema
lazy from diagnostics.exports.model_export.verification import verify_export

_REQUIRED_PACKAGES = ("scikit-learn", "skops", "pandas", "numpy")


def validate_exportable_model(audit: Audit) -> None:
    """Raise InputError unless the audited model is a built-in one. This needs no fit."""
    if not audit.context.has_capability(Capability.BUILT_IN):
        source = "score columns" if audit.dataset.score_columns else "estimator"
        raise InputError(
            f"Only a built-in model can be exported. This audit is of your own model's {source}, "
            "and you already have that model."
        )


def validate_threshold(audit: Audit) -> None:
    """Raise InputError if a classifier's threshold rule or routing rule cannot be met."""
    if audit.dataset.classes:
        validate_rule_is_met(audit.runner.get_result("threshold"))
    if audit.review.rule.min_accuracy is not None:
        validate_routing_is_met(audit.runner.get_result("routing"))


def _validate_refit(audit: Audit) -> None:
    """Raise InputError if the audit was reopened, and its model as it is fitted now gives other results."""
    audit.runner.record_refit()
    if caution := audit.runner.get_refit_caution():
        raise InputError(f"The export would not be the audited model. {caution}")


def build_model_archive(audit: Audit) -> bytes:
    """Return a zip archive with model.skops, model.json, predict.py and README.md.

    Raise InputError if the model is the user's own, the threshold rule cannot be met, or the exported files do not
    reproduce the audited model.
    """
    validate_exportable_model(audit)
    validate_audit_size(audit.dataset.matrix, audit.settings)  # a saved audit may come from a larger machine
    validate_threshold(audit)
    _validate_refit(audit)
    schema_text = json.dumps(build_schema(audit), indent=1)
    estimator = build_fitted_estimator(audit.context.get_model())
    model_content = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    del estimator  # verification loads a second copy, and a forest can take gigabytes
    verify_export(audit, model_content, schema_text)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.md", _render_readme(audit))
        archive.writestr("predict.py", (files("diagnostics.exports.model_export") / "predict.py").read_bytes())
        archive.writestr("model.json", schema_text)
        archive.writestr("model.skops", model_content, zipfile.ZIP_STORED)  # already compressed
    return buffer.getvalue()


def _render_readme(audit: Audit) -> str:
    return load_template("model_readme.md.jinja").render(
        model_label=MODEL_LABELS[audit.settings.model],
        row_count=f"{len(audit.dataset.train):,}",
        requirements=" ".join(f"{name}=={version(name)}" for name in _REQUIRED_PACKAGES),
        trusted_types=pformat(TRUSTED_TYPES, width=200),
        is_classification=bool(audit.dataset.classes),
        is_routing=audit.review.rule.min_accuracy is not None,
        has_exposure=bool(audit.settings.exposure),
        disclosure=" ".join(describe_training_data(audit, len(audit.dataset.features)).split()),
    )
