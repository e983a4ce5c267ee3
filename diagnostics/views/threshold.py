"""View of the selected decision threshold, its confidence bound and its rates on the test set."""

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.conditions import format_shortest_bound
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.threshold import BOUNDED_RATE_BY_RULE, BoundStatus, OperatingPoint, ThresholdSelection
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.config.settings import ThresholdRule
from diagnostics.formatting import format_count, format_exact_number, format_percent, format_short_names, quote_name
from diagnostics.metrics import Array
from diagnostics.views import charts
from diagnostics.views.charts import FOREGROUND_COLOR, MODEL_COLORS, NEUTRAL_COLOR, build_number_axis
from diagnostics.views.view import (
    Chart,
    DisplayTable,
    KeyMetric,
    View,
    filter_messages,
    format_percent_estimate,
    format_percent_interval,
)
from diagnostics.views.weight_notes import describe_weighted_figures

RATE_LABELS = {"recall": "Recall", "precision": "Precision", "fpr": "False-positive rate", "flagged": "Flagged"}
_CONSTRAINT_TEMPLATES = {
    "max_fpr": "a false-positive rate of at most {}",
    "min_recall": "recall of at least {}",
    "min_precision": "precision of at least {}",
}
_RATE_COLORS = {"Recall": "#0072B2", "Precision": "#E69F00", "Flagged": NEUTRAL_COLOR}
FAILED_BOUND_STATUSES = (BoundStatus.TOO_FEW_ROWS, BoundStatus.NOT_EXCHANGEABLE, BoundStatus.REFIT_MISMATCH)
PLAIN_PICK_NOTE = "This threshold was picked on these rows, so its figures are slightly optimistic and promise nothing."
CONFIDENT_PICK_NOTE = (
    "The plain pick just meets a cap or a floor on these rows, and misses it on new data about 1 time in 3. The "
    "confident pick leaves room for chance. Its 95% is measured in simulation, not proved, and assumes that new "
    "rows are like these."
)
_MAX_CURVE_POINTS = 200
_CAPTION = (
    "A row is flagged when its probability or score reaches the threshold. Recall is the share of true cases that are "
    "flagged; precision is the share of flagged rows that are true cases; the false-positive rate is the share of "
    "other rows that are flagged."
)
_METHOD_NOTES = (
    "Intervals are exact 95% intervals, with duplicates and groups counted once. "
    "With weights, they are approximate, and use the effective sample size.",
    CONFIDENT_PICK_NOTE,
)


def format_threshold(result: ThresholdSelection, operating_point: OperatingPoint) -> str:
    """Format a threshold as the shortest decimal that flags the same rows, so that typing it reproduces the counts."""
    value, scores = operating_point.value, result.curve["threshold"]
    if result.rule.kind == "model_threshold":
        return f"{value:g}"
    if result.ranking:
        return _format_score_threshold(value, scores, result.ranking.sign, is_manual=result.rule.kind == "manual")
    if value > 1:
        return "above 1"
    if result.rule.kind == "manual":
        return f"{value:g}"
    return format_probability_threshold(value, scores)


def format_probability_threshold(value: float, scores: pd.Series) -> str:
    """Format a threshold on probabilities as the shortest decimal that separates the same `scores`."""
    next_lower_score = scores[scores < value].max()
    for digits in range(3, 10):
        rounded = round(float(np.floor(value * 10**digits + 1e-9)) / 10**digits, digits)
        if rounded <= value and not rounded <= next_lower_score:
            return f"{rounded:.{digits}f}"
    return f"{value:.9f}"  # scores this close differ only by rounding


