"""View of the challengers: whether to switch, then their curves and swap sets."""

from dataclasses import asdict

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.alternatives import build_challenger_remedy
from diagnostics.analyses.challengers.comparison import ChallengerComparison, ChallengerResult
from diagnostics.analyses.challengers.scores import PairedScore
from diagnostics.analyses.challengers.swap_sets import SwapGroup
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.score_estimates import ScoreBasis, get_score_basis
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.config.settings import CHALLENGER_PREFIX, Remedy, format_model_with_article
from diagnostics.formatting import capitalize_first, format_count, format_number, format_percent, format_short_names
from diagnostics.metrics import METRICS
from diagnostics.views import charts
from diagnostics.views.models import format_comparison_outcome
from diagnostics.views.routing import plot_routing_curves
from diagnostics.views.threshold import RATE_LABELS, sample_curve
from diagnostics.views.view import (
    CI_HEADINGS,
    Chart,
    DisplayTable,
    View,
    build_display_table,
    filter_messages,
    format_interval,
    format_model_name,
)
from diagnostics.views.weight_notes import describe_weighted_figures

_FLAG_GROUP_LABELS = {
    SwapGroup.BOTH: "Both flag",
    SwapGroup.AUDITED: "Only the audited model flags",
    SwapGroup.CHALLENGER: "Only the challenger flags",
    SwapGroup.NEITHER: "Neither flags",
}
_CLASS_GROUP_LABELS = {
    SwapGroup.BOTH: "They agree",
    SwapGroup.AUDITED: "They differ: the audited model",
    SwapGroup.CHALLENGER: "They differ: the challenger",
}
_METHOD_NOTES = (
    "Both models are scored on the same rows, so the interval of their difference is narrower than their own. A "
    "difference inside the grey margin is too small to matter. If one model gives only labels, the other is made to "
    "flag as many rows.",
    "The swap set is what a switch would change. Both models flag the same fraction of rows: that of the threshold "
    "rule, or a regression's top tenth. The better model's own rows have the higher outcome. With many classes, it is "
    "the rows on which they predict different classes.",
)


def build_challengers_view(result: ChallengerComparison, context: AnalysisContext) -> View:
    """Build the view that leads with the decision on the best challenger."""
    leader = result.leader
    headline, action = _recommend_switch(leader, context)
    is_pooled = get_score_basis(context) == ScoreBasis.TRAINING_ROWS
    return View(
        title="Challengers",
        headline=headline,
        action=action,
        is_action_optional=True,
        chart_builder=lambda: [
            [_build_difference_chart(result)],
            _build_curve_charts(result, context),
            [_build_swap_chart(leader, context)],
        ],
        tables=(_build_difference_table(result), _build_swap_table(result, context)),
        holdout_summary=_describe_test_difference(leader),
        notes=filter_messages(
            _describe_swap_set(leader, context),
            "The intervals come from resampling the rows." if is_pooled else "The differences are fold by fold.",
            describe_weighted_figures(context.settings, "The scores and the outcome rates"),
        ),
        method_notes=_METHOD_NOTES,
    )


def _get_column_name(model_name: str) -> str:
    return model_name.removeprefix(CHALLENGER_PREFIX)


def _format_difference(score: PairedScore) -> str:
    """Format as "ROC AUC 0.810 against 0.770, a difference of +0.040 (+0.020 to +0.060)"."""
    scores = (
        f"{METRICS[score.metric].label} {format_number(score.score.mean)} against {format_number(score.audited_score)}"
    )
    difference = format_number(score.difference.difference, signed=True)
    return f"{scores}, a difference of {difference} ({format_interval(score.difference)})"


def _recommend_switch(leader: ChallengerResult, context: AnalysisContext) -> tuple[str, Remedy | None]:
    """Return the headline on whether to switch to `leader`, and the action that follows from it."""
    name, is_held_out = format_short_names([_get_column_name(leader.model)]), context.settings.scores_held_out
    evidence = f"It has {_format_difference(leader.score)}"
    if not leader.score.is_clearly_better:
        return _describe_kept_model(leader, name, context), None
    if leader.is_implausible and not is_held_out:
        opening = f"Do not switch yet: {name} is so far ahead of the built-in models that it may have seen these rows."
        remedy = Remedy("The scores are for unseen rows", {"scores_held_out": True})
        return f"{opening} {evidence}.", remedy
    if leader.test and _contradicts_lead(leader.test, leader.score):
        return f"Do not switch yet: the test set contradicts the lead of {name}. {evidence} on the audited rows.", None
    condition = "" if is_held_out else ", if it had not seen these rows"
    return f"Switch to {name}{condition}. {evidence}.", build_challenger_remedy(context, leader.model)


