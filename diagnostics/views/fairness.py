"""View of the error rates across the levels of each protected column."""

import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.fairness import FairnessReport, ProtectedColumnReport
from diagnostics.checks.unequal_errors import describe_rate_gap
from diagnostics.formatting import format_list, quote_name
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS
from diagnostics.views.view import CI_HEADINGS, Chart, DisplayTable, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures

_CLASSIFICATION_MEASURE_TITLES = {
    "flagged": "Flagged",
    "recall": "Recall",
    "fpr": "False-positive rate",
    "overstated": "Probability less rate",
}
_REGRESSION_MEASURE_TITLES = {"overstated": "Prediction less actual", "mae": "Mean absolute error"}


def build_fairness_view(result: FairnessReport, context: AnalysisContext) -> View:
    """Build the view with a row of charts, a table and a note on proxy features for each protected column."""
    is_classification = result.label is not None
    measure_titles = _CLASSIFICATION_MEASURE_TITLES if is_classification else _REGRESSION_MEASURE_TITLES
    threshold_clause = " at the chosen threshold" if is_classification else ""
    return View(
        title="Protected columns",
        headline=_format_fairness_headline(result, is_classification),
        chart_builder=lambda: [
            _build_measure_charts(report, measure_titles, is_classification, MODEL_COLORS[context.audited_model_name])
            for report in result.columns
        ],
        tables=tuple(_build_measure_table(report, measure_titles, is_classification) for report in result.columns),
        notes=filter_messages(
            describe_weighted_figures(context.settings, "The measures", "Counts of rows and Cramér's V are not."),
            *map(_describe_proxy_features, result.columns),
        ),
        method_notes=(
            f"Each level's held-out rows are measured{threshold_clause}, with 95% intervals. "
            "A gap is named when it is beyond chance, allowing for the number of comparisons, "
            "and at least 5 points or a quarter. Small levels can hide a gap.",
            "Where levels differ in their true rates, no model can be equal on every measure at once. These are "
            "measurements, and no legal judgement.",
        ),
    )


def _format_fairness_headline(result: FairnessReport, is_classification: bool) -> str:
    """Return a headline that names the first gap between the levels of a protected column, preferring error gaps."""
    error_gaps = [(report.column, gap) for report in result.columns for gap in report.error_gaps]
    if gaps := error_gaps or [(report.column, gap) for report in result.columns for gap in report.gaps]:
        column, gap = gaps[0]
        ending = "Decide whether that is acceptable." if error_gaps else "No error rate is shown to differ."
        return f"By {quote_name(column)}, {describe_rate_gap(gap, is_classification)}. {ending}"
    columns = format_list((quote_name(report.column) for report in result.columns), conjunction="or")
    return f"No material gap is shown between the levels of {columns}. Small levels can hide one."


def _describe_proxy_features(report: ProtectedColumnReport) -> str:
    """Return a sentence that lists the features associated with a protected column, with their Cramér's V."""
    if not report.stand_ins:
        return f"No single feature is found to stand in for {quote_name(report.column)}."
    proxies = format_list(f"{quote_name(name)} ({cramers_v:.2f})" for name, cramers_v in report.stand_ins.items())
    return f"Features that stand in for {quote_name(report.column)}, by Cramér's V: {proxies}."


def _build_measure_charts(
    report: ProtectedColumnReport, measure_titles: dict[str, str], is_classification: bool, color: str
) -> list[Chart]:
    """Chart each measure by level of a protected column. Only the first chart shows the level labels."""
    measure_charts: list[Chart] = []
    number_format = "%" if is_classification else None
    for measure, title in measure_titles.items():
        rows = report.table[report.table["rate"] == measure]
        if rows.empty:
            continue
        points = pd.DataFrame(
            {"label": rows["level"], "value": rows["mean"], "low": rows["low"], "high": rows["high"], "colour": color}
        )
        is_first = not measure_charts
        builder, height = charts.plot_by_label(points, title, number_format=number_format, show_labels=is_first)
        chart_title = f"By {charts.truncate_label(report.column, 24)}: {title.lower()}" if is_first else title
        measure_charts.append(builder.build_chart(chart_title, height, relative_width=1.6 if is_first else 1))
    return measure_charts


def _build_measure_table(
    report: ProtectedColumnReport, measure_titles: dict[str, str], is_classification: bool
) -> DisplayTable:
    """Build the table of each measure and its interval by level of a protected column."""
    headings = {"level": "Level", "rows": "Rows", "rate": "Measure", "mean": "Value", **CI_HEADINGS}
    table = report.table.assign(rate=report.table["rate"].map(measure_titles))
    percent_columns = ("mean", "low", "high") if is_classification else ()
    return build_display_table(f"By {report.column}", table, headings, percent_columns=percent_columns)