def _format_score_threshold(value: float, scores: pd.Series, sign: int, is_manual: bool) -> str:
    """Format a threshold on raw scores as the shortest decimal that separates the same `scores`.

    `sign` is 1 if high scores are flagged, and -1 if low scores are. A manual threshold is formatted exactly.
    """
    unflagged_scores = sign * scores[sign * scores < sign * value]
    if np.isinf(value):
        return "beyond every score"
    if is_manual or value % 1 == 0 or unflagged_scores.empty:
        return format_exact_number(value)
    shortest_bound = float(format_shortest_bound(-sign * value, -float(unflagged_scores.max())))
    return format_exact_number(-sign * shortest_bound + 0.0)  # adding 0.0 converts -0.0 to 0.0


def describe_flag_condition(result: ThresholdSelection, operating_point: OperatingPoint) -> str:
    """Return the condition for flagging a row, as a clause that can follow "rows whose"."""
    if not result.ranking:
        return f"probability of {quote_name(result.label)} is {format_threshold(result, operating_point)} or more"
    if result.ranking.is_labels:
        return f"predicted label is {quote_name(result.label) if operating_point.value > 0 else 'any class'}"
    direction = "more" if result.ranking.sign > 0 else "less"
    return f"{format_short_names([result.ranking.name])} is {format_threshold(result, operating_point)} or {direction}"


def describe_deployment_prevalence(positive_fraction: float) -> str:
    """Return a note that the figures are reweighted to the deployment prevalence `positive_fraction`."""
    return f"These are the figures in use, where {format_percent(positive_fraction)} of rows are true cases."


def describe_prediction_sources(predictions: Predictions) -> tuple[str, ...]:
    """Return sentences that count the rows predicted out of bag, predicted out of fold and not predicted."""
    out_of_fold_count = int((predictions.rows["source"] == "fold").sum())
    oob_count = int((predictions.rows["source"] == "oob").sum())
    return filter_messages(
        oob_count > 0 and f"{format_count(oob_count, 'row is', 'rows are')} scored out of bag.",
        out_of_fold_count > 0
        and f"{format_count(out_of_fold_count, 'row is', 'rows are')} scored out of fold, "
        f"because {predictions.oob_skip_reason}.",
        predictions.unscored_row_count > 0
        and f"{format_count(predictions.unscored_row_count, 'row')} that no fold holds out went unscored.",
    )


def _format_constraint(rule: ThresholdRule) -> str:
    """Return a noun phrase for the cap or floor of `rule`, or "" if it has none."""
    return _CONSTRAINT_TEMPLATES.get(rule.kind, "").format(format_percent(rule.value))


def format_threshold_headline(result: ThresholdSelection) -> str:
    """Return a headline with the threshold and its rates, or with the reason why no row is flagged."""
    point = result.cut
    constraint = _format_constraint(result.rule)
    if point is None:
        max_precision = format_percent(result.curve["precision"].max())
        return f"This cannot be met: no threshold gives {constraint}. The most is {max_precision}."
    if not point.tp + point.fp:
        reason = {
            "costs": "at these costs, every threshold loses more than it saves",
            "manual": "no row reaches this threshold",
            "model_threshold": "the model predicts this class for no row",
            "capacity": "no threshold catches a true case within this capacity",
        }.get(result.rule.kind, f"no threshold that catches a true case keeps {constraint}")
        return f"Flag nobody: {reason}.{_describe_top_score_tie(result)}"
    if not point.fn + point.tn:
        return (
            f"This rule flags every row, which is the same as using no model: {format_percent(point.precision.mean)} "
            "of flags are right. Choose another rule, such as a review capacity."
        )
    prevalence = result.rule.positive_share
    prevalence_text = (
        "" if prevalence is None else f" in use, where {format_percent(prevalence)} of rows are true cases"
    )
    return (
        f"Flag rows whose {describe_flag_condition(result, point)}. That catches "
        f"{format_percent(point.recall.mean)} of true cases and flags {format_percent(point.fpr.mean)} of the rest; "
        f"{format_percent(point.precision.mean)} of flags are right{prevalence_text}{_describe_lack_of_gain(point)}."
    )


