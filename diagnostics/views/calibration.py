"""Views of the reliability diagram and of the classification rates for each level of a column."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.calibration import LevelRates, ReliabilityCurve, analyze_overall_reliability
from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.unequal_errors import describe_rate_gap
from diagnostics.formatting import quote_name
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, build_number_axis
from diagnostics.views.threshold import RATE_LABELS, describe_deployment_prevalence
from diagnostics.views.view import CI_HEADINGS, Chart, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures


def _format_reliability_headline(result: ReliabilityCurve, overall: ReliabilityCurve) -> str:
    """Return how far the probabilities can be quoted. `overall` is the curve that the calibration check judges."""
    subject = "The probabilities" if result.label else "The probabilities of each row's most probable class"
    error_text = f"{100 * result.calibration_error:.1f} points on average"
    if result.calibration_error > result.critical_error:
        opening = f"{subject} miss the observed rates by {error_text}, more than chance explains."
        advice = "Use them to rank rows, not as risks" if result.is_miscalibrated else "Quote them only as rough risks"
    else:
        opening = f"{subject} are within {error_text} of the observed rates, as close as chance allows."
        advice = "Quote them as risks"
    if overall.is_miscalibrated and not result.is_miscalibrated:
        scope = "on the table as it was sampled" if overall.label else "over all classes"
        advice = f"But {scope} the model is off by {100 * overall.calibration_error:.1f} points: see Findings"
    return f"{opening} {advice}."


def build_reliability_view(result: ReliabilityCurve, context: AnalysisContext) -> View:
    """Build the view that compares predicted probabilities with observed rates."""
    headline = _format_reliability_headline(result, context.get_result(analyze_overall_reliability))
    x_title = f"Probability of {quote_name(result.label)}" if result.label else "Top probability"
    axis_max = float(min(1, result.bins[["predicted", "high"]].to_numpy().max() + 0.02))

    def build_charts() -> list[list[Chart]]:
        points = result.bins.rename(columns={"predicted": "x", "mean": "y"}).assign(series="Observed")
        x = build_number_axis(alt.X, "x", x_title, "%", domain=[0, axis_max])
        y = build_number_axis(alt.Y, "y", "Observed rate", "%", domain=[0, axis_max])
        builder = charts.plot_lines(points, {"Observed": MODEL_COLORS[context.audited_model_name]}, x, y)
        return [[builder.add_diagonal(0, axis_max).build_chart("Reliability diagram")]]

    headings = {"predicted": "Predicted", "mean": "Observed", **CI_HEADINGS, "rows": "Rows"}
    return View(
        title="Reliability" if result.label else "Reliability of the top class",
        headline=headline,
        chart_builder=build_charts,
        tables=(
            build_display_table(
                "Reliability", result.bins, headings, percent_columns=("predicted", "mean", "low", "high")
            ),
        ),
        notes=filter_messages(
            describe_weighted_figures(context.settings, "The predicted and observed rates"),
            result.positive_fraction is not None and describe_deployment_prevalence(result.positive_fraction),
        ),
        method_notes=(
            "Held-out rows are grouped by tenths of probability, and a crowded tenth is cut finer. On the dashed line, "
            "a probability can be quoted as a rate. The band is each group's 95% interval.",
        ),
    )


def _format_rate_gap_headline(result: LevelRates) -> str:
    """Return a headline that names the largest significant rate gap between two levels of a column.

    A level with more positives is correctly flagged more often, so a gap in the flagged rate is followed by the largest
    gap in an error rate.
    """
    gaps, prefix = result.significant_gaps, f"By {quote_name(result.column)}"
    if not gaps:
        return f"{prefix}, no two levels are shown to differ on any rate. Small levels can hide a gap."
    largest_gap_text = f"{prefix}, {describe_rate_gap(gaps[0])}: the largest gap that chance does not explain."
    if gaps[0].rate != "flagged":
        return f"{largest_gap_text} Decide whether that is acceptable."
    error_gap = next((gap for gap in gaps if gap.rate != "flagged"), None)
    return (
        f"{largest_gap_text} Also, {describe_rate_gap(error_gap) if error_gap else 'no error rate is shown to differ'}."
    )


def build_level_rates_view(result: LevelRates, context: AnalysisContext) -> View:
    """Build the view of recall, false-positive rate, precision and flagged rate for each level of a column."""
    table = result.table

    def build_rate_chart(rate_name: str) -> Chart:
        rows = table[table["rate"] == rate_name]
        points = pd.DataFrame({"label": rows["level"], "value": rows["mean"], "low": rows["low"], "high": rows["high"]})
        builder, height = charts.plot_by_label(
            points.assign(colour=MODEL_COLORS[context.audited_model_name]),
            RATE_LABELS[rate_name],
            number_format="%",
            show_labels=rate_name == "recall",
        )
        return builder.build_chart(RATE_LABELS[rate_name], height, 1.8 if rate_name == "recall" else 1)

    headings = {"level": "Level", "rows": "Rows", "rate": "Rate", "mean": "Value", **CI_HEADINGS}
    labeled_table = table.assign(rate=table["rate"].map(RATE_LABELS))
    return View(
        title="Rates by level",
        headline=_format_rate_gap_headline(result),
        chart_builder=lambda: [list(map(build_rate_chart, ("recall", "fpr", "precision", "flagged")))],
        tables=(
            build_display_table("Rates by level", labeled_table, headings, percent_columns=("mean", "low", "high")),
        ),
        notes=filter_messages(describe_weighted_figures(context.settings, "The rates")),
        method_notes=("The chosen threshold, applied to the held-out rows of each level, with 95% intervals.",),
    )
