"""View of where the model is off: mean outcomes and mean predictions by the levels of a column."""

from collections.abc import Callable

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.bias.partial_dependence import MAX_SAMPLE_ROW_COUNT
from diagnostics.analyses.bias.profile import BiasProfile
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import OTHER_LEVELS_LABEL
from diagnostics.data.encoding import MISSING_LABEL
from diagnostics.formatting import format_count, format_number, format_percent, format_short_names
from diagnostics.views import charts
from diagnostics.views.residuals import describe_rate_unit
from diagnostics.views.view import CI_HEADINGS, Chart, DisplayTable, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures

_SERIES_LABELS = {"actual": "Outcome", "predicted": "Prediction", "partial_dependence": "Partial dependence"}
_SERIES_SHAPES = {"actual": "circle", "predicted": "diamond", "partial_dependence": "cross"}
_METHOD_NOTE = (
    "Rows are grouped by tenths of a number, or by label. Every prediction is from trees or folds that never saw the "
    "row. Lines are 95% intervals. A bias is marked, and named, only if chance does not explain it after the search of "
    "every column, and it differs from the model's overall bias."
)
_DEPENDENCE_NOTE = (
    f"Partial dependence is the mean prediction for up to {MAX_SAMPLE_ROW_COUNT} rows when each is given that level, "
    "with their other columns unchanged. It shows what the column alone does in the model, not cause and effect."
)


def build_bias_view(result: BiasProfile, context: AnalysisContext) -> View:
    has_dependence, rate_unit = "partial_dependence" in result.table, describe_rate_unit(context.settings)
    color = charts.MODEL_COLORS[context.audited_model_name]
    return View(
        title="Where the model is off",
        headline=_format_headline(result),
        chart_builder=lambda: [[_build_means_chart(result, color), *_build_side_charts(result)]],
        tables=(_build_level_table(result),),
        notes=filter_messages(
            len(result.biased_columns) > 1
            and f"Columns with a bias beyond chance, largest first: {format_short_names(result.biased_columns, 8)}.",
            bool(result.biased_columns) and _describe_overall_bias(result),
            result.is_calibrated_score
            and "The model gives no probabilities, so a row's prediction here is the outcome rate at its score.",
            rate_unit and f"Outcomes and predictions are {rate_unit}.",
            describe_weighted_figures(context.settings, "The means"),
        ),
        method_notes=filter_messages(_METHOD_NOTE, has_dependence and _DEPENDENCE_NOTE),
    )


def _get_formatter(result: BiasProfile) -> Callable[[float], str]:
    return format_number if result.label is None else format_percent


def _format_means(result: BiasProfile, predicted: float, actual: float) -> str:
    """Return a clause such as "predicts 12% for “yes” on average, and the outcome is 20%"."""
    format_mean = _get_formatter(result)
    label = "" if result.label is None else f" for {format_short_names([result.label])}"
    return f"predicts {format_mean(predicted)}{label} on average, and the outcome is {format_mean(actual)}"


def _describe_overall_bias(result: BiasProfile) -> str:
    """Return a sentence if the model is significantly off over all rows, or else ""."""
    means = _format_means(result, result.overall_predicted, result.overall_actual)
    return f"Over all rows, the model {means}." if result.has_overall_bias else ""


def _format_headline(result: BiasProfile) -> str:
    column = format_short_names([result.column])
    if (level := result.worst_level) is not None:
        is_largest = result.biased_columns[:1] == (result.column,)
        special_levels = {MISSING_LABEL: "missing", OTHER_LEVELS_LABEL: "one of its rarer labels"}
        condition = f"{column} is {special_levels.get(level['level']) or format_short_names([level['level']])}"
        means = _format_means(result, level["predicted"], level["actual"])
        opening = f"The model is {'most ' if is_largest else ''}off where {condition}"
        return f"{opening}: it {means} ({format_count(level['rows'], 'row')}). Chance does not explain that."
    if result.biased_columns:
        largest = format_short_names(result.biased_columns[:1])
        return f"By {column}, the model is not off by more than chance explains. The largest bias is by {largest}."
    return f"No column shows a bias of its own that is beyond chance. {_describe_overall_bias(result)}".strip()


def _build_level_table(result: BiasProfile) -> DisplayTable:
    value_headings = {name: label for name, label in _SERIES_LABELS.items() if name in result.table}
    value_headings |= {"bias": "Bias", **CI_HEADINGS}
    headings = {"level": "Level", "rows": "Rows", **value_headings, "is_significant": "Beyond chance"}
    percent_columns = () if result.label is None else value_headings
    return build_display_table(
        "Outcome and prediction by level", result.table, headings, percent_columns=percent_columns
    )


def _build_means_chart(result: BiasProfile, model_color: str) -> Chart:
    """Chart the outcome with its interval, the prediction and any partial dependence, one row for each level."""
    table = result.table.assign(label=charts.wrap_labels(result.table["level"], max_lines=1))
    series_names = [name for name in _SERIES_LABELS if name in table]
    points = table.melt("label", series_names, "series").replace({"series": _SERIES_LABELS})
    colors = dict(zip(_SERIES_LABELS, (charts.NEUTRAL_COLOR, model_color, charts.NEGATIVE_EFFECT_COLOR), strict=True))
    labels, legend = [_SERIES_LABELS[name] for name in series_names], alt.Legend(title=None)
    title = "Mean" if result.label is None else f"Rate of {format_short_names([result.label])}"
    builder, y = charts.ChartBuilder(), charts.build_label_axis(table["label"])
    intervals = builder.create_layer(table[["label", "actual_low", "actual_high"]])
    marks = builder.create_layer(points).mark_point(filled=True, size=130, opacity=0.9)
    builder.add_layers(
        marks.encode(
            x=charts.build_number_axis(alt.X, "value", title, None if result.label is None else "%", padding=12),
            y=y,
            color=alt.Color(
                "series:N", scale=alt.Scale(domain=labels, range=[colors[name] for name in series_names]), legend=legend
            ),
            shape=alt.Shape(
                "series:N",
                scale=alt.Scale(domain=labels, range=[_SERIES_SHAPES[name] for name in series_names]),
                legend=legend,
            ),
            tooltip=charts.build_tooltips(series="Series", value="Value"),
        ),
        intervals.mark_rule(color=charts.NEUTRAL_COLOR, strokeWidth=2).encode(
            x=alt.X("actual_low:Q"), x2=alt.X2("actual_high:Q"), y=y
        ),
    )
    return builder.build_chart(
        f"By {format_short_names([result.column])}", charts.compute_rows_height(table["label"]), 3
    )


def _build_side_charts(result: BiasProfile) -> list[Chart]:
    """Return the charts of each level's bias and of its row count, which share the labels of the means."""
    table = result.table
    colors = table["is_significant"].map({True: charts.ALERT_COLOR, False: charts.NEUTRAL_COLOR})
    biases = pd.DataFrame({"label": table["level"], "value": table["bias"], "colour": colors}).join(
        table[["low", "high"]]
    )
    counts = pd.DataFrame({"label": table["level"], "value": table["rows"], "colour": charts.NEUTRAL_COLOR})
    number_format = None if result.label is None else "%"
    bias_builder, height = charts.plot_by_label(biases, "Prediction − outcome", False, number_format, False, 1)
    count_builder, _ = charts.plot_by_label(counts, "Rows", True, "~s", False, 1)
    return [
        bias_builder.add_reference_line("x", 0).build_chart("Bias", height, 1.5),
        count_builder.build_chart("Rows", height, 0.8),
    ]
