"""View of the confusion matrix of many classes, with each class's precision and recall."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.confusion import ConfusionMatrix
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import OTHER_LEVELS_LABEL
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.formatting import format_count, format_percent, format_short_names
from diagnostics.views import charts
from diagnostics.views.threshold import describe_prediction_sources
from diagnostics.views.view import Chart, DisplayTable, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures

# Display limits, so that the charts and tables fit on one screen; judgements.
_MAX_CHART_CLASS_COUNT = 14
_MAX_PAIR_COUNT = 10
_MAX_SHORT_LABEL_LENGTH = 3  # of a label that fits under its column
_CHART_HEIGHT, _MAX_ROW_HEIGHT, _FULL_MATRIX_ROW_HEIGHT = 350, 56, 14
_POOLING_NOTE = "This accuracy counts all held-out rows together, so it can differ a little from the verdict's."
_METHOD_NOTES = (
    "Each row is given its most probable class, by trees or folds that never saw it. A row of the matrix is an actual "
    "class, and the shade is the fraction of that class: the diagonal is right, and every other cell is a mistake.",
    "Recall is the fraction of a class that is predicted as that class. Precision is the fraction of its predictions "
    "that are right, and is blank for a class that is never predicted. The lines are 95% intervals.",
)


def build_confusion_view(result: ConfusionMatrix, context: AnalysisContext) -> View:
    """Build the view of the matrix, the rates by class and the most confused pairs."""
    color, labels = charts.MODEL_COLORS[context.audited_model_name], _select_charted_labels(result)
    is_reduced, is_weighted = len(labels) < len(result.per_class), context.matrix.weights is not None

    def build_charts() -> list[list[Chart]]:
        full_matrix_rows = [[_build_full_matrix_chart(result, color)]] if is_reduced else []
        return [_build_main_charts(result, labels, color), *full_matrix_rows]

    return View(
        title="Confusion matrix",
        headline=f"{_describe_accuracy(result)} {_describe_worst_pair(result, is_weighted)}".strip(),
        chart_builder=build_charts,
        tables=_build_tables(result),
        holdout_summary=_describe_test_accuracy(result.test) if result.test else "",
        caveats=(_POOLING_NOTE,),
        notes=filter_messages(
            _POOLING_NOTE,
            is_reduced and f"The first chart has the {len(labels)} classes that are most often confused.",
            describe_weighted_figures(context.settings, "The rates and the shades"),
            " ".join(describe_prediction_sources(context.get_result(compute_held_out_predictions))),
        ),
        method_notes=_METHOD_NOTES,
    )


def _describe_accuracy(result: ConfusionMatrix) -> str:
    missed_count = int((result.per_class["recall"] == 0).sum())
    missed_text = f", and never finds {missed_count} of the {len(result.per_class)} classes" if missed_count else ""
    return f"The model picks the right class for {format_percent(result.accuracy.mean)} of rows{missed_text}."


def _describe_worst_pair(result: ConfusionMatrix, is_weighted: bool) -> str:
    if (pairs := result.confused_pairs).empty:
        return ""
    pair = pairs.iloc[0]
    actual, predicted = (format_short_names([pair[side]]) for side in ("actual", "predicted"))
    size = f"{format_count(pair['rows'], 'row')}, {format_percent(pair['class_fraction'])} of that class"
    return (
        f"{'By weight, its' if is_weighted else 'Its'} commonest mistake is to take {actual} for {predicted} ({size})."
    )


def _describe_test_accuracy(test: ConfusionMatrix) -> str:
    accuracy = format_percent(test.accuracy.mean)
    return f"On the {format_count(test.table['rows'].sum(), 'test row')}, accuracy is {accuracy}."


def _build_tables(result: ConfusionMatrix) -> tuple[DisplayTable, ...]:
    class_headings = {"label": "Class", "rows": "Rows", "precision": "Precision", "recall": "Recall", "f1": "F1"}
    pair_headings = {"actual": "Actual", "predicted": "Predicted", "rows": "Rows", "class_fraction": "Of the class"}
    class_tables = [
        build_display_table(title, matrix.per_class, class_headings, percent_columns=("precision", "recall", "f1"))
        for title, matrix in (("Each class", result), ("Each class, on the test set", result.test))
        if matrix
    ]
    pairs = result.confused_pairs[:_MAX_PAIR_COUNT]
    pair_table = build_display_table(
        "The most confused pairs", pairs, pair_headings, percent_columns=["class_fraction"]
    )
    return (*class_tables, pair_table)


def _select_charted_labels(result: ConfusionMatrix) -> list[str]:
    """Return all classes or, if they are too many, those of the most confused pairs and then the largest."""
    labels = list(result.per_class["label"])
    if len(labels) <= _MAX_CHART_CLASS_COUNT:
        return labels
    confused_labels = result.confused_pairs[["actual", "predicted"]].to_numpy().ravel()
    labels_by_size = result.per_class.sort_values("rows", ascending=False)["label"]
    selected_labels = list(dict.fromkeys([*confused_labels, *labels_by_size]))[: _MAX_CHART_CLASS_COUNT - 1]
    return [label for label in labels if label in selected_labels]


def _build_axis_labels(result: ConfusionMatrix, labels: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each class's text on the vertical and on the horizontal axis. Long labels are numbered."""
    if max(map(len, labels)) <= _MAX_SHORT_LABEL_LENGTH:
        return {label: label for label in labels}, {label: label for label in labels}
    all_labels = list(result.per_class["label"])
    numbers = {label: str(all_labels.index(label) + 1) for label in labels}
    return {label: f"{number}. {charts.truncate_label(label, 26)}" for label, number in numbers.items()}, numbers


