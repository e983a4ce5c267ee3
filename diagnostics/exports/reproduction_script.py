"""Export of a script that reproduces the audit's scores with only scikit-learn and shap, and of its input table."""

import io
import zipfile
from pprint import pformat
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.analyses.predictions import Predictions
from diagnostics.analyses.score_estimates import ScoreBasis, get_score_basis
from diagnostics.config.versions import get_installed_versions
from diagnostics.core.audit import Audit
from diagnostics.data.target_encoding import build_encoder_targets
from diagnostics.data.target_scale import TargetScale
from diagnostics.data.weights import extract_weights
from diagnostics.metrics import DEVIANCE_POWERS
from diagnostics.models.model import Capability
from diagnostics.views.markup import load_template
lazy from diagnostics.exports import estimator_source  # imports much of scikit-learn
lazy from diagnostics.models.estimator.structure import find_weight_parameter


def _build_prediction_frame(predictions: Predictions) -> pd.DataFrame:
    """Return the predictions as columns p0, p1, ... (one per class, or one for regression), indexed by source row."""
    y_pred = predictions.y_pred
    values = np.hstack([1 - y_pred, y_pred]) if len(predictions.classes) == 2 else y_pred
    return pd.DataFrame(values, predictions.rows["row"]).add_prefix("p")


def build_prepared_table(audit: Audit) -> pd.DataFrame:
    """Return the script's input table: encoded features or a user model's predictions, the targets, weights and splits.

    It has only numbers under fixed column names, so it contains no user text. In a fold column, 1 marks a training row
    and 2 a validation row. Test rows are included only after the test set has been evaluated.
    """
    dataset, matrix, held_out = audit.dataset, audit.dataset.matrix, audit.runner.get_result("held_out")

    def build_numeric_columns(rows: pd.DataFrame, analysis_name: str) -> pd.DataFrame:
        if dataset.has_user_model:
            frame = _build_prediction_frame(audit.runner.get_result(analysis_name)).reindex(rows.index)
        else:
            frame = pd.DataFrame(dataset.build_model_input(dataset.get_input_rows(rows)).astype(float)).add_prefix("x")
        weights = extract_weights(rows, audit.settings)
        return frame if weights is None else frame.assign(weight=weights)

    is_oob = dataset.train.index.isin(held_out.rows.loc[held_out.rows["source"] == "oob", "row"])
    fold_roles = {
        f"fold{fold_index}": np.select([np.isin(np.arange(len(matrix.y)), rows) for rows in fold], [1, 2], 0)
        for fold_index, fold in enumerate(matrix.folds)
    }
    table = build_numeric_columns(dataset.train, "held_out").assign(
        y=matrix.y, test=0, by_oob=is_oob.astype(int), **fold_roles, **_build_encoder_columns(audit)
    )
    if audit.is_test_set_open:
        test = build_numeric_columns(dataset.test, "test").assign(
            y=dataset.test_y, test=1, by_oob=0, **dict.fromkeys(fold_roles, 0)
        )
        table = pd.concat([table, test])
    return table


def _build_encoder_columns(audit: Audit) -> dict[str, Any]:
    """Return the training rows' inputs for a built-in model's target encoding: its targets and its inner splits."""
    if audit.dataset.has_user_model or not (encoding := audit.context.get_model().target_encoding):
        return {}
    targets = build_encoder_targets(encoding.task, encoding.scale.transform(audit.dataset.y))
    inner_split_ids = {"period": encoding.cross_fitting.period_ids, "inner_fold": encoding.cross_fitting.fold_ids}
    target_columns = {f"t{index}": values for index, values in enumerate(targets.T)}
    return target_columns | {name: ids for name, ids in inner_split_ids.items() if ids is not None}


def render_reproduction_script(audit: Audit) -> str:
    """Render the script, which refits a built-in model or rescores a user model's predictions."""
    dataset = audit.dataset
    operating_point = audit.runner.get_result("threshold").cut if dataset.classes else None
    variables = {
        "class_count": len(dataset.classes),
        "class_index": audit.runner.get_class_index(),
        "metric": audit.context.metric.name,
        "deviance_power": DEVIANCE_POWERS.get(audit.context.metric.name, dataset.task.deviance_power),
        "is_weighted": dataset.matrix.weights is not None,
        "has_exposure": bool(audit.settings.exposure),
        "fold_count": len(dataset.matrix.folds),
        "threshold": operating_point and repr(operating_point.value * audit.runner.get_result("held_out").score_sign),
        "sklearn_version": get_installed_versions()["scikit-learn"],
    }
    if dataset.has_user_model:
        return load_template("rescore.py.jinja").render(
            is_pooled=get_score_basis(audit.context) != ScoreBasis.CROSS_VALIDATION, **variables
        )
    return load_template("reproduce.py.jinja").render(**_describe_built_in_model(audit), **variables)


def _describe_built_in_model(audit: Audit) -> dict[str, Any]:
    """Return the template variables that rebuild the audited built-in model and its features."""
    model, matrix = audit.context.get_model(), audit.dataset.matrix
    estimator, has_tree_spec = model.build_sklearn_estimator(), Capability.TREE_SPEC in model.capabilities
    output_indices = {
        index: feature.output_index for index, feature in enumerate(matrix.features) if feature.is_target_encoded
    }
    return {
        "imports": estimator_source.list_import_statements(estimator),
        "constructor": estimator_source.format_constructor(estimator),
        "column_names": pformat(audit.dataset.feature_names, compact=True, width=100),
        "column_indices": pformat(matrix.column_indices.tolist(), compact=True, width=100),
        "cross_fitting": model.target_encoding and model.target_encoding.cross_fitting,
        "output_indices": output_indices,
        "scale": matrix.scale if has_tree_spec else TargetScale(),
        "weight_parameter": find_weight_parameter(estimator),
        "has_tree_spec": has_tree_spec,
        "spec": audit.context.get_model_spec() if has_tree_spec else None,
        "has_oob": Capability.OOB in model.capabilities,
        "has_tie_differences": has_tree_spec and audit.context.get_model_spec().is_class_balanced,
    }


def build_script_archive(audit: Audit) -> bytes:
    """Return a zip archive that contains reproduce.py and its input, prepared.csv."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("reproduce.py", render_reproduction_script(audit))
        archive.writestr("prepared.csv", build_prepared_table(audit).to_csv(index=False))
    return buffer.getvalue()
