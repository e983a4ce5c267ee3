"""View of the routing rule: the fraction of rows that can be acted on, against their accuracy."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.routing import Routing, RoutingPoint
from diagnostics.formatting import format_percent
from diagnostics.views import charts
from diagnostics.views.threshold import (
    CONFIDENT_PICK_NOTE,
    FAILED_BOUND_STATUSES,
    PLAIN_PICK_NOTE,
    describe_bound_outcome,
    describe_bound_status,
    format_probability_threshold,
    sample_curve,
)
from diagnostics.views.view import (
    Chart,
    DisplayTable,
    KeyMetric,
    View,
    filter_messages,
    format_percent_estimate,
    format_percent_interval,
)
from diagnostics.views.weight_notes import describe_weighted_figures

_MIN_CHARTED_COVERAGE = 0.02  # the accuracy of fewer rows is noise that would stretch the axis; a judgement
_METHOD_NOTE = (
    "A row is routed when the probability of its most probable class reaches the threshold: that class is then acted "
    "on, and every other row goes to a person. Coverage is the fraction of rows that are routed, and accuracy is the "
    "fraction of those whose class is right."
)


def build_routing_view(result: Routing, context: AnalysisContext) -> View:
    """Build the view of coverage against accuracy, with the selected threshold if there is one."""
    candidates = {"Chosen": result.cut, "Plain pick": result.plain, "Observed on the test set": result.test}
    points = {name: point for name, point in candidates.items() if point}
    constraint = f"an accuracy of at least {format_percent(result.min_accuracy or 0)}"
    bound_notes = filter_messages(
        bool(result.cut) and (describe_bound_status(result.promise, constraint) or PLAIN_PICK_NOTE)
    )
    has_failed_bound = result.promise in FAILED_BOUND_STATUSES
    return View(
        title="Routing",
        headline=_format_headline(result),
        chart_builder=lambda: [[_build_routing_chart(result, charts.MODEL_COLORS[context.audited_model_name])]],
        tables=(_build_point_table(result, points),) if points else (),
        key_metrics=_list_key_metrics(result.cut) if result.cut else (),
        holdout_summary=_describe_test_point(result),
        warnings=bound_notes if has_failed_bound else (),
        caveats=() if has_failed_bound else bound_notes,
        notes=filter_messages(
            *(() if has_failed_bound else bound_notes),
            describe_weighted_figures(context.settings, "Coverage and accuracy", "").strip(),
        ),
        method_notes=(_METHOD_NOTE, CONFIDENT_PICK_NOTE),
    )


def describe_routing_condition(result: Routing) -> str:
    """Return the condition for routing a row, as a clause that can follow "rows whose". `result` needs a `cut`."""
    assert result.cut
    return f"top probability is {format_probability_threshold(result.cut.value, result.curve['threshold'])} or more"


def _format_headline(result: Routing) -> str:
    curve = result.curve
    if result.cut:
        return (
            f"Act on rows whose {describe_routing_condition(result)}, and send the rest to a person. That covers "
            f"{format_percent(result.cut.coverage.mean)} of rows, and {format_percent(result.cut.accuracy.mean)} of "
            "those are right."
        )
    if result.min_accuracy is not None:
        top_tenth = _find_coverage(curve, 0.1)
        return (
            f"This cannot be met: no threshold is shown to give an accuracy of {format_percent(result.min_accuracy)}. "
            f"The most confident {format_percent(top_tenth['coverage'])} of rows reach "
            f"{format_percent(top_tenth['accuracy'])}."
        )
    half = _find_coverage(curve, 0.5)
    return (
        f"Accuracy is {format_percent(curve['accuracy'].iloc[-1])} on all rows, and {format_percent(half['accuracy'])} "
        f"on the {format_percent(half['coverage'])} where the model is most confident. "
        "Set a floor on accuracy to get a threshold."
    )


def _find_coverage(curve: pd.DataFrame, min_coverage: float) -> pd.Series:
    """Return the first row of a routing curve whose coverage is at least `min_coverage`."""
    return curve[curve["coverage"] >= min_coverage].iloc[0]


def _list_key_metrics(point: RoutingPoint) -> tuple[KeyMetric, ...]:
    return (
        KeyMetric("Coverage", format_percent(point.coverage.mean), format_percent_interval(point.coverage)),
        KeyMetric(
            "Accuracy on covered rows", format_percent(point.accuracy.mean), format_percent_interval(point.accuracy)
        ),
        KeyMetric("Sent to a person", format_percent(1 - point.coverage.mean)),
    )


def _describe_test_point(result: Routing) -> str:
    if not (test := result.test):
        return ""
    if not test.coverage.mean:
        return "No test row reaches the threshold."
    rates = f"coverage is {format_percent(test.coverage.mean)} and accuracy {format_percent(test.accuracy.mean)}"
    return f"On the test set, {rates}. {describe_bound_outcome(test.accuracy, result.min_accuracy or 0, is_cap=False)}"


def _build_point_table(result: Routing, points: dict[str, RoutingPoint]) -> DisplayTable:
    records = [
        {
            "": name,
            "Threshold": format_probability_threshold(point.value, result.curve["threshold"]),
            "Coverage": format_percent_estimate(point.coverage),
            "Accuracy": format_percent_estimate(point.accuracy),
        }
        for name, point in points.items()
    ]
    return DisplayTable("Coverage and accuracy, with 95% intervals", pd.DataFrame(records))


def plot_routing_curves(curves: dict[str, pd.DataFrame], colors: dict[str, str]) -> charts.ChartBuilder:
    """Plot accuracy against coverage for each named routing curve."""
    lines = []
    for name, curve in curves.items():
        charted = curve[curve["coverage"] >= _MIN_CHARTED_COVERAGE]
        sampled = sample_curve(charted, charted["coverage"])
        lines.append(pd.DataFrame({"x": sampled["coverage"], "y": sampled["accuracy"], "series": name}))
    x = charts.build_number_axis(alt.X, "x", "Coverage: the rows that are acted on", "%", domain=[0, 1])
    y = charts.build_number_axis(alt.Y, "y", "Accuracy on those rows", "%")
    # A model whose rows all tie has a curve of one point.
    return charts.plot_lines(pd.concat(lines), colors, x, y, show_points=min(map(len, lines)) == 1)


def _build_routing_chart(result: Routing, color: str) -> Chart:
    builder = plot_routing_curves({"Accuracy": result.curve}, {"Accuracy": color})
    if result.min_accuracy is not None:
        builder.add_reference_line("y", result.min_accuracy)
    if point := result.cut:
        builder.add_marker(point.coverage.mean, point.accuracy.mean, "chosen", is_label_on_left=True)
    return builder.build_chart("Coverage against accuracy", 230)
