"""View of the cumulative gains chart and the lift table."""

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.gains import Gains
from diagnostics.formatting import format_number, format_percent, quote_name
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, build_number_axis
from diagnostics.views.threshold import describe_deployment_prevalence
from diagnostics.views.view import Chart, KeyMetric, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures

_DECILE_HEADINGS = {
    "decile": "Decile",
    "lowest": "Lowest probability",
    "rows": "Rows",
    "cases": "True cases",
    "rate": "Rate",
    "lift": "Lift",
    "captured": "Cases caught so far",
    "cumulative_lift": "Lift so far",
}


def build_gains_view(result: Gains, context: AnalysisContext) -> View:
    """Build the view of cumulative gains and lift by decile of the predicted probability."""
    deciles = result.deciles
    is_weighted = result.positive_fraction is not None or bool(context.settings.weight)

    def build_charts() -> list[list[Chart]]:
        curve = pd.DataFrame({"x": [0, *deciles["decile"] / 10], "y": [0, *deciles["captured"]], "series": "Model"})
        x = build_number_axis(alt.X, "x", "Share of rows, the likeliest first", "%", domain=[0, 1])
        y = build_number_axis(alt.Y, "y", "True cases caught", "%", domain=[0, 1])
        builder = charts.plot_lines(curve, {"Model": MODEL_COLORS[context.audited_model_name]}, x, y).add_diagonal(0, 1)
        return [[builder.build_chart("Gains; the dashed line is chance", 220)]]

    return View(
        title="Gains and lift",
        headline=(
            f"The likeliest tenth of rows holds {format_percent(deciles['captured'][0])} "
            f"of all {quote_name(result.label)} cases, "
            f"and the likeliest three tenths hold {format_percent(deciles['captured'][2])}."
        ),
        chart_builder=build_charts,
        key_metrics=(
            KeyMetric("Lift", f"{deciles['lift'][0]:.1f}×", "the top tenth's rate over the average"),
            KeyMetric("KS", format_number(result.ks), "the most that recall leads the false-positive rate"),
            KeyMetric("Gini", format_number(result.gini), "2 × ROC AUC − 1, over all held-out rows at once"),
        ),
        tables=(
            build_display_table(
                "By decile",
                deciles.round({"cases": 1 if is_weighted else 0}),
                _DECILE_HEADINGS | ({"lowest": "Down to the score"} if context.dataset.is_ranking_only else {}),
                percent_columns=("rate", "captured"),
            ),
        ),
        notes=filter_messages(
            describe_weighted_figures(
                context.settings,
                "All figures",
                "A decile is a tenth of the weight, and its rows and cases are scaled to the number of held-out rows.",
            ),
            result.positive_fraction is not None and describe_deployment_prevalence(result.positive_fraction),
        ),
        method_notes=(
            "Held-out rows are ranked, the likeliest first, and cut into tenths. Tied rows share their cases evenly.",
        ),
    )