def _describe_lack_of_gain(point: OperatingPoint) -> str:
    """Return a clause, with a leading comma, if the precision is not shown to beat flagging rows at random."""
    prevalence = (point.per_thousand["tp"] + point.per_thousand["fn"]) / 1000
    if not point.precision.low <= prevalence:
        return ""
    return f", which is no clear gain on the {format_percent(prevalence)} of flagging rows at random"


def _describe_top_score_tie(result: ThresholdSelection) -> str:
    """Return a sentence, with a leading space, if rows tied at the top score may be why a capped rule flags none."""
    strictest = result.curve.iloc[1]  # the first row of the curve flags nothing
    tied_weight, total_weight = strictest["tp"] + strictest["fp"], result.curve.iloc[-1][["tp", "fp"]].sum()
    tied_row_count = strictest.get("rows", tied_weight)
    if result.rule.kind not in ("capacity", "max_fpr") or tied_row_count < 2 or not strictest["tp"]:
        return ""
    return (
        f" The top score is shared by {format_percent(tied_weight / total_weight)} of rows, which are flagged "
        "together or not at all. In a forest, more trees or larger leaves would part them."
    )


def describe_holdout_rates(result: ThresholdSelection) -> str:
    """Describe the test set's rates and whether they meet the rule. Return an empty string if not evaluated."""
    test, rule = result.test, result.rule
    if test is None:
        return ""
    rates = f"recall is {format_percent(test.recall.mean)}, precision {format_percent(test.precision.mean)}"
    rows_text = f"{test.row_count:,} test rows{' with their weights' if test.is_weighted else ''}"
    text = f"On the {rows_text}, {rates} and the false-positive rate {format_percent(test.fpr.mean)}."
    rate = getattr(test, BOUNDED_RATE_BY_RULE[rule.kind]) if rule.kind in BOUNDED_RATE_BY_RULE else None
    if rate is None or np.isnan(rate.mean):
        return text
    return f"{text} {describe_bound_outcome(rate, rule.value, is_cap=rule.kind == 'max_fpr')}"


def describe_bound_outcome(rate: Estimate, bound: float, is_cap: bool) -> str:
    """Return a sentence on whether the test set's `rate` meets `bound`, which is a floor unless `is_cap`."""
    is_met = rate.mean <= bound if is_cap else rate.mean >= bound
    constraint = f"the {'cap' if is_cap else 'floor'} of {format_percent(bound)}"
    is_significant = not rate.low <= bound <= rate.high
    if is_met:
        caveat = "" if is_significant else ", though these rows are too few to confirm it"
        return f"That meets {constraint}{caveat}."
    significance = "by more than chance explains" if is_significant else "though that could be chance"
    return f"That misses {constraint}, {significance} (95% interval {format_percent_interval(rate)})."


def describe_threshold_rule(rule: ThresholdRule) -> str:
    """Return a noun phrase for the rule that selects the threshold."""
    if rule.kind in _CONSTRAINT_TEMPLATES:
        method = "with confidence if the rows allow" if rule.requires_confidence else "plain pick"
        return f"{_format_constraint(rule)}, {method}"
    return {
        "best_f1": "the best F1",
        "costs": f"the lowest cost, where a miss costs {rule.value:g} false alarms",
        "capacity": f"a review capacity of {format_percent(rule.value)} of rows",
        "manual": f"{rule.value:g}, set by hand",
        "model_threshold": "the model's own decision",
    }[rule.kind]


def describe_bound_status(status: BoundStatus, constraint: str) -> str | None:
    """Return a note on whether `constraint` is guaranteed on new rows, or None if no guarantee was requested."""
    return {
        BoundStatus.REFIT_MISMATCH: "These rates are those of refits that do not reproduce your fitted model. "
        "Nothing is guaranteed at this threshold on the fitted model's predictions.",
        BoundStatus.GUARANTEED: f"With 95% confidence, this threshold keeps {constraint} on new rows like these.",
        BoundStatus.TOO_FEW_ROWS: f"There are too few rows to promise {constraint}. "
        "This is the plain pick, which may well miss it on new rows.",
        BoundStatus.NOT_EXCHANGEABLE: "Under a group, time or block split, new rows may differ from these. "
        "This estimate promises nothing.",
    }.get(status)


