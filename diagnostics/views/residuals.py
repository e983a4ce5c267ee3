"""Views of regression errors: predicted against actual values, prediction intervals and bias across the range."""

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.analyses.residuals import Residuals
from diagnostics.analyses.score_estimates import ScoreBasis, get_score_basis
from diagnostics.checks.holdout_disagreement import COVERAGE_TOLERANCE
from diagnostics.config.settings import Settings
from diagnostics.formatting import format_number, format_percent, quote_name
from diagnostics.metrics import DEVIANCE_EXPLAINED, DEVIANCE_POWERS, METRICS
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, build_number_axis
from diagnostics.views.threshold import describe_prediction_sources
from diagnostics.views.view import (
    CI_HEADINGS,
    Chart,
    DisplayTable,
    KeyMetric,
    View,
    build_display_table,
    filter_messages,
    format_percent_interval,
)


def describe_rate_unit(settings: Settings) -> str:
    """Return the rate that an audit with an exposure predicts, in the user's column names, or else ""."""
    return f"{quote_name(settings.target)} per unit of {quote_name(settings.exposure)}" if settings.exposure else ""


def describe_weighting(settings: Settings) -> str:
    return f"Rows are weighted by {quote_name(settings.weight)}." if settings.weight else ""


def build_residuals_view(result: Residuals, context: AnalysisContext) -> View:
    """Build the view of a regression's held-out errors and prediction intervals."""
    color, rate_unit = MODEL_COLORS[context.audited_model_name], describe_rate_unit(context.settings)
    test_scores, key_metrics = result.test_scores or {}, _list_score_metrics(result, context)
    if coverage := result.test_coverage:
        detail = f"{format_percent_interval(coverage)}; promised {format_percent(result.level)}"
        key_metrics.append(KeyMetric("Test rows inside the interval", format_percent(coverage.mean), detail))
    scores = pd.DataFrame(
        {"Held-out rows": result.scores, **({"Observed on the test set": test_scores} if test_scores else {})}
    )
    scores = scores.rename(index=lambda name: METRICS[name].label).T.rename_axis("Rows").reset_index()
    return View(
        title="Errors",
        headline=f"Predictions {_describe_mean_error(result.scores, rate_unit)}. {_describe_intervals(result)}".strip(),
        chart_builder=lambda: _build_chart_rows(result, color),
        tables=(
            DisplayTable("Promised beside observed" if test_scores else "Scores", scores),
            *_build_interval_tables(result),
        ),
        key_metrics=tuple(key_metrics),
        holdout_summary=_describe_test_errors(result, rate_unit),
        warnings=filter_messages(
            not result.intervals and f"There are too few rows for a {format_percent(result.level)} interval.",
            _describe_under_coverage(result),
            not result.is_exchangeable
            and "Under a group, time or block split, new rows may differ from these. The interval is an estimate only.",
        ),
        notes=filter_messages(
            " ".join(describe_prediction_sources(context.get_result(compute_held_out_predictions))),
            describe_weighting(context.settings),
            rate_unit and f"The scores are of {rate_unit}. The charts and intervals are for each row's own exposure.",
            get_score_basis(context) == ScoreBasis.CROSS_VALIDATION
            and "These scores pool all held-out rows. The audit's score is the mean of the folds' own scores, which is "
            "much lower when folds differ in level, as under a group, time or block split. Quote that one.",
        ),
        method_notes=(
            "A residual is the actual value less the prediction, on rows that the model did not train on. Darker "
            "cells hold more rows, and the dashed diagonal is a perfect prediction.",
            "Each interval comes from the residuals of rows with similar predictions, and stays inside the limits "
            "that all training targets respect, such as 0. Coverage is measured on rows that did not set the bounds. "
            "It holds for each range of the prediction, and not for every kind of row within one. Where most targets "
            "are 0, it can exceed the level.",
        ),
    )


def _list_score_metrics(result: Residuals, context: AnalysisContext) -> list[KeyMetric]:
    """Return the scores to display prominently, except the deviance metrics, which the lift view displays."""
    hidden_names = {*DEVIANCE_POWERS, DEVIANCE_EXPLAINED, *(["r2"] if context.task.deviance_power else [])}
    return [
        KeyMetric(
            METRICS[name].label,
            format_number(score),
            f"test set {format_number(result.test_scores[name])}" if result.test_scores else "all held-out rows pooled",
        )
        for name, score in result.scores.items()
        if name not in hidden_names
    ]