def _build_cells(result: ConfusionMatrix, labels: list[str]) -> pd.DataFrame:
    """Return the cells of the rows `labels`. Predictions of any other class share the last column."""
    row_names, column_names = _build_axis_labels(result, labels)
    table = result.table[result.table["actual"].isin(labels)]
    table = table.assign(predicted=table["predicted"].where(table["predicted"].isin(labels), OTHER_LEVELS_LABEL))
    cells = table.groupby(["actual", "predicted"], as_index=False)[["rows", "fraction"]].sum()
    cells = cells.assign(
        label=cells["actual"].map(row_names),
        column=cells["predicted"].map(column_names).fillna("rest"),
        name=cells["actual"] + " → " + cells["predicted"],
        count=cells["rows"],
        strength=cells["fraction"] / cells.groupby("actual")["fraction"].transform("sum"),
    )
    return cells.loc[cells["fraction"] > 0, ["label", "column", "name", "count", "strength"]]


def _plot_matrix(result: ConfusionMatrix, labels: list[str], color: str, has_counts: bool) -> charts.ChartBuilder:
    row_names, column_names = _build_axis_labels(result, labels)
    columns = [*column_names.values(), *(["rest"] if len(labels) < len(result.per_class) else [])]
    font_size = 14 if has_counts else 10
    builder = charts.ChartBuilder()
    # Charts in a row are aligned at the bottom, so this x axis must be as high as those of the rates.
    x_axis = alt.Axis(labelAngle=0, labelOverlap=False, labelFlush=False, labelFontSize=font_size)
    y_axis = alt.Axis(labelLimit=320, labelOverlap=False, labelFlush=False, labelFontSize=font_size, labelPadding=6)
    base = builder.create_layer(_build_cells(result, labels)).encode(
        x=alt.X("column:N", title="Predicted", scale=alt.Scale(domain=columns), axis=x_axis),
        y=alt.Y("label:N", title="Actual", scale=alt.Scale(domain=list(row_names.values())), axis=y_axis),
        tooltip=charts.build_tooltips(name="Actual → predicted", count="Rows", strength="Fraction of the class"),
    )
    opacity = alt.Opacity("strength:Q", scale=alt.Scale(type="sqrt", domain=[0, 1], range=[0.04, 0.7]), legend=None)
    builder.add_layers(base.mark_rect(color=color).encode(opacity=opacity))
    return builder.add_layers(base.mark_text(fontSize=12).encode(text=alt.Text("count:Q"))) if has_counts else builder


def _build_main_charts(result: ConfusionMatrix, labels: list[str], color: str) -> list[Chart]:
    """Return the matrix of `labels`, and beside it their recall and precision."""
    height = min(_CHART_HEIGHT, _MAX_ROW_HEIGHT * len(labels))
    rates = result.per_class.set_index("label").loc[labels]

    def build_rate_chart(rate_name: str, title: str) -> Chart:
        columns = {rate_name: "value", f"{rate_name}_low": "low", f"{rate_name}_high": "high"}
        bars = rates[list(columns)].rename(columns=columns).reset_index().assign(colour=color)
        builder, _ = charts.plot_by_label(bars, title, use_bars=True, number_format="%", show_labels=False)
        return builder.add_extent("x", 0, 1).build_chart(title, height)

    matrix = _plot_matrix(result, labels, color, has_counts=True).build_chart("Confusion matrix", height, 4.2)
    return [matrix, build_rate_chart("recall", "Recall"), build_rate_chart("precision", "Precision")]


def _build_full_matrix_chart(result: ConfusionMatrix, color: str) -> Chart:
    labels = list(result.per_class["label"])
    builder = _plot_matrix(result, labels, color, has_counts=False)
    return builder.build_chart("Every class", _FULL_MATRIX_ROW_HEIGHT * len(labels))