def _describe_reliability(result: ThresholdSelection) -> str | None:
    """Return a note on how far the threshold's rates can be expected on new rows, or None if no note applies."""
    if note := describe_bound_status(result.promise, _format_constraint(result.rule)):
        return note
    if result.rule.kind == "best_f1" and result.cut:
        f1_text = f"the best F1 on these rows ({format_percent(result.cut.f1)}), which combines recall and precision"
        return f"This threshold has {f1_text}. Its figures are slightly optimistic."
    if result.cut and result.rule.kind not in ("manual", "model_threshold"):
        return PLAIN_PICK_NOTE
    return None


def build_threshold_view(result: ThresholdSelection, context: AnalysisContext) -> View:
    """Build the view of the selected threshold: its rates, confusion matrix, score distributions and curves."""
    point, color = result.cut, MODEL_COLORS[context.audited_model_name]
    candidates = {"Chosen": point, "Plain pick": result.plain, "Observed on the test set": result.test}
    points = {name: value for name, value in candidates.items() if value}

    def build_charts() -> list[list[Chart]]:
        curves = [
            _build_rate_curve_chart(result, "fpr", "recall", "ROC", color),
            _build_rate_curve_chart(result, "recall", "precision", "Precision and recall", color),
        ]
        return [
            [
                _build_threshold_selector_chart(result),
                *([_build_confusion_matrix_chart(point, result.label, color)] if point else []),
            ],
            [_build_score_histogram(result, color), *curves],
        ]

    def format_rate_detail(name: str, operating_point: OperatingPoint) -> str:
        test_text = f"; test set {format_percent(getattr(result.test, name).mean)}" if result.test else ""
        return format_percent_interval(getattr(operating_point, name)) + test_text

    key_metrics = [
        KeyMetric(title, format_percent(getattr(point, name).mean), format_rate_detail(name, point))
        for name, title in RATE_LABELS.items()
        if point
    ]
    bound_notes = filter_messages(_describe_reliability(result))
    is_bound_unreliable = result.promise in FAILED_BOUND_STATUSES
    return View(
        title="Threshold",
        headline=format_threshold_headline(result),
        chart_builder=build_charts,
        captions=(_CAPTION,),
        tables=(_build_rate_table(result, points), _build_count_table(points)) if points else (),
        key_metrics=tuple(key_metrics),
        holdout_summary=describe_holdout_rates(result),
        warnings=bound_notes if is_bound_unreliable else (),
        caveats=() if is_bound_unreliable else bound_notes,
        notes=(
            f"The rule is {describe_threshold_rule(result.rule)}.",
            *(() if is_bound_unreliable else bound_notes),
            *filter_messages(
                describe_weighted_figures(
                    context.settings,
                    "Rates, costs, capacity and counts per 1,000 or 10,000 rows",
                    "Other counts of rows are not.",
                ),
                point is not None and point.weight != 1 and _describe_prevalence_correction(result, point),
            ),
            *filter_messages(" ".join(describe_prediction_sources(context.get_result(compute_held_out_predictions)))),
        ),
        method_notes=_METHOD_NOTES,
    )


def _describe_prevalence_correction(result: ThresholdSelection, point: OperatingPoint) -> str:
    """Return a note on which figures are reweighted from the table's prevalence to the deployment prevalence."""
    return (
        f"Here {format_percent(point.table_positive_fraction)} of rows are true cases, "
        f"and in use {format_percent(result.rule.positive_share or 0)}. "
        "Precision, the share flagged, counts and costs are corrected for that; "
        "recall and the false-positive rate need no correction. On other pages, only ROC AUC is the same in use."
    )


