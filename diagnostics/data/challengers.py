"""Interpret the columns of `challenger_scores`, each as the audited model's score columns would be."""

from dataclasses import replace
from itertools import batched

import pandas as pd

from diagnostics.config.settings import CHALLENGER_PREFIX, Settings
from diagnostics.data.score_columns import ScoreColumns, holds_labels, infer_score_columns, validate_test_score_scale
from diagnostics.data.target import Target
from diagnostics.errors import InputError
from diagnostics.formatting import quote_name, strip_cli_flags
from diagnostics.reading.table import Table


def infer_challengers(
    table: Table, train: pd.DataFrame, test: pd.DataFrame, target: Target, settings: Settings
) -> dict[str, ScoreColumns]:
    """Return each challenger's score columns by model name. Raise InputError if one cannot be interpreted."""
    challengers = {}
    for columns in _group_columns_by_challenger(table, train, target, settings):
        try:
            score_columns = infer_score_columns(table, train, target, _select_as_model_scores(settings, columns))
            validate_test_score_scale(score_columns, test)
        except InputError as error:
            cause = strip_cli_flags(str(error))
            message = f"The challenger {quote_name(columns[0])} cannot be compared (--challenger-scores). {cause}"
            raise InputError(message, "challenger_scores") from None
        challengers[CHALLENGER_PREFIX + columns[0]] = score_columns
    return challengers


def _select_as_model_scores(settings: Settings, columns: tuple[str, ...]) -> Settings:
    return replace(settings, model_scores=columns, challenger_scores=(), score_direction=None)


def _group_columns_by_challenger(
    table: Table, train: pd.DataFrame, target: Target, settings: Settings
) -> list[tuple[str, ...]]:
    """Return each challenger's columns. Multiclass probabilities take consecutive columns, one for each class."""
    names = settings.challenger_scores
    if target.task.output_count == 1:
        return [(name,) for name in names]
    label_names = [
        name for name in names if holds_labels(table, train, target, _select_as_model_scores(settings, (name,)))
    ]
    probability_names = [name for name in names if name not in label_names]
    return [*batched(probability_names, len(target.classes), strict=False), *((name,) for name in label_names)]