def _describe_mean_error(scores: dict[str, float], rate_unit: str) -> str:
    return " ".join(filter_messages("miss by", format_number(scores["mae"]), rate_unit, "on average"))


def _describe_intervals(result: Residuals) -> str:
    """Return a sentence with the intervals of a low and of a high prediction, or "" if there are no intervals."""
    if not (intervals := result.intervals):
        return ""
    # The outer knots can be the extreme predictions, which are not typical ones.
    predicted = np.unique((intervals.knots[1:-1] if len(intervals.knots) > 3 else intervals.knots)[[0, -1]])
    examples = (
        f"{_format_bounds(low, high, intervals.is_whole)} for a prediction of {format_number(value)}"
        for value, low, high in zip(predicted, *intervals.compute_bounds(predicted), strict=True)
    )
    return f"Quote each with its {format_percent(result.level)} interval: {', and '.join(examples)}."


def _format_bounds(low: float, high: float, is_whole: bool) -> str:
    """Format an interval. That of a whole-number target is given as the values that it holds."""
    if not is_whole:
        return f"{format_number(low)} to {format_number(high)}"
    return " to ".join(dict.fromkeys(f"{bound:z,.0f}" for bound in sorted([np.ceil(low), np.floor(high)])))


def _describe_under_coverage(result: Residuals) -> str:
    """Return a warning on the fifth of the predictions whose coverage is most clearly below the level, or ""."""
    if (table := result.coverage_by_fifth) is None:
        return ""
    worst = table.loc[table["high"].idxmin()]
    if worst["high"] >= result.level - COVERAGE_TOLERANCE:
        return ""
    predictions = f"{format_number(worst['min_prediction'])} to {format_number(worst['max_prediction'])}"
    return f"For predictions of {predictions}, the interval holds only {format_percent(worst['coverage'])} of rows."


def _build_interval_tables(result: Residuals) -> list[DisplayTable]:
    """Return the tables of the coverage by fifth of the predictions, and of the bounds at the knots."""
    tables = []
    if (coverage := result.coverage_by_fifth) is not None:
        headings = {"fifth": "Fifth", "min_prediction": "From", "max_prediction": "To", "width": "Mean width"}
        rates = {"coverage": "Covered", **CI_HEADINGS}
        rates |= {"test_coverage": "Test rows covered"} if "test_coverage" in coverage else {}
        title = "Coverage by fifth of the predictions"
        tables.append(build_display_table(title, coverage, headings | rates, percent_columns=rates))
    if intervals := result.intervals:
        bounds = pd.DataFrame({"Prediction": intervals.knots, "Low": intervals.lows, "High": intervals.highs})
        tables.append(DisplayTable("Interval by prediction", bounds))
    return tables


def _build_chart_rows(result: Residuals, color: str) -> list[list[Chart]]:
    density, histogram = _build_predicted_actual_chart(result, color), _build_residual_histogram(result, color)
    if result.coverage_by_fifth is None:
        return [[density, histogram]]
    return [[density, _build_coverage_chart(result.coverage_by_fifth, result.level, color)], [histogram]]


def _build_coverage_chart(table: pd.DataFrame, level: float, color: str) -> Chart:
    """Chart the coverage of each fifth of the predictions with its 95% interval, and a line at `level`."""
    series = {"Held-out rows": ("", color), "Test set": ("test_", charts.FOREGROUND_COLOR)}
    series = {name: style for name, style in series.items() if f"{style[0]}coverage" in table}
    points = pd.concat(
        pd.DataFrame({"x": table["fifth"], "y": table[f"{prefix}coverage"], "series": name}).assign(
            low=table[f"{prefix}low"], high=table[f"{prefix}high"]
        )
        for name, (prefix, _) in series.items()
    )
    x = build_number_axis(alt.X, "x", "Fifth of the predictions", "d", domain=[1, 5], nice=False, padding=12)
    y = build_number_axis(
        alt.Y, "y", "Rows inside their interval", "%", domain=[min(points["low"].min(), 0.9 * level), 1]
    )
    builder = charts.plot_lines(points, {name: style[1] for name, style in series.items()}, x, y)
    return builder.add_reference_line("y", level).build_chart("Coverage, with the promised level dashed")