def _build_rate_table(result: ThresholdSelection, points: dict[str, OperatingPoint]) -> DisplayTable:
    """Build a table with the threshold, the rates and their intervals for each named operating point."""
    rows = [
        {
            "Pick": name,
            "Threshold": format_threshold(result, result.cut if point is result.test and result.cut else point),
            **{label: format_percent_estimate(getattr(point, rate_name)) for rate_name, label in RATE_LABELS.items()},
        }
        for name, point in points.items()
    ]
    return DisplayTable("Promised beside observed" if result.test else "Rates", pd.DataFrame(rows))


def _build_count_table(points: dict[str, OperatingPoint]) -> DisplayTable:
    """Build a table of the confusion counts per 1,000 rows for each named operating point."""
    headings = {"tp": "Caught", "fn": "Missed", "fp": "False alarms", "tn": "True negatives"}
    rows = [
        {
            "Pick": name,
            "Rows": point.row_count,
            **{heading: round(point.per_thousand[key], 1) for key, heading in headings.items()},
        }
        for name, point in points.items()
    ]
    return DisplayTable("Counts per 1,000 rows", pd.DataFrame(rows), float_format="%.1f")


def _build_threshold_grid(result: ThresholdSelection) -> Array:
    """Return evenly spaced round thresholds over the range of the scores, in steps of 1, 2 or 5 times a power of 10."""
    scores = result.curve["threshold"].iloc[1:]
    low, high = 0, max(scores.iloc[0], min(result.cut.value, 1) if result.cut else 0, 0.02)
    if result.ranking:
        low, high = scores.min(), scores.max()
    magnitude = 10 ** np.floor(np.log10((high - low or 1) / _MAX_CURVE_POINTS))
    step = next(
        magnitude * multiple for multiple in (1, 2, 5, 10) if (high - low) / (magnitude * multiple) <= _MAX_CURVE_POINTS
    )
    return np.asarray((step * np.arange(low // step, high / step + 0.5)).round(12))


def _build_threshold_selector_chart(result: ThresholdSelection) -> Chart:
    """Chart recall, precision and the flagged rate against the threshold. A click on the chart selects a threshold."""
    curve, row_count = result.curve, result.curve.iloc[-1][["tp", "fp"]].sum()
    thresholds, sign = _build_threshold_grid(result), result.ranking.sign if result.ranking else 1
    grid_rows = curve.iloc[np.searchsorted(-sign * curve["threshold"], -sign * thresholds, "right") - 1]
    rates = {
        "recall": grid_rows["recall"],
        "precision": grid_rows["precision"],
        "flagged": (grid_rows["tp"] + grid_rows["fp"]) / row_count,
    }
    rate_table = pd.DataFrame({"x": thresholds, **{name: values.to_numpy() for name, values in rates.items()}})
    lines = rate_table.rename(columns=RATE_LABELS).melt("x", var_name="series", value_name="y")
    x = build_number_axis(alt.X, "x", "Threshold", domain=[float(thresholds[0]), float(thresholds[-1])], nice=False)
    y = build_number_axis(alt.Y, "y", "Rate", "%", domain=[0, 1])
    builder = charts.plot_lines(lines, _RATE_COLORS, x, y, show_points=False)
    if result.cut:
        builder.add_reference_line(
            "x", np.clip(result.cut.value, thresholds[0], thresholds[-1]), format_threshold(result, result.cut)
        )
    tooltip = [
        alt.Tooltip("x:Q", title="Threshold"),
        *(alt.Tooltip(f"{name}:Q", title=RATE_LABELS[name], format=".1%") for name in rates),
    ]
    return builder.add_click_selection(rate_table, "x", tooltip).build_chart(
        "What each threshold does", 190, relative_width=1.5
    )


def _build_confusion_matrix_chart(point: OperatingPoint, label: str, color: str) -> Chart:
    """Chart the confusion matrix at an operating point, per 10,000 rows if it is weighted."""
    positive_label = charts.truncate_label(quote_name(label), 20)
    counts = (
        {name: round(10 * count) for name, count in point.per_thousand.items()} if point.is_weighted else vars(point)
    )
    matrix = pd.DataFrame(
        [
            (positive_label, "Flagged", counts["tp"], "caught"),
            (positive_label, "Not flagged", counts["fn"], "missed"),
            ("Other", "Flagged", counts["fp"], "false alarm" if counts["fp"] == 1 else "false alarms"),
            ("Other", "Not flagged", counts["tn"], "true negative" if counts["tn"] == 1 else "true negatives"),
        ],
        columns=["row", "column", "rows", "name"],
    )
    matrix["strength"] = matrix["rows"] / matrix.groupby("row")["rows"].transform("sum")
    matrix["label"] = [f"{count:,}\n{name}" for count, name in zip(matrix["rows"], matrix["name"], strict=True)]
    weighted_title = "Of 10,000 weighted rows" if point.weight == 1 else "Of 10,000 rows in use"
    return charts.plot_heatmap(matrix, "", "Actual", color).build_chart(
        weighted_title if point.is_weighted else "Confusion matrix", 190
    )


def _build_score_histogram(result: ThresholdSelection, color: str) -> Chart:
    """Chart the score distributions of the positive class and of the other rows, with a line at the threshold."""
    label, bins = charts.truncate_label(quote_name(result.label), 24), result.histogram
    bins = bins.assign(series=np.where(bins["positive"], label, "Other"))
    bins["share"] = bins["rows"] / bins.groupby("series")["rows"].transform("sum")
    domain = [float(bins["low"].min()), float(bins["high"].max())]
    x = build_number_axis(alt.X, "low", result.ranking.name if result.ranking else "Probability", domain=domain)
    y = build_number_axis(alt.Y, "share", "Share of class", "%", zero=True)
    builder = charts.plot_histogram(bins, {label: color, "Other": NEUTRAL_COLOR}, x, y)
    if result.cut:
        builder.add_reference_line("x", np.clip(result.cut.value, domain[0], domain[1]), "threshold")
    return builder.build_chart("Scores" if result.ranking else "Probabilities", 190)


def sample_curve(curve: pd.DataFrame, positions: pd.Series) -> pd.DataFrame:
    """Return few enough rows of `curve` to chart, evenly spaced along the ascending `positions`."""
    sampled_positions = np.linspace(positions.iloc[0], positions.iloc[-1], _MAX_CURVE_POINTS)
    return curve.iloc[np.unique(positions.searchsorted(sampled_positions))]


def _build_rate_curve_chart(result: ThresholdSelection, x_rate: str, y_rate: str, title: str, color: str) -> Chart:
    """Chart `y_rate` against `x_rate` (a ROC or precision-recall curve), and mark the selected threshold."""
    curve = result.curve.dropna(subset=[x_rate, y_rate])
    # Sample evenly along the ROC curve, because most thresholds of a rare class lie in one corner.
    curve = sample_curve(curve, curve["fpr"] + curve["recall"])
    x = build_number_axis(alt.X, "x", RATE_LABELS[x_rate], "%", domain=[0, 1])
    y = build_number_axis(alt.Y, "y", RATE_LABELS[y_rate], "%", domain=[0, 1])
    frame = pd.DataFrame({"x": curve[x_rate], "y": curve[y_rate], "series": title, "order": range(len(curve))})
    builder = charts.plot_lines(frame, {title: color}, x, y, show_points=False)
    if point := result.cut:
        layer = builder.create_layer({"x": [getattr(point, x_rate).mean], "y": [getattr(point, y_rate).mean]})
        marker = layer.mark_circle(size=160, color=FOREGROUND_COLOR, opacity=1)
        tooltip = charts.build_tooltips(x=RATE_LABELS[x_rate], y=RATE_LABELS[y_rate])
        builder.add_layers(marker.encode(x=alt.X("x:Q"), y=alt.Y("y:Q"), tooltip=tooltip))
    return builder.build_chart(title, 220)