def _contradicts_lead(test: PairedScore, lead: PairedScore) -> bool:
    """Return whether the test set shows no clear gain, and its whole interval is below that of `lead`."""
    sign = METRICS[lead.metric].sign
    test_gains, lead_gains = ([sign * score.difference.low, sign * score.difference.high] for score in (test, lead))
    return not test.is_clearly_better and max(test_gains) < min(lead_gains)


def _describe_kept_model(leader: ChallengerResult, name: str, context: AnalysisContext) -> str:
    """Return the headline for a `leader` that is not clearly better on the training rows."""
    difference, audited_name = leader.score.difference, format_model_with_article(context.audited_model_name)
    subject = f"The best challenger, {name}," if len(context.dataset.challengers) > 1 else name
    evidence = f"{subject} has {_format_difference(leader.score)}"
    if leader.test and leader.test.is_clearly_better:
        return f"Only the test set favours a switch. {evidence} on the audited rows."
    if difference.outcome == ComparisonOutcome.UNDECIDED:
        return f"These rows are too few to tell whether to switch. {evidence}."
    reason = "the challenger is clearly worse" if difference.is_material else "the difference is too small to matter"
    return f"Keep {audited_name}: {reason}. {evidence}."


def _describe_test_difference(leader: ChallengerResult) -> str:
    return f"On the test set, it has {_format_difference(leader.test)}." if leader.test else ""


def _describe_swap_set(leader: ChallengerResult, context: AnalysisContext) -> str:
    """Return a sentence with the size and the outcomes of the swap set, or "" if it is empty."""
    swap_set, name = leader.swap_set, format_short_names([_get_column_name(leader.model)])
    groups = swap_set.table.set_index("group")
    challenger, audited = groups.loc[SwapGroup.CHALLENGER], groups.loc[SwapGroup.AUDITED]
    if not (challenger["rows"] and audited["rows"]):
        return ""
    format_outcome = format_percent if context.dataset.classes else format_number
    gained, lost = format_outcome(challenger["mean"]), format_outcome(audited["mean"])
    row_count_text = format_count(int(challenger["rows"]), "row")
    if swap_set.flagged_fraction is None:
        return (
            f"The two differ on {row_count_text}: {name} is right on {gained} of them, and the audited model on {lost}."
        )
    return (
        f"With both flagging {format_percent(swap_set.flagged_fraction)} of rows, {name} swaps in {row_count_text} "
        f"whose {_get_outcome_label(context)} is {gained}, and swaps out {int(audited['rows']):,} where it is {lost}."
    )


def _get_outcome_label(context: AnalysisContext) -> str:
    if context.task.class_count > 2:
        return "accuracy"
    return "outcome rate" if context.task.is_classification else "mean outcome"


def _build_difference_frame(result: ChallengerComparison) -> pd.DataFrame:
    """Return one row for each challenger on the audited rows and, once opened, on the test set."""
    return pd.DataFrame(
        {"model": challenger.model, "scope": scope, "metric": score.metric, "score": score.score.mean}
        | {"audited": score.audited_score, **asdict(score.difference)}
        for challenger in result.challengers
        for scope, score in (("audited rows", challenger.score), ("test set", challenger.test))
        if score
    )


def _build_difference_table(result: ChallengerComparison) -> DisplayTable:
    records = _build_difference_frame(result)
    records = records.assign(
        outcome_label=records.apply(format_comparison_outcome, axis=1),
        metric=[METRICS[name].label for name in records["metric"]],
    )
    headings = {
        "model": "Model",
        "scope": "On the",
        "metric": "Metric",
        "score": "Its score",
        "audited": "Audited model",
        "difference": "Difference",
        **CI_HEADINGS,
        "outcome_label": "It is",
    }
    return build_display_table("Each challenger against the audited model", records, headings)


