"""The audited model's score under each split that the table suggests."""

from dataclasses import dataclass, replace
from typing import Any

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.gaps import measure_group_gaps
from diagnostics.analyses.splits.neighbors import MIN_NEIGHBOR_SIMILARITY, compute_neighbor_similarity
from diagnostics.analyses.splits.time_columns import list_likely_time_columns
from diagnostics.analyses.uncertainty import Estimate, estimate_cv_score
from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import Settings


class SplitScheme(StringEnum):
    RANDOM = "random"
    GROUP = "group"
    TIME = "time"
    BLOCKS = "blocks"


@dataclass(frozen=True)
class SplitChoice:
    """One way to split the rows."""

    scheme: SplitScheme
    column: str | None = None
    group_stem: int | None = None
    keeps_group: bool = True  # for a time split; False if the groups span too much time to stay on one side

    @classmethod
    def from_settings(cls, settings: Settings) -> SplitChoice:
        if settings.time:
            return cls(SplitScheme.TIME, settings.time)
        if settings.group:
            return cls(SplitScheme.GROUP, settings.group, settings.group_stem)
        return cls(SplitScheme.BLOCKS if settings.split == "blocks" else SplitScheme.RANDOM)

    @property
    def setting_changes(self) -> dict[str, Any]:
        """The changes of settings that select this split."""
        if self.scheme == SplitScheme.TIME:
            return {"time": self.column, "split": "auto"} | ({} if self.keeps_group else {"group": None})
        split = "blocks" if self.scheme == SplitScheme.BLOCKS else "auto"
        return {"group": self.column, "group_stem": self.group_stem, "time": None, "split": split}


@dataclass(frozen=True)
class SplitScore:
    choice: SplitChoice
    score: Estimate
    is_current: bool


@dataclass(frozen=True)
class SplitScores:
    metric: str
    scores: tuple[SplitScore, ...]


def score_splits(context: AnalysisContext) -> SplitScores:
    """Cross-validate the audited model on the training rows under each likely split that can be made."""
    current_choice, metric = SplitChoice.from_settings(context.settings), context.metric
    contexts = {
        choice: context if choice == current_choice else context.derive_context(choice.setting_changes)
        for choice in _list_likely_splits(context)
        if choice == current_choice or not context.get_settings_error(choice.setting_changes)
    }
    jobs = {choice: other.get_model().start_cv_scoring() for choice, other in contexts.items()}
    scores = (
        SplitScore(
            choice,
            estimate_cv_score(jobs[choice].result().scores[metric.name], metric, other.matrix.validation_train_ratio),
            is_current=choice == current_choice,
        )
        for choice, other in contexts.items()
    )
    return SplitScores(metric.name, tuple(scores))


def _build_time_choice(context: AnalysisContext, column: str) -> SplitChoice:
    """Return the time split along `column`, without the group column if the two cannot be combined."""
    choice = SplitChoice(SplitScheme.TIME, column)
    is_conflict = context.settings.group and context.get_settings_error(choice.setting_changes)
    return replace(choice, keeps_group=False) if is_conflict else choice


def _list_likely_splits(context: AnalysisContext) -> list[SplitChoice]:
    """Return the shuffled split, the current one, and one for each likely grouping, time column and row order."""
    choices = [SplitChoice(SplitScheme.RANDOM), SplitChoice.from_settings(context.settings)]
    choices += [
        SplitChoice(SplitScheme.GROUP, grouping.column_name, grouping.suffix_part_count)
        for grouping, gap in context.get_result(measure_group_gaps)
        if gap.is_material or not grouping.is_ordinary_category
    ]
    choices += [_build_time_choice(context, name) for name in list_likely_time_columns(context)]
    if context.get_result(compute_neighbor_similarity) >= MIN_NEIGHBOR_SIMILARITY:
        choices.append(SplitChoice(SplitScheme.BLOCKS))
    return list(dict.fromkeys(choices))
