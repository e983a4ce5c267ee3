"""Views of the changes between a reference audit and either new rows or a later audit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.changes.audits import IMPORTANCE_DIRECTION_LABELS, AuditChanges, ScoreChange
from diagnostics.analyses.changes.columns import ColumnChanges
from diagnostics.analyses.changes.outcomes import OutcomeChanges
from diagnostics.analyses.changes.rows import RowChanges
from diagnostics.analyses.changes.shifts import ShiftKind
from diagnostics.analyses.changes.target import TargetChange
from diagnostics.analyses.threshold import OperatingPoint
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.checks import changes, registry
from diagnostics.checks.changes import ChangeReport
from diagnostics.formatting import capitalize_first, format_number, format_percent, format_short_names, quote_name
from diagnostics.metrics import DEVIANCE_EXPLAINED, METRICS
from diagnostics.views import charts
from diagnostics.views.charts import ALERT_COLOR, MODEL_COLORS, NEUTRAL_COLOR
from diagnostics.views.findings import FindingCard
from diagnostics.views.holdout_evaluation import format_estimate
from diagnostics.views.models import format_metric_title
from diagnostics.views.threshold import RATE_LABELS, describe_threshold_rule, format_threshold
from diagnostics.views.view import (
    CI_HEADINGS,
    Chart,
    DisplayTable,
    KeyMetric,
    View,
    build_display_table,
    filter_messages,
    format_interval,
    format_percent_estimate,
)

_SERIES_COLORS = {"Reference": NEUTRAL_COLOR, "Current": MODEL_COLORS["extra-trees"]}
_SECONDARY_METRICS = ("roc_auc", "brier", "r2", "mae")
_DEVIANCE_NOTE = "The score is judged by D², because a deviance also rises and falls with the outcomes' mean."
_MAX_RANKED_COLUMNS = 8
_MAX_DISTRIBUTION_CHARTS = 6
_MIN_CHARTED_PERIOD_COUNT = 3  # a judgement: fewer periods show no trend
_METHOD_NOTES = (
    "A column has changed when its ranges or labels differ beyond chance, allowing for the number of columns. "
    "PSI (population stability index) measures how far a column's values have shifted: above 0.25 is a lot. It "
    "says nothing of harm: a large shift in a column that the model ignores is only a note.",
    "A change's effect is measured by making it to held-out rows of the audit, and asking the model again. Its cost in "
    "score holds if the change is an error in the data, and the rows are really as before.",
    "A column is called rescaled, renamed or swapped only if undoing that raises the score on the new rows, "
    "or restores both the column and the predictions.",
    "Changed inputs show without outcomes. A changed base rate, or a changed relation to the target, "
    "shows only with them.",
)


_PERIOD_SAMPLE_LABELS = {"then": "reference", "now": "current"}
_SHIFT_KIND_LABELS = {
    ShiftKind.MISSING_COLUMN: "missing column",
    ShiftKind.MISSING_VALUES: "missing values",
    ShiftKind.IMPUTED_VALUES: "filled",
    ShiftKind.CONSTANT_COLUMN: "constant",
    ShiftKind.RESCALED: "rescaled",
    ShiftKind.OUT_OF_RANGE: "out of range",
    ShiftKind.NEW_LABELS: "new labels",
    ShiftKind.SWAPPED_LABELS: "swapped",
    ShiftKind.SUBPOPULATION: "narrowed",
    ShiftKind.SHIFTED: "shifted",
    ShiftKind.UNCHANGED: "unchanged",
}


def build_change_cards(result: ChangeReport) -> list[FindingCard]:
    """Return a card for each finding of a change report."""
    titles = registry.CHECK_TITLES | changes.CHANGE_TITLES
    return [FindingCard(finding, finding.severity, titles[finding.code], None) for finding in result.findings]


def build_changes_view(result: ChangeReport) -> View:
    """Build the view of a change report, which compares an audit with either new rows or another audit."""
    if result.rows:
        return _build_new_rows_view(result, result.rows)
    assert result.audits
    return _build_audit_comparison_view(result, result.audits)


def _format_prediction_title(row_changes: RowChanges) -> str:
    """Return the chart title that names the model's output: predictions, scores or a class probability."""
    if row_changes.label is None:
        return "Predictions"
    return "Scores" if row_changes.is_ranking_only else f"Probability of {quote_name(row_changes.label)}"


