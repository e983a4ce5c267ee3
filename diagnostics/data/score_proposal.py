"""Recognize columns that may be a model's output, by their names and values."""

from dataclasses import replace

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.data.column_roles import ExclusionReason, tokenize_name
from diagnostics.reading.columns import Column
from diagnostics.reading.table import Table

_MAX_LABEL_LIKE_VALUE_COUNT = 10  # a judgement: a numeric column with no more distinct values holds labels
_OUTPUT_TOKENS = {"prob", "proba", "probability", "pred", "preds", "predicted", "prediction", "yhat", "hat", "oof"}
_MODEL_TOKENS = {"model", "xgb", "xgboost", "lgb", "lgbm", "lightgbm", "catboost", "gbm", "rf", "logit", "propensity"}
_SCORE_TOKENS = {"score", "scores", "p", "pd", "risk"}


def suggest_score_columns(table: Table, features: list[str]) -> list[str]:
    """Return the `features` that appear to be a model's output. A credit score among other features is not one."""
    return [
        name for name in features if _is_model_output_like(table.get_column(name), is_only_feature=len(features) == 1)
    ]


def _is_model_output_like(column: Column, is_only_feature: bool) -> bool:
    """Return whether the name and the value range of `column` suggest a model's predictions."""
    tokens = set(tokenize_name(column.name))
    has_output_token, has_model_token = bool(tokens & _OUTPUT_TOKENS), bool(tokens & _MODEL_TOKENS)
    if column.kind != ColumnKind.NUMBER or column.distinct <= _MAX_LABEL_LIKE_VALUE_COUNT:
        # Labels count as predictions only if the table has no other feature.
        return is_only_feature and column.kind in (ColumnKind.NUMBER, ColumnKind.CATEGORY) and has_output_token
    is_in_unit_interval = float(column.min or 0) >= 0 and float(column.max or 0) <= 1
    is_score = bool(tokens & _SCORE_TOKENS) and (is_in_unit_interval or is_only_feature or has_model_token)
    return is_score or has_output_token or (is_in_unit_interval and has_model_token)


def assign_sole_score_column(
    table: Table, settings: Settings, excluded_columns: dict[str, ExclusionReason]
) -> Settings:
    """Set `model_scores` to the table's only feature if that appears to be a model's output. `keep` prevents this."""
    features = [
        name
        for name in table.column_names
        if name != settings.target and excluded_columns.get(name) in (None, ExclusionReason.MODEL_OUTPUT)
    ]
    is_candidate = not (settings.model_scores or settings.keep) and len(features) == 1
    if is_candidate and suggest_score_columns(table, features):
        return replace(settings, model_scores=tuple(features))
    return settings


def list_output_like_columns(table: Table) -> list[str]:
    """Return the columns that appear to be a model's output, even among other features."""
    return [column.name for column in table.columns if _is_model_output_like(column, is_only_feature=False)]
