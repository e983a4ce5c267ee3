"""View of the model's predictions for new rows."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.scoring import ScoredRows
from diagnostics.analyses.threshold import flags_one_class
from diagnostics.formatting import format_count, format_names, format_percent
from diagnostics.views.data import build_frame_preview
from diagnostics.views.residuals import describe_rate_unit
from diagnostics.views.routing import describe_routing_condition
from diagnostics.views.threshold import describe_flag_condition
from diagnostics.views.view import View, build_display_table, filter_messages

_MAX_CHANGE_WARNINGS = 5
# Each kind's table heading and description.
_UNFAMILIAR_VALUE_KINDS = {
    "unseen": ("Unseen categories", "a category that the model has never seen (read as missing)"),
    "outside": ("Outside the training range", "a value outside the training range, where the model is untested"),
    "unreadable": ("Unreadable", "something other than the column's numbers or dates (read as missing)"),
}


def _format_scoring_headline(result: ScoredRows, context: AnalysisContext) -> str:
    """Return a sentence with the number of rows scored, and the number routed or flagged, or the interval's level."""
    opening, threshold = f"Scored {format_count(len(result.table), 'row')}", result.threshold
    if result.routing and result.routed is not None:
        routed_text = f"{result.routed:,} ({format_percent(result.routed / len(result.table))})"
        return f"{opening}. Act on the {routed_text} whose {describe_routing_condition(result.routing)}."
    if threshold and not flags_one_class(context, threshold.rule):
        return f"{opening}, each with its most probable class."
    if threshold and threshold.cut and result.flagged is not None:
        condition = describe_flag_condition(threshold, threshold.cut)
        flagged_percent = format_percent(result.flagged / len(result.table))
        return f"{opening}, and flagged the {result.flagged:,} ({flagged_percent}) whose {condition}."
    if result.has_refit_mismatch:
        return f"{opening}."
    return f"{opening}, each with a {format_percent(result.interval_level)} interval."


def _format_scoring_caution(result: ScoredRows) -> str:
    """Return a caution about a refit mismatch or harmful changes in the new rows, or an empty string."""
    if result.has_refit_mismatch:
        consequence = "the flags keep none of the threshold's rates" if result.threshold else "they have no interval"
        return f"Do not use them yet: refits do not reproduce your fitted model (refit-mismatch), so {consequence}."
    if data_issues := [change for change in result.changes.harmful if change.is_data_issue]:
        return f"Do not use them yet: {data_issues[0]}."
    return "They differ from the audited rows in ways that matter." if result.changes.harmful else ""


def build_scored_rows_view(result: ScoredRows, context: AnalysisContext) -> View:
    """Build the view of scored rows, with warnings about harmful shifts and values not seen in training."""
    counts = result.unfamiliar
    change_warnings = [
        f"{change}, and that matters to the model." for change in result.changes.harmful[:_MAX_CHANGE_WARNINGS]
    ]
    value_warnings = [
        f"Values with {description}: {counts[kind].sum():,}, in {format_names(counts.loc[counts[kind] > 0, 'column'])}."
        for kind, (_, description) in _UNFAMILIAR_VALUE_KINDS.items()
        if counts[kind].any()
    ]
    tables = []
    if value_warnings:
        kind_headings = {kind: heading for kind, (heading, _) in _UNFAMILIAR_VALUE_KINDS.items()}
        headings = {"column": "Column", **kind_headings, "missing": "Missing"}
        affected_columns = counts[counts[list(_UNFAMILIAR_VALUE_KINDS)].any(axis=1)]
        tables.append(build_display_table("Unfamiliar values", affected_columns, headings))
    rate_unit = describe_rate_unit(context.settings)
    rate_note = rate_unit and f"The rate is {rate_unit}. The prediction and its interval are for the row's exposure."
    return View(
        title="New rows",
        headline=f"{_format_scoring_headline(result, context)} {_format_scoring_caution(result)}".strip(),
        tables=(*tables, build_frame_preview("The first scored rows", result.table)),
        warnings=(*change_warnings, *value_warnings),
        notes=filter_messages(*result.notes, rate_note),
    )