def _build_new_rows_view(result: ChangeReport, row_changes: RowChanges) -> View:
    """Build the view that compares new rows with the audited rows."""
    outcomes = row_changes.outcomes

    def build_charts() -> list[list[Chart]]:
        summary_row = _build_effect_charts(row_changes)
        if drift := row_changes.prediction_drift:
            summary_row.append(_build_paired_bar_chart(_format_prediction_title(row_changes), drift.shares))
        period_row = []
        if outcomes and len(outcomes.period_scores) >= _MIN_CHARTED_PERIOD_COUNT:
            period_row.append(_build_period_score_chart(outcomes, result.metric))
        return [row for row in (summary_row, period_row, *_build_distribution_charts(row_changes.columns)) if row]

    measures = pd.DataFrame(_build_measure_rows(row_changes), columns=["Measure", "Reference", "Current"])
    tables = [DisplayTable("Reference and current", measures), _build_column_change_table(row_changes.columns)]
    if outcomes and len(outcomes.period_scores):
        headings = {
            "when": "Rows of",
            "period": "Period",
            "rows": "Rows",
            "mean": format_metric_title(result.metric),
            **CI_HEADINGS,
        }
        periods = outcomes.period_scores.assign(when=outcomes.period_scores["when"].map(_PERIOD_SAMPLE_LABELS))
        tables.append(build_display_table("By period", periods, headings))
    return View(
        title="Changes",
        headline=result.message,
        chart_builder=build_charts,
        key_metrics=tuple(_generate_key_metrics(row_changes)),
        tables=tuple(table for table in tables if len(table.frame)),
        notes=(
            f"The reference is the {row_changes.reference_row_count:,} audited rows of "
            f"{quote_name(result.reference_name)}, without its test set. "
            f"The current rows are the {row_changes.row_count:,} of {quote_name(result.current_name)}.",
            *row_changes.notes,
            *filter_messages(bool(outcomes) and result.metric == DEVIANCE_EXPLAINED and _DEVIANCE_NOTE),
            *_list_period_averaging_notes(outcomes.averaged_period_count if outcomes else 0),
            *_list_surrogate_notes(row_changes.columns),
        ),
        method_notes=_METHOD_NOTES,
    )


def _list_period_averaging_notes(period_count: int) -> tuple[str, ...]:
    """Return a note that the score is a mean over `period_count` periods, or nothing if there is at most one."""
    return filter_messages(
        period_count > 1
        and f"To match the audit's folds in length, the current score is the mean of {period_count} periods."
    )


def _list_surrogate_notes(column_changes: ColumnChanges | None) -> tuple[str, ...]:
    """Return a note if the effects of the column changes were measured on a surrogate model."""
    return filter_messages(
        bool(column_changes and column_changes.is_measured_by_surrogate)
        and "Each change's effect is measured on a built-in model, as a surrogate for yours."
    )


def _format_target_mean_title(target: TargetChange) -> str:
    """Return the title of the target's mean: a class's prevalence, a rate, or the mean outcome."""
    return (target.rate_name or "Mean outcome") if target.label is None else f"Share of {quote_name(target.label)}"


def _generate_key_metrics(row_changes: RowChanges) -> Iterator[KeyMetric]:
    """Yield the new rows' score, target mean, flagged rate and count of harmful column changes, where available."""
    if outcomes := row_changes.outcomes:
        score = outcomes.evaluation.scores[0]
        metric_label = capitalize_first(METRICS[score.metric].label)
        yield KeyMetric(metric_label, format_number(score.test.mean), f"was {format_number(score.cv.mean)}")
        format_mean = format_number if row_changes.label is None else format_percent
        target_mean = outcomes.target_change.mean
        yield KeyMetric(
            _format_target_mean_title(outcomes.target_change),
            format_mean(target_mean.current.mean),
            f"was {format_mean(target_mean.reference.mean)}",
        )
    if routing_rates := _list_routing_rates(row_changes):
        for title, reference, current in routing_rates:
            yield KeyMetric(title, format_percent(current.mean), f"was {format_percent(reference.mean)}")
    elif row_changes.prediction_drift and (flagged := row_changes.prediction_drift.flagged):
        title = f"Flagged{_format_class_suffix(row_changes)}"
        yield KeyMetric(title, format_percent(flagged.current.mean), f"was {format_percent(flagged.reference.mean)}")
    if columns := row_changes.columns.columns:
        changed_count = sum(change.has_changed for change in columns)
        detail = f"{changed_count} of {len(columns)} columns changed"
        yield KeyMetric("Input changes that matter", str(len(row_changes.columns.harmful)), detail)


