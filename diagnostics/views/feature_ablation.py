"""View of the feature ablation: the score as the most important columns are removed in turn."""

import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.feature_ablation import AblationStep, FeatureAblation
from diagnostics.formatting import capitalize_first, format_number, format_short_names
from diagnostics.metrics import METRICS
from diagnostics.views import charts
from diagnostics.views.holdout_evaluation import format_estimate
from diagnostics.views.models import format_metric_title
from diagnostics.views.view import CI_HEADINGS, Chart, View, build_display_table

_METHOD_NOTE = (
    "The most important column is removed, the model is refitted and scored, and that is repeated. Columns that cover "
    "for each other cost little until the last of them goes. Importance here is that of a small forest, by permutation."
)


def build_ablation_view(result: FeatureAblation, context: AnalysisContext) -> View:
    table = pd.DataFrame(
        {"label": _format_step(step), "value": step.score.mean, "low": step.score.low, "high": step.score.high}
        for step in result.steps
    )

    def build_charts() -> list[list[Chart]]:
        color = charts.MODEL_COLORS[context.audited_model_name]
        builder, height = charts.plot_by_label(table.assign(colour=color), format_metric_title(result.metric))
        return [[builder.build_chart("The score as columns are removed, one after another", height)]]

    headings = {"label": "Columns", "value": "Score", **CI_HEADINGS}
    return View(
        title="Which columns carry the score",
        headline=_format_headline(result),
        chart_builder=build_charts,
        tables=(build_display_table("The score after each removal", table, headings),),
        notes=_describe_single_fold(result),
        method_notes=(_METHOD_NOTE,),
    )


def _format_step(step: AblationStep) -> str:
    return f"less {step.removed[-1]}" if step.removed else "Every column"


def _format_headline(result: FeatureAblation) -> str:
    """Return the score with every column, and without the dominant ones or else without all that were removed."""
    first, *others = result.steps
    opening = f"{capitalize_first(METRICS[result.metric].label)} is {format_number(first.score.mean)} with every column"
    if not others:
        return f"{opening}, and none can be left out."
    step = next((step for step in others if step.removed == result.dominant_columns), others[-1])
    score = ("about " if step.single_fold_row_count else "") + format_number(step.score.mean)
    return f"{opening}, and {score} without {format_short_names(step.removed, 3)}."


def _describe_single_fold(result: FeatureAblation) -> tuple[str, ...]:
    """Return a note if any score is that of one fold."""
    if not (row_count := max(step.single_fold_row_count or 0 for step in result.steps)):
        return ()
    subject = "a removal that the verdict does not quote"
    return (f"The folds are large and agree, so {subject} is scored on the first fold alone ({row_count:,} rows).",)


def describe_remaining_score(step: AblationStep, metric_name: str) -> str:
    return f"Without {format_short_names(step.removed)}, {METRICS[metric_name].label} is {format_estimate(step.score)}."
