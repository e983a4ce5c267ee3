"""View of the score under each way of splitting the rows."""

import pandas as pd

from diagnostics.analyses.splits.scores import SplitChoice, SplitScheme, SplitScores
from diagnostics.formatting import capitalize_first, format_number, format_short_names
from diagnostics.metrics import METRICS
from diagnostics.views.holdout_evaluation import format_estimate
from diagnostics.views.view import DisplayTable, View

_ROW_TEMPLATES = {
    SplitScheme.RANDOM: "rows like these, shuffled",
    SplitScheme.GROUP: "new {} groups",
    SplitScheme.TIME: "later rows along {}",
    SplitScheme.BLOCKS: "another stretch of the file",
}
_METHOD_NOTE = (
    "Each score is a cross-validation of the audited model on the training rows. Going forward in time also trains on "
    "fewer rows. Another split draws another test set, so its score then moves a little."
)


def describe_split_rows(choice: SplitChoice) -> str:
    """Return a noun phrase for the rows that a model meets under `choice`."""
    return _ROW_TEMPLATES[choice.scheme].format(format_short_names([choice.column or ""]))


def build_split_scores_view(result: SplitScores) -> View:
    metric = METRICS[result.metric]
    table = pd.DataFrame(
        {
            "If the model will meet": capitalize_first(describe_split_rows(row.choice)),
            capitalize_first(metric.label): format_estimate(row.score),
            "Current": row.is_current,
        }
        for row in result.scores
    )
    return View(
        title="Which rows the model will meet",
        headline=_format_headline(result),
        tables=(DisplayTable("The score under each split", table),),
        method_notes=(_METHOD_NOTE,),
    )


def _format_headline(result: SplitScores) -> str:
    if len(result.scores) == 1:
        return "No column looks like a subject or a time, so the score is for rows like these."
    metric = METRICS[result.metric]
    worst, *_, best = sorted(result.scores, key=lambda row: metric.sign * row.score.mean)
    ends = (f"{format_number(row.score.mean)} on {describe_split_rows(row.choice)}" for row in (best, worst))
    return f"{capitalize_first(metric.label)} runs from {' to '.join(ends)}. Only you know which the model will meet."
