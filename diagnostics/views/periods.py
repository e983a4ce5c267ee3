"""View of the score in each period of a time split."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.periods import PeriodScores
from diagnostics.formatting import capitalize_first, format_number
from diagnostics.metrics import METRICS
from diagnostics.views import charts
from diagnostics.views.models import format_metric_title
from diagnostics.views.view import (
    CI_HEADINGS,
    CI_HIGH_HEADING,
    CI_LOW_HEADING,
    Chart,
    View,
    build_display_table,
    format_model_name,
)

_METHOD_NOTE = (
    "Each period is one fold, scored by a fit on all earlier rows, so early periods have less to learn from. The 95% "
    "intervals come from resampling each period's rows, and are too narrow if neighbouring rows err alike."
)


def build_periods_view(result: PeriodScores, context: AnalysisContext) -> View:
    table = result.table.assign(period=result.table.apply(_format_period, axis=1))
    headings = {"model": "Model", "period": "Period", "rows": "Rows", "mean": "Score"}
    return View(
        title="The score by period",
        headline=_format_headline(table[table["model"] == context.audited_model_name], result.metric),
        chart_builder=lambda: [[_build_period_chart(table, result.metric)]],
        tables=(build_display_table("Each period", table, headings | CI_HEADINGS),),
        method_notes=(_METHOD_NOTE,),
    )


def _format_period(period: pd.Series) -> str:
    """Format a period by its first and last value. A time of day is omitted if the days differ."""
    ends = [period["start"], period["end"]]
    days = [end.partition("T")[0] for end in ends]
    text = " to ".join(dict.fromkeys(ends if days[0] == days[1] else days))
    return f"{text} (test set)" if period["is_test"] else text


def _format_headline(periods: pd.DataFrame, metric_name: str) -> str:
    """Return the range of the scores in `periods`, whether chance explains it, and the latest score."""
    metric, scored = METRICS[metric_name], periods.dropna(subset=["mean"])
    ranked = scored.sort_values("mean")
    lowest, highest = ranked.iloc[0], ranked.iloc[-1]
    significance = "more than chance explains" if lowest["high"] < highest["low"] else "a gap that could be chance"
    return (
        f"{capitalize_first(metric.label)} runs from {format_number(lowest['mean'])} ({lowest['period']}) to "
        f"{format_number(highest['mean'])} ({highest['period']}), {significance}. "
        f"In the latest period it is {format_number(scored['mean'].iloc[-1])}."
    )


def _build_period_chart(table: pd.DataFrame, metric_name: str) -> Chart:
    """Chart one row for each period, with a point and an interval for each model."""
    colors = {format_model_name(name): color for name, color in charts.assign_model_colors(table["model"]).items()}
    points = table.assign(label=charts.wrap_labels(table["period"]), series=table["model"].map(format_model_name))
    builder = charts.ChartBuilder()
    base = builder.create_layer(points[["label", "series", "mean", "low", "high"]]).encode(
        y=charts.build_label_axis(points["label"]),
        yOffset=alt.YOffset("series:N", sort=list(colors)),
        color=charts.build_series_color_encoding(colors),
        tooltip=charts.build_tooltips(series="Model", mean="Score", low=CI_LOW_HEADING, high=CI_HIGH_HEADING),
    )
    x = charts.build_number_axis(alt.X, "mean", format_metric_title(metric_name), padding=12)
    builder.add_layers(
        base.mark_circle(size=120, opacity=1).encode(x=x),
        base.mark_rule(strokeWidth=2.5).encode(x=alt.X("low:Q"), x2=alt.X2("high:Q")),
    )
    height = charts.compute_rows_height(points["label"]) + 8 * (len(points) - points["label"].nunique())
    return builder.build_chart("Earliest period first", height)