def _build_difference_chart(result: ChallengerComparison) -> Chart:
    """Chart the differences on the leader's metric, with the margin."""
    score, records = result.leader.score, _build_difference_frame(result)
    records = records[records["metric"] == score.metric]
    points = records[["difference", "low", "high"]].rename(columns={"difference": "value"})
    scope_suffixes = records["scope"].map({"test set": ", test set"}).fillna("")
    points["label"] = records["model"].map(_get_column_name) + scope_suffixes
    points["colour"] = records["model"].map(charts.assign_model_colors(result.curves))
    builder, height = charts.plot_by_label(points, f"Difference in {METRICS[score.metric].label}")
    margin = score.difference.margin
    builder.add_band(-margin, margin, f"Equivalent: within {format_number(margin)}").add_reference_line("x", 0)
    return builder.build_chart("Difference from the audited model; grey is too small to matter", height + 10)


def _build_curve_charts(result: ChallengerComparison, context: AnalysisContext) -> list[Chart]:
    colors = {format_model_name(name): color for name, color in charts.assign_model_colors(result.curves).items()}
    curves = {format_model_name(name): curve for name, curve in result.curves.items()}
    if context.task.class_count > 2:
        return [plot_routing_curves(curves, colors).build_chart("Coverage against accuracy", 220)]
    if context.task.is_classification:
        return [
            _plot_rate_curves(curves, colors, "fpr", "recall").build_chart("ROC", 220),
            _plot_rate_curves(curves, colors, "recall", "precision").build_chart("Precision and recall", 220),
        ]
    lines = [
        pd.DataFrame({"x": curve["decile"], "y": curve["actual"], "series": name}) for name, curve in curves.items()
    ]
    x = charts.build_number_axis(alt.X, "x", "Decile of each model's prediction", "d", domain=[1, 10])
    y = charts.build_number_axis(alt.Y, "y", "Mean outcome")
    return [charts.plot_lines(pd.concat(lines), colors, x, y).build_chart("Lift: steeper is better", 220)]


def _plot_rate_curves(
    curves: dict[str, pd.DataFrame], colors: dict[str, str], x_rate: str, y_rate: str
) -> charts.ChartBuilder:
    lines = []
    for name, curve in curves.items():
        defined = curve.dropna(subset=[x_rate, y_rate])
        sampled = sample_curve(defined, defined["fpr"] + defined["recall"])
        lines.append(pd.DataFrame({"x": sampled[x_rate], "y": sampled[y_rate], "series": name, "order": sampled.index}))
    x = charts.build_number_axis(alt.X, "x", RATE_LABELS[x_rate], "%", domain=[0, 1])
    y = charts.build_number_axis(alt.Y, "y", RATE_LABELS[y_rate], "%", domain=[0, 1])
    return charts.plot_lines(pd.concat(lines), colors, x, y, show_points=False)


def _label_swap_groups(challenger: ChallengerResult) -> pd.DataFrame:
    swap_set = challenger.swap_set
    labels = _CLASS_GROUP_LABELS if swap_set.flagged_fraction is None else _FLAG_GROUP_LABELS
    return swap_set.table.assign(label=swap_set.table["group"].map(labels), model=challenger.model)


def _build_swap_chart(leader: ChallengerResult, context: AnalysisContext) -> Chart:
    groups = _label_swap_groups(leader)
    colors = charts.assign_model_colors([context.audited_model_name, *context.dataset.challengers])
    group_colors = {SwapGroup.AUDITED: colors[context.audited_model_name], SwapGroup.CHALLENGER: colors[leader.model]}
    bars = groups[["mean", "low", "high"]].rename(columns={"mean": "value"})
    bars["label"] = [f"{label} ({format_count(count, 'row')})" for label, count in groups[["label", "rows"]].to_numpy()]
    bars["colour"] = groups["group"].map(group_colors).fillna(charts.NEUTRAL_COLOR)
    number_format = "%" if context.dataset.classes else None
    builder, height = charts.plot_by_label(bars, capitalize_first(_get_outcome_label(context)), True, number_format)
    return builder.build_chart(f"The swap set of {format_short_names([_get_column_name(leader.model)])}", height)


def _build_swap_table(result: ChallengerComparison, context: AnalysisContext) -> DisplayTable:
    groups = pd.concat(map(_label_swap_groups, result.challengers))
    outcome_headings = {"mean": capitalize_first(_get_outcome_label(context)), **CI_HEADINGS}
    headings = {"model": "Model", "label": "Group", "rows": "Rows", **outcome_headings}
    return build_display_table(
        "Swap sets", groups, headings, percent_columns=outcome_headings if context.dataset.classes else ()
    )
