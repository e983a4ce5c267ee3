"""Load a user's input as a Table and infer its initial settings, for the API, the CLI and the dashboard."""

import pandas as pd

from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.data.planning import find_excluded_columns
from diagnostics.data.score_proposal import assign_sole_score_column
from diagnostics.data.second_file import NewRows, attach_test_file
from diagnostics.data.validation import validate_columns
from diagnostics.models.model import UserEstimator
from diagnostics.reading.raw_frame import attach_raw_frame
from diagnostics.reading.table import Table, parse_table

_MAX_SCORE_TABLE_COLUMN_COUNT = 6  # a judgement: a target, a score and a few identifiers


def load_input_table(
    content: bytes | pd.DataFrame,
    file_name: str,
    options: ReadOptions,
    test_file: NewRows | None,
    user_estimator: UserEstimator | None,
) -> Table:
    """Parse `content`, and append `test_file` if there is one. Keep the raw values if `user_estimator` needs them."""
    table = parse_table(content, file_name, options)
    return attach_test_file(attach_raw_frame(table, content) if user_estimator else table, test_file)


def infer_initial_settings(table: Table, settings: Settings, user_estimator: UserEstimator | None) -> Settings:
    """Return the settings of a table's first audit, with `model_scores` set if its only feature is a model's output."""
    if user_estimator or len(table.columns) > _MAX_SCORE_TABLE_COLUMN_COUNT:
        return settings
    validate_columns(table, settings)
    return assign_sole_score_column(table, settings, find_excluded_columns(table, settings))
