"""View of the data segments in which the model's error is significantly higher."""

import pandas as pd

from diagnostics.analyses.conditions import format_conditions
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.segments import WeakSegments
from diagnostics.formatting import capitalize_first, format_number, format_percent
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS
from diagnostics.views.view import CI_HEADINGS, Chart, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures


def build_segments_view(result: WeakSegments, context: AnalysisContext) -> View:
    """Build the view that compares each weak segment's error with the error on the other rows."""
    model, is_classification = context.audited_model_name, context.task.is_classification
    format_error = format_percent if is_classification else format_number
    method_notes = (
        "Slices of one or two conditions are searched for on half of the held-out rows. One is reported only if, on "
        "the other half, its error is at least a quarter above the rest and beyond chance. The errors are that half's.",
    )
    notes = filter_messages(describe_weighted_figures(context.settings, "The errors"))
    error_label = f"weighted {result.error_label}" if notes else result.error_label
    if not result.segments:
        headline = (
            f"No slice of the data has a clearly worse {error_label} "
            f"than the overall {format_error(result.overall_error)}."
        )
        return View("Weak segments", headline, notes=notes, method_notes=method_notes)
    table = pd.DataFrame(
        {
            "label": format_conditions(segment.conditions),
            "rows": segment.row_count,
            "value": segment.error.mean,
            "low": segment.error.low,
            "high": segment.error.high,
            "elsewhere": segment.complement_error,
        }
        for segment in result.segments
    )

    def build_charts() -> list[list[Chart]]:
        number_format = "%" if is_classification else None
        builder, height = charts.plot_by_label(
            table.assign(colour=MODEL_COLORS[model]),
            capitalize_first(result.error_label),
            use_bars=True,
            number_format=number_format,
            max_lines=5,
        )
        builder.add_reference_line("x", result.overall_error, "all rows")
        return [[builder.build_chart("Held-out error", height + 20)]]

    top_segment = table.iloc[0]
    percent_columns = ("value", "low", "high", "elsewhere") if is_classification else ()
    headings = {"label": "Segment", "rows": "Rows", "value": "Error", **CI_HEADINGS, "elsewhere": "Elsewhere"}
    return View(
        title="Weak segments",
        headline=(
            f"Where {top_segment['label']} ({top_segment['rows']:,} rows), the {error_label} "
            f"is {format_error(top_segment['value'])}, against {format_error(top_segment['elsewhere'])} elsewhere. "
            "Trust the model less there."
        ),
        chart_builder=build_charts,
        tables=(build_display_table("Weak segments", table, headings, percent_columns=percent_columns),),
        notes=notes,
        method_notes=method_notes,
    )