def _list_routing_rates(row_changes: RowChanges) -> list[tuple[str, Estimate, Estimate]]:
    """Return (title, reference, current) for the routing rule's coverage and accuracy, if it was evaluated."""
    routing = row_changes.outcomes.routing if row_changes.outcomes else None
    if not (routing and routing.cut and routing.test):
        return []
    return [
        ("Coverage", routing.cut.coverage, routing.test.coverage),
        ("Accuracy on covered rows", routing.cut.accuracy, routing.test.accuracy),
    ]


def _format_class_suffix(row_changes: RowChanges) -> str:
    """Return the class that a one-against-the-rest measure is about, in parentheses, or "" with two classes."""
    return f" ({format_short_names([str(row_changes.label)])})" if row_changes.is_multiclass else ""


def _format_prediction_bias(row_changes: RowChanges, bias: Estimate) -> str:
    """Format mean prediction minus mean outcome with its interval, in percentage points for a classifier."""
    if row_changes.label is None:
        return format_estimate(bias)
    interval = "" if np.isnan(bias.low) else f" ({100 * bias.low:+z.1f} to {100 * bias.high:+z.1f})"
    return f"{100 * bias.mean:+z.1f} points{interval}"


def _build_rate_rows(
    reference: OperatingPoint, current: OperatingPoint, rate_names: list[str]
) -> list[tuple[str, str, str]]:
    """Return a (label, reference rate, current rate) table row for each of `rate_names`."""
    rows = []
    for name in rate_names:
        reference_rate = format_percent_estimate(getattr(reference, name))
        current_rate = format_percent_estimate(getattr(current, name))
        rows.append((RATE_LABELS[name], reference_rate, current_rate))
    return rows


def _build_measure_rows(row_changes: RowChanges) -> list[tuple[str, str, str]]:
    """Return (measure, reference, current) table rows for the outcomes and the predictions, with 95% intervals."""
    rows = _build_outcome_rows(row_changes, row_changes.outcomes) if row_changes.outcomes else []
    if drift := row_changes.prediction_drift:
        if flagged := drift.flagged:
            reference_rate = format_percent_estimate(flagged.reference)
            current_rate = format_percent_estimate(flagged.current)
            rows.append((f"Flagged{_format_class_suffix(row_changes)}", reference_rate, current_rate))
        rows.append(("Mean prediction", format_estimate(drift.mean.reference), format_estimate(drift.mean.current)))
        rows.append(("PSI of the predictions", "", f"{drift.psi:.3f}"))
    return rows


def _build_outcome_rows(row_changes: RowChanges, outcomes: OutcomeChanges) -> list[tuple[str, str, str]]:
    """Return (measure, reference, current) table rows for the measures that need the new rows' target values."""
    scores = outcomes.evaluation.scores
    # Under a deviance, D² is first and the deviance itself is second.
    shown_scores = scores[:2] if scores[0].metric == DEVIANCE_EXPLAINED else scores[:1]
    rows = [
        (capitalize_first(METRICS[score.metric].label), format_estimate(score.cv), format_estimate(score.test))
        for score in scores
        if score in shown_scores or score.metric in _SECONDARY_METRICS
    ]
    for title, reference, current in _list_routing_rates(row_changes):
        rows.append((title, format_percent_estimate(reference), format_percent_estimate(current)))
    format_mean = format_estimate if row_changes.label is None else format_percent_estimate
    title, target_mean = _format_target_mean_title(outcomes.target_change), outcomes.target_change.mean
    rows.append((title, format_mean(target_mean.reference), format_mean(target_mean.current)))
    if bias := outcomes.prediction_bias:
        reference_bias = _format_prediction_bias(row_changes, bias.reference)
        current_bias = _format_prediction_bias(row_changes, bias.current)
        rows.append(("Calibration: mean prediction less mean outcome", reference_bias, current_bias))
    if (threshold := outcomes.threshold) and threshold.cut and threshold.test:
        rate_rows = _build_rate_rows(threshold.cut, threshold.test, ["recall", "precision", "fpr"])
        rows += [(title + _format_class_suffix(row_changes), old, new) for title, old, new in rate_rows]
    if (residuals := outcomes.residuals) and residuals.test_coverage:
        coverage = format_percent_estimate(residuals.test_coverage)
        rows.append(("Inside the prediction interval", format_percent(residuals.level), coverage))
    return rows