def _describe_test_errors(result: Residuals, rate_unit: str) -> str:
    """Describe the test set's mean absolute error and interval coverage. Return an empty string if not evaluated."""
    if not result.test_scores:
        return ""
    text = f"On the test rows, predictions {_describe_mean_error(result.test_scores, rate_unit)}"
    if not (coverage := result.test_coverage):
        return f"{text}."
    comparison = "in line with"
    if coverage.low > result.level:
        comparison = "more than"
    elif coverage.high < result.level:
        comparison = "clearly short of"
    return (
        f"{text}, and {format_percent(coverage.mean)} fall inside the interval, "
        f"{comparison} the promised {format_percent(result.level)}."
    )


def _build_predicted_actual_chart(result: Residuals, color: str) -> Chart:
    """Chart a two-dimensional histogram of actual against predicted values, with the identity line and the bounds."""
    bins, builder = result.density, charts.ChartBuilder()
    domain = [min(bins["x"].min(), bins["y"].min()), max(bins["x2"].max(), bins["y2"].max())]
    density_layer = (
        builder.create_layer(bins)
        .mark_rect(color=color)
        .encode(
            x=build_number_axis(alt.X, "x", "Predicted", domain=domain, nice=False),
            x2=alt.X2("x2:Q"),
            y=build_number_axis(alt.Y, "y", "Actual", domain=domain, nice=False),
            y2=alt.Y2("y2:Q"),
            opacity=alt.Opacity("rows:Q", scale=alt.Scale(type="log", range=[0.3, 1]), legend=None),
            tooltip=charts.build_tooltips(x="Predicted from", y="Actual from", rows="Rows"),
        )
    )
    builder.add_layers(density_layer).add_diagonal(*domain)
    if not (intervals := result.intervals):
        return builder.build_chart("Predicted against actual")
    predicted = np.unique([*result.predicted_range, *intervals.knots])
    for bounds in intervals.compute_bounds(predicted):
        line = builder.create_layer({"x": predicted, "y": bounds}).mark_line(color=charts.FOREGROUND_COLOR, clip=True)
        builder.add_layers(line.encode(x=alt.X("x:Q"), y=alt.Y("y:Q")))
    return builder.build_chart("Predicted against actual; the solid lines are the interval")


def _build_residual_histogram(result: Residuals, color: str) -> Chart:
    """Chart the distribution of the residuals."""
    x, y = build_number_axis(alt.X, "low", "Actual less predicted"), build_number_axis(alt.Y, "rows", "Rows", zero=True)
    builder = charts.plot_histogram(result.histogram.assign(series="Residuals"), {"Residuals": color}, x, y)
    return builder.add_reference_line("x", 0).build_chart("Residuals")


def build_target_range_view(result: Residuals, context: AnalysisContext) -> View:
    """Build the view of the mean residual by decile of the target."""
    table = result.by_tenth

    def format_bias(residual: float) -> str:
        return f"{format_number(abs(residual))} too {'low' if residual > 0 else 'high'}"

    def build_charts() -> list[list[Chart]]:
        points = table.assign(x=table["actual"], y=table["residual"], series="Mean residual")
        x = build_number_axis(alt.X, "x", "Actual value, by tenths")
        y = build_number_axis(alt.Y, "y", "Actual less predicted")
        builder = charts.plot_lines(points, {"Mean residual": MODEL_COLORS[context.audited_model_name]}, x, y)
        return [[builder.add_reference_line("y", 0).build_chart("Error along the range")]]

    headings = {"tenth": "Tenth", "rows": "Rows", "actual": "Actual", "predicted": "Predicted", "mae": "MAE"}
    predicted_range, actual_range = (
        " to ".join(map(format_number, bounds)) for bounds in (result.predicted_range, result.actual_range)
    )
    return View(
        title="The ends of the range",
        headline=(
            f"The lowest tenth of values is predicted {format_bias(table['residual'].iloc[0])} on average, "
            f"and the highest tenth {format_bias(table['residual'].iloc[-1])}. "
            f"Predictions run from {predicted_range}; actual values from {actual_range}."
        ),
        chart_builder=build_charts,
        tables=(build_display_table("Error by tenth of the target", table, headings),),
        method_notes=(
            "Some of this slope appears with any model, because extreme values are partly luck. If the model is made "
            "of trees, it also cannot predict beyond the values that it has seen.",
        ),
    )
