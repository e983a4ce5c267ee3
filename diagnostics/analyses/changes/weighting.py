"""The weights and the metric by which current rows are compared with the audited rows."""

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.settings import Settings
from diagnostics.data.second_file import validate_matching_units
from diagnostics.data.weights import get_weighting_columns, validate_weighting_values
from diagnostics.errors import InputError
from diagnostics.formatting import format_count, format_names, quote_name
from diagnostics.metrics import DEVIANCE_EXPLAINED, DEVIANCE_POWERS, METRICS, Array, Metric
from diagnostics.reading.table import Table


def select_comparison_metric(context: AnalysisContext) -> Metric:
    """Return the main metric, or D² for a deviance, which between different rows mostly follows the target's mean."""
    return METRICS[DEVIANCE_EXPLAINED] if context.metric.name in DEVIANCE_POWERS else context.metric


def select_skill_metric(context: AnalysisContext) -> str:
    """Return "roc_auc", "r2" or D²; or "balanced_accuracy" for predicted labels of many classes, which do not rank."""
    name = context.task.skill_metric
    return name if METRICS[name] in context.metrics else "balanced_accuracy"


def convert_to_skill(context: AnalysisContext, scores: Array) -> Array:
    """Rescale `scores` of `select_skill_metric`, so that the baseline has 0 and a perfect model 1."""
    if select_skill_metric(context) == context.task.skill_metric:
        return context.task.to_skill_score(scores)
    class_count = context.task.class_count
    return np.asarray((class_count * scores - 1) / (class_count - 1))


def describe_target_quantity(settings: Settings) -> str:
    """Return the quoted name of the target, as a rate if there is an exposure."""
    rate_suffix = f" per unit of {quote_name(settings.exposure)}" if settings.exposure else ""
    return quote_name(settings.target) + rate_suffix


def validate_required_weighting(context: AnalysisContext, table: Table, frame: pd.DataFrame) -> None:
    """Raise InputError if `frame`, rows of `table`, lacks valid weights or exposures that it needs.

    Outcomes need both. Without outcomes, only score columns need the exposure, which turns them into rates.
    """
    settings = context.settings
    has_outcomes = settings.target in frame and frame[settings.target].notna().any()
    for role, name in get_weighting_columns(settings).items():
        if not (has_outcomes or (role == "exposure" and context.dataset.score_columns)):
            continue
        if name not in frame:
            raise InputError(
                f"{quote_name(table.name)} lacks the {role} column {quote_name(name)}, so its "
                f"{'outcomes' if has_outcomes else 'scores'} cannot be compared with the audit's. "
                f"Add it{', with 1 in every row if the rows count equally' if role == 'weight' else ''}."
            )
        validate_matching_units(context.dataset.table, table, [name])
        if message := _get_weighting_error(frame, role, name):
            raise InputError(f"In {quote_name(table.name)}, {message[0].lower()}{message[1:]}")


def _get_weighting_error(frame: pd.DataFrame, role: str, name: str) -> str:
    """Return the message for invalid values in the column `name`, whose setting is `role`, or "" if it has none."""
    if (frame[name] == 0).all():  # the audit's own message advises another column, which new rows cannot have
        return f"The {role} column {quote_name(name)} is 0 in every row. Give the rows positive values."
    try:
        validate_weighting_values(frame, role, name)
    except InputError as error:
        return str(error)
    return ""


def list_usable_weighting_columns(settings: Settings, frame: pd.DataFrame) -> tuple[str, ...]:
    """Return the audit's weight and exposure columns that `frame` has, with valid values in every row."""
    return tuple(
        name
        for role, name in get_weighting_columns(settings).items()
        if name in frame and not _get_weighting_error(frame, role, name)
    )


def list_weighting_notes(settings: Settings, frame: pd.DataFrame) -> list[str]:
    """Return notes on how the new rows in `frame` and the audited rows are weighted, and on rows with no weight."""
    usable_columns = list_usable_weighting_columns(settings, frame)
    notes = []
    if usable_columns:
        notes.append(f"The audited and the new rows are both weighted by {format_names(usable_columns)}.")
    for role, name in get_weighting_columns(settings).items():
        if name not in usable_columns:
            defect = "have missing or invalid values in" if name in frame else "lack"
            notes.append(
                f"The new rows {defect} the {role} column {quote_name(name)}, so the audited rows are not weighted by "
                "it in this comparison either. Rows that were sampled in another way can then show as a change."
            )
        elif zero_count := int((frame[name] == 0).sum()):
            notes.append(f"The comparison leaves out {format_count(zero_count, 'row')} whose {role} is 0.")
            frame = frame[frame[name] > 0]
    return notes