def _build_column_change_table(column_changes: ColumnChanges) -> DisplayTable:
    """Build a table of each column's kind of shift, PSI and effect on the predictions."""
    effect_heading = "Share of the effect %"
    table = pd.DataFrame(
        {
            "Column": change.name,
            "Change": _SHIFT_KIND_LABELS[change.kind],
            "Matters": change.is_harmful,
            "PSI": change.psi,
            "Moves predictions by": change.effect.mean_prediction_change if change.effect else np.nan,
            effect_heading: 100 * column_changes.compute_effect_fraction(change) if change.effect else np.nan,
        }
        for change in column_changes.columns
    )
    return DisplayTable("Every column", table, percent_headings=(effect_heading,))


def _build_effect_charts(row_changes: RowChanges) -> list[Chart]:
    """Return a list of one bar chart of how far each column's shift moves the predictions, or [] if none does."""
    column_changes = row_changes.columns
    is_in_points = row_changes.label is not None and (
        column_changes.is_measured_by_surrogate or not row_changes.is_ranking_only
    )
    bars = pd.DataFrame(
        {
            "label": f"{change.name}: {_SHIFT_KIND_LABELS[change.kind]}",
            "value": change.effect.mean_prediction_change * (100 if is_in_points else 1),
            "colour": ALERT_COLOR if change.is_harmful else NEUTRAL_COLOR,
        }
        for change in column_changes.columns[:_MAX_RANKED_COLUMNS]
        if change.effect
    )
    if bars.empty:
        return []
    axis_title = "Mean move of a probability, in points" if is_in_points else "Mean move of a prediction"
    builder, height = charts.plot_by_label(bars, axis_title, use_bars=True)
    return [builder.build_chart("What each change does; red ones bias or harm the model", max(height, 70))]


def _build_paired_bar_chart(
    title: str, frame: pd.DataFrame, axis_title: str = "Share of rows", number_format: str | None = "%"
) -> Chart:
    """Build a chart with a reference bar and a current bar for each row of `frame`.

    `frame` has the columns `cell` (the label), `then` (the reference value) and `now` (the current value).
    """
    labeled = frame.assign(name=frame["cell"], label=charts.wrap_labels(frame["cell"], 1))
    bars = labeled.rename(columns={"then": "Reference", "now": "Current"}).melt(
        ["name", "label"], list(_SERIES_COLORS), "series", "value"
    )
    builder = charts.ChartBuilder()
    bar_layer = builder.create_layer(bars).mark_bar()
    bar_layer = bar_layer.encode(
        y=charts.build_label_axis(labeled["label"]),
        yOffset=alt.YOffset("series:N", sort=list(_SERIES_COLORS)),
        x=charts.build_number_axis(alt.X, "value", axis_title, number_format, zero=True),
        color=charts.build_series_color_encoding(_SERIES_COLORS),
        tooltip=charts.build_tooltips(name="Cell", series="When", value="Value"),
    )
    return builder.add_layers(bar_layer).build_chart(title, max(70, 19 * len(frame)))


def _build_distribution_charts(column_changes: ColumnChanges | None) -> list[list[Chart]]:
    """Chart the reference and current distributions of the first few changed columns, in rows of two charts."""
    if not column_changes:
        return []
    changed_columns = [change for change in column_changes.columns if change.has_changed]
    column_charts = [
        _build_paired_bar_chart(
            f"{charts.truncate_label(change.name, 40)}: {_SHIFT_KIND_LABELS[change.kind]}", change.bin_fractions
        )
        for change in changed_columns[:_MAX_DISTRIBUTION_CHARTS]
    ]
    return [column_charts[start : start + 2] for start in range(0, len(column_charts), 2)]


