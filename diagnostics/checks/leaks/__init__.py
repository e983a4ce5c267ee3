"""Detectors of target leakage. Each takes a context and the columns still to be searched, and returns evidence."""

from dataclasses import dataclass

from diagnostics.analyses.ablation import estimate_skill_without_columns
from diagnostics.analyses.context import AnalysisContext


@dataclass(frozen=True)
class LeakEvidence:
    """Evidence that `columns` leak the target."""

    columns: tuple[str, ...]
    message: str
    is_conclusive: bool = True  # False if legitimate features often show the same pattern
    is_target_derived: bool = False  # the target appears to be computed from `columns`
    is_near_perfect: bool = False  # if True, it counts as conclusive once another leak has been found


def estimate_remaining_skills(
    context: AnalysisContext, searched_columns: list[str], suspect_columns: list[str]
) -> tuple[float, float]:
    """Return a small forest's skill on `searched_columns`, with and without `suspect_columns`."""
    excluded_columns = [name for name in context.dataset.feature_names if name not in searched_columns]
    return (
        estimate_skill_without_columns(context, excluded_columns),
        estimate_skill_without_columns(context, [*excluded_columns, *suspect_columns]),
    )