def _build_period_score_chart(outcomes: OutcomeChanges, metric: str) -> Chart:
    """Chart the score and its interval for each time period of the reference and the current rows."""
    periods = outcomes.period_scores.dropna(subset="mean")
    series_names = periods["when"].map(_PERIOD_SAMPLE_LABELS).str.capitalize()
    points = periods.assign(
        label=series_names + ": " + periods["period"], value=periods["mean"], colour=series_names.map(_SERIES_COLORS)
    )
    builder, height = charts.plot_by_label(
        points[["label", "value", "low", "high", "colour"]], format_metric_title(metric)
    )
    return builder.build_chart("By period", height)


def _build_audit_comparison_view(result: ChangeReport, audit_changes: AuditChanges) -> View:
    """Build the view that compares two audits' settings, scores, thresholds, importances and columns."""
    score, importances = audit_changes.score, audit_changes.importance_changes

    def build_charts() -> list[list[Chart]]:
        summary_row = [_build_score_change_chart(score)] if score else []
        if len(importances):
            top_features = importances[:_MAX_RANKED_COLUMNS].rename(columns={"feature": "cell"})
            summary_row.append(
                _build_paired_bar_chart("Important columns", top_features, "Permutation importance", None)
            )
        return [row for row in (summary_row, *_build_distribution_charts(audit_changes.columns)) if row]

    thresholds = pd.DataFrame(_build_threshold_rows(audit_changes), columns=["Measure", "Reference", "Current"])
    tables = [
        build_display_table(
            "What differs", audit_changes.differences, {"what": "In", "then": "Reference", "now": "Current"}
        ),
        DisplayTable("The threshold", thresholds),
        build_display_table(
            "Important columns",
            importances.assign(moved=importances["moved"].map(IMPORTANCE_DIRECTION_LABELS)),
            {"feature": "Column", "then": "Reference", "now": "Current", "moved": "Beyond chance"},
        ),
    ]
    if audit_changes.columns:
        tables.append(_build_column_change_table(audit_changes.columns))
    return View(
        title="Changes",
        headline=result.message,
        chart_builder=build_charts,
        key_metrics=_build_score_change_metrics(score) if score else (),
        tables=tuple(table for table in tables if len(table.frame)),
        notes=(
            f"The reference is the audit of {quote_name(result.reference_name)}, "
            f"and the current audit is that of {quote_name(result.current_name)}.",
            *filter_messages(audit_changes.differences.empty and "Their data and settings are the same."),
            *_list_surrogate_notes(audit_changes.columns),
        ),
        method_notes=(
            "Each audit has its own model. Scores are compared fold by fold where the rows and folds are the same, "
            "and otherwise allowing for the luck of each one's rows. A column's effect is that on the earlier model.",
            _METHOD_NOTES[0],
        ),
    )


def _build_score_change_chart(score: ScoreChange) -> Chart:
    """Chart the current minus the reference score, with its interval and the equivalence margin."""
    difference = score.difference
    point = {
        "label": "Current minus reference",
        "value": difference.difference,
        "low": difference.low,
        "high": difference.high,
        "colour": _SERIES_COLORS["Current"],
    }
    builder, _ = charts.plot_by_label(pd.DataFrame([point]), format_metric_title(score.metric))
    builder.add_band(-difference.margin, difference.margin, "Too small to matter").add_reference_line("x", 0)
    return builder.build_chart("The change in score, with its 95% interval", 90)


def _build_score_change_metrics(score: ScoreChange) -> tuple[KeyMetric, KeyMetric]:
    """Return key metrics for the current score and for its difference from the reference score."""
    metric_label = capitalize_first(METRICS[score.metric].label)
    interval = format_interval(score.difference) + (", fold by fold" if score.is_paired else "")
    return (
        KeyMetric(metric_label, format_number(score.current.mean), f"was {format_number(score.reference.mean)}"),
        KeyMetric("Difference", format_number(score.difference.difference, signed=True), interval),
    )


def _build_threshold_rows(audit_changes: AuditChanges) -> list[tuple[str, str, str]]:
    """Return (measure, reference, current) table rows for two audits' threshold rules, thresholds and rates."""
    if not audit_changes.thresholds:
        return []
    reference, current = audit_changes.thresholds
    rule_rows = [("Rule", describe_threshold_rule(reference.rule), describe_threshold_rule(current.rule))]
    if not (reference.cut and current.cut):
        return rule_rows
    return [
        *rule_rows,
        ("Threshold", format_threshold(reference, reference.cut), format_threshold(current, current.cut)),
        *_build_rate_rows(reference.cut, current.cut, list(RATE_LABELS)),
    ]
