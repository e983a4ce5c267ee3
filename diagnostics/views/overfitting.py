"""Views of validation curves (depth, leaf size and pruning), the learning curve and the stability of refits."""

from dataclasses import replace
from typing import Any

import pandas as pd
lazy import altair as alt

from diagnostics.analyses.complexity import ValidationCurve
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.overfitting import DepthAdvice, DepthChoice, DepthCurves, OverfittingStatus
from diagnostics.analyses.stability import Stability
from diagnostics.analyses.uncertainty import ComparisonOutcome, ScoreDifference
from diagnostics.config.settings import format_model_with_article
from diagnostics.formatting import capitalize_first, format_count, format_number, format_percent, quote_name
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, NEUTRAL_COLOR, build_number_axis
from diagnostics.views.models import format_metric_title, is_tree_score_outlier
from diagnostics.views.view import (
    Chart,
    DisplayTable,
    View,
    build_display_table,
    filter_messages,
    format_interval,
    format_model_name,
)

_SCORE_HEADINGS = {
    "train": "Training",
    "cv": "CV",
    "cv_low": "Lowest fold",
    "cv_high": "Highest fold",
    "gap": "Training minus CV",
}
_OVERFITTING_LABELS = {OverfittingStatus.YES: "yes", OverfittingStatus.PERHAPS: "perhaps", OverfittingStatus.NO: "no"}
_BAND_METHOD_NOTE = "A line is the mean over the folds, and its band runs from the lowest fold to the highest."


def _plot_train_and_cv(table: pd.DataFrame, x_column: str, model: str, x: Any, y: Any) -> charts.ChartBuilder:
    """Plot the training and CV scores against `x_column`, each with a band from the lowest to the highest fold."""
    lines = [
        pd.DataFrame(
            {
                "x": table[x_column],
                "y": table[split],
                "low": table[f"{split}_low"],
                "high": table[f"{split}_high"],
                "series": name,
            }
        )
        for split, name in (("train", "Training rows"), ("cv", "New rows (CV)"))
    ]
    colors = {"Training rows": NEUTRAL_COLOR, "New rows (CV)": MODEL_COLORS[model]}
    return charts.plot_lines(pd.concat(lines), colors, x, y)


def build_depth_view(result: DepthCurves, context: AnalysisContext) -> View:
    """Build the view of each model's training and CV scores against tree depth, with the recommended depth."""
    curves = result.curves[result.curves["metric"] == result.metric]
    choices = sorted(result.choices, key=lambda choice: choice.model != result.audited_model_name)
    model_curves = {choice.model: curves[curves["model"] == choice.model] for choice in choices}
    if result.advice and result.advice.depth in set(model_curves[choices[0].model]["depth"]):
        choices[0] = replace(choices[0], recommended=result.advice.depth or choices[0].full)  # the refit decides

    def build_charts() -> list[list[Chart]]:
        max_scores = curves.groupby("model")["cv_high"].max()
        is_tree_outlier = is_tree_score_outlier(max_scores, result.metric, result.audited_model_name)
        shared_axis_curves = {
            model: curve for model, curve in model_curves.items() if not (is_tree_outlier and model == "tree")
        }
        combined = pd.concat(shared_axis_curves.values())
        x, y = build_number_axis(alt.X, "x", "Depth", "d", nice=False), _build_score_axis(combined, result.metric)
        y_axes = {
            model: y if model in shared_axis_curves else _build_score_axis(curve, result.metric)
            for model, curve in model_curves.items()
        }
        panels = [
            _build_depth_chart(result, choice, model_curves[choice.model], x, y_axes[choice.model])
            for choice in choices
        ]
        lines = pd.DataFrame(
            {"x": combined["depth"], "y": combined["cv"], "series": combined["model"].map(format_model_name)}
        )
        colors = {format_model_name(model): MODEL_COLORS[model] for model in shared_axis_curves}
        overlay = charts.plot_lines(lines, colors, x, y, show_points=False)
        title = "On new rows; the tree is off this scale" if is_tree_outlier else "Every model on new rows"
        return [row for row in ([panels[0], overlay.build_chart(title, 250)], panels[1:]) if row]

    return View(
        title="Overfitting",
        headline=_format_depth_headline(result, choices[0], model_curves[choices[0].model].set_index("depth")),
        chart_builder=build_charts,
        action=result.advice.remedy if result.advice else None,
        is_action_optional=not (result.advice and result.advice.is_improvement),
        tables=(
            _build_depth_choice_table(result, choices, model_curves),
            build_display_table(
                "Every depth", curves, {"model": "Model", "depth": "Depth", **_SCORE_HEADINGS}, is_collapsed=True
            ),
        ),
        notes=filter_messages(
            not context.has_capability(Capability.BUILT_IN)
            and "To try another depth, set your model's max_depth and audit it again.",
            result.sampled_row_count is not None
            and f"These curves score a random {result.sampled_row_count:,} rows at most on each side of a fold.",
        ),
        captions=(
            "Depth is the most questions that a tree may ask about a row. A model overfits where the score on new rows "
            "falls while the training score climbs. A gap alone is normal for a forest.",
        ),
        method_notes=(
            _BAND_METHOD_NOTE,
            "The recommended depth is the shallowest that scores about as well as the best, and gives up no accuracy. "
            "For the audited model a refit confirms it. Since it is picked on these folds, its score is slightly "
            "optimistic.",
            "The curves run to full depth, and each point is the full trees truncated at that depth."
            + (
                " But the audited model is refitted with each max_depth shown; its full depth is the deepest."
                if result.is_refitted
                else ""
            ),
        ),
    )


def _build_score_axis(curves: pd.DataFrame, metric: str) -> Any:
    """Return a y encoding whose domain covers the training and CV bands of `curves`."""
    band_limits = curves[["train_low", "train_high", "cv_low", "cv_high"]].to_numpy()
    domain = [float(band_limits.min()), float(band_limits.max())]
    return build_number_axis(alt.Y, "y", format_metric_title(metric), domain=domain, nice=False, padding=8)


def _build_depth_chart(result: DepthCurves, choice: DepthChoice, curve: pd.DataFrame, x: Any, y: Any) -> Chart:
    """Chart one model's scores against depth, marking the recommended depth and the audited model's current depth."""
    builder, name = _plot_train_and_cv(curve, "depth", choice.model, x, y), format_model_name(choice.model)
    builder.add_reference_line("x", choice.recommended, f"depth {choice.recommended}")
    if choice.model != result.audited_model_name:
        return builder.build_chart(name, 180)
    current_depth = min(result.advice.current_depth or choice.full, choice.full) if result.advice else choice.full
    nearest_row = curve.iloc[[int((curve["depth"] - current_depth).abs().argmin())]]
    builder.add_marker(
        current_depth, nearest_row["cv"].iloc[0], "current", is_label_on_left=current_depth > choice.full / 2
    )
    return builder.build_chart(f"{name} (audited)", 250)


def _format_depth_headline(result: DepthCurves, choice: DepthChoice, curve: pd.DataFrame) -> str:
    """Return a headline on whether the model overfits with depth. `curve` is indexed by depth."""
    label, model_name = METRICS[result.metric].label, capitalize_first(format_model_with_article(choice.model))
    recommended_score, full_score = (format_number(curve["cv"][depth]) for depth in (choice.recommended, choice.full))
    advice = result.advice if choice.model == result.audited_model_name else None
    no_overfitting_text = f"{model_name} does not overfit: deeper trees do no clear harm on new rows."
    if advice and advice.current_depth:
        no_overfitting_text = f"{model_name} does not overfit with its depth limit of {advice.current_depth}."
    conclusion = {
        OverfittingStatus.YES: f"{model_name} overfits beyond depth {choice.recommended}.",
        OverfittingStatus.PERHAPS: f"{model_name} may overfit, but the folds do not prove it.",
        OverfittingStatus.NO: no_overfitting_text,
    }[result.classify_overfitting(choice)]
    if advice:
        return f"{conclusion} {_format_depth_advice(advice, label)}"
    return (
        f"{conclusion} Its {label} is {recommended_score} at depth {choice.recommended} and {full_score} at full depth."
    )


def _format_depth_advice(advice: DepthAdvice, label: str) -> str:
    """Return a sentence on whether to change max_depth, with the scores on the metric named `label`."""
    if advice.depth == advice.current_depth:
        setting = f"the limit of {advice.current_depth}" if advice.current_depth else "the depth unlimited"
        return f"Keep {setting}, with {label} {format_number(advice.before)}."
    scores = f"from {format_number(advice.before)} to {format_number(advice.after)}"
    if advice.is_improvement:
        return f"{advice.label}: that takes {label} {scores}."
    if advice.may_help:
        return f"You may {advice.label.lower()}: that takes {label} {scores}, which could be chance."
    if advice.is_shallower:
        return f"Leave it as it is, unless you want smaller trees: a limit of {advice.depth} takes {label} {scores}."
    return f"Leave it as it is: deeper trees take {label} {scores}, which is no clear gain."


def _build_depth_choice_table(
    result: DepthCurves, choices: list[DepthChoice], model_curves: dict[str, pd.DataFrame]
) -> DisplayTable:
    """Build the table of each model's recommended, best and full depths, with the CV score at each."""
    rows = []
    for choice in choices:
        curve = model_curves[choice.model].set_index("depth")
        row: dict[str, object] = {"Model": format_model_name(choice.model)}
        for name, depth in (("Recommended", choice.recommended), ("Best", choice.best), ("Full", choice.full)):
            row |= {f"{name} depth": depth, f"CV at {name.lower()}": curve["cv"][depth]}
        status = _OVERFITTING_LABELS[result.classify_overfitting(choice)]
        rows.append(row | {"Training minus CV, at full": curve["gap"].iloc[-1], "Overfits as it is set": status})
    return DisplayTable("Depths", pd.DataFrame(rows))


def _describe_difference(difference: ScoreDifference, reference_name: str) -> str:
    """Return a phrase such as "better than <reference_name> (difference <interval>)" for a score difference."""
    phrases = {
        ComparisonOutcome.BETTER: "better than",
        ComparisonOutcome.WORSE: "worse than",
        ComparisonOutcome.EQUIVALENT: "equivalent to",
    }
    relation = phrases.get(difference.outcome, "not told apart, on this much data, from")
    return f"{relation} {reference_name} (difference {format_interval(difference)})"


def _build_validation_curve_view(
    result: ValidationCurve,
    title: str,
    headline: str,
    method_note: str,
    *,
    step_heading: str,
    x_column: str = "step",
    x_title: str = "",
) -> View:
    """Build a view with a chart and a table of a validation curve, marking its selected step.

    `step_heading` names the varied parameter. The x axis shows `x_column`, titled `x_title` or else `step_heading`.
    """
    table = result.table

    def build_charts() -> list[list[Chart]]:
        x = build_number_axis(alt.X, "x", x_title or step_heading, ",~r", type="log", nice=False)
        y = build_number_axis(alt.Y, "y", format_metric_title(result.metric))
        builder = _plot_train_and_cv(table, x_column, result.model, x, y)
        builder.add_reference_line("x", table[x_column][result.chosen])
        return [[builder.build_chart(format_model_name(result.model))]]

    headings = {"step": step_heading, "leaves": "Leaves a tree", **_SCORE_HEADINGS}
    if table["leaves"].isna().all():
        del headings["leaves"]
    tables = (build_display_table(title, table.round({"leaves": 0}), headings),)
    return View(title, headline, build_charts, tables, method_notes=(_BAND_METHOD_NOTE, method_note))


def build_leaf_curve_view(result: ValidationCurve) -> View:
    """Build the view of the scores against min_samples_leaf."""
    selected = result.table.iloc[result.chosen]
    score = f"{METRICS[result.metric].label} {format_number(selected['cv'])}"
    headline = (
        f"With leaves of at least {selected['step']:.0f} rows, {format_model_with_article(result.model)} "
        f"scores {score}: {_describe_difference(result.against_last, 'leaves of one row')}."
    )
    if selected["step"] == 1:
        headline = f"Leaves of one row suit {format_model_with_article(result.model)} best, with {score}."
    method_note = "The dashed line is the largest leaf size within one standard error of the best."
    return _build_validation_curve_view(result, "Leaf size", headline, method_note, step_heading="min_samples_leaf")


def build_pruning_view(result: ValidationCurve) -> View:
    """Build the view of a single tree's scores along its cost-complexity pruning path."""
    selected, unpruned = result.table.iloc[result.chosen], result.table.iloc[-1]
    score = f"{METRICS[result.metric].label} {format_number(selected['cv'])}"
    comparison = _describe_difference(result.against_last, f"the full tree of {unpruned['leaves']:,.0f}")
    headline = (
        f"Pruned to {format_count(round(selected['leaves']), 'leaf', 'leaves')} (ccp_alpha {selected['step']:g}), "
        f"the tree scores {score}: {comparison}."
    )
    if selected["leaves"] == unpruned["leaves"]:
        headline = f"Pruning does not help: the full tree of {unpruned['leaves']:,.0f} leaves scores {score}."
    method_note = (
        "Cost-complexity pruning removes each branch that lowers impurity by less than ccp_alpha a leaf. "
        "The dashed line is the smallest tree within one standard error of the best."
    )
    return _build_validation_curve_view(
        result, "Pruning", headline, method_note, step_heading="ccp_alpha", x_column="leaves", x_title="Leaves"
    )


def build_learning_curve_view(result: ValidationCurve) -> View:
    """Build the view of the scores against the number of training rows."""
    half, full = result.table.iloc[result.chosen], result.table.iloc[-1]
    conclusion = {
        ComparisonOutcome.WORSE: "More rows would probably help",
        ComparisonOutcome.EQUIVALENT: "More rows would change little",
        ComparisonOutcome.BETTER: "More rows are not shown to help",
    }.get(result.against_last.outcome, "There is too little data to tell whether more rows would help")
    headline = (
        f"{conclusion}: from {half['step']:,.0f} rows to {full['step']:,.0f}, {METRICS[result.metric].label} "
        f"goes from {format_number(half['cv'])} to {format_number(full['cv'])}."
    )
    method_note = "The answer compares half of the training rows (the dashed line) with all of them, fold by fold."
    return _build_validation_curve_view(result, "More rows", headline, method_note, step_heading="Training rows")


def build_stability_view(result: Stability) -> View:
    """Build the view of how much a tree's and a forest's predictions and root splits vary between bootstrap refits."""
    changes = (
        result.prediction_changes.groupby("model", sort=False)["change"]
        .agg(value="mean", low="min", high="max")
        .reset_index()
    )
    tree_change, forest_change = changes["value"]
    if result.is_classification:
        change_text = (
            f"{format_percent(tree_change)} of the tree's predictions flip, "
            f"against {format_percent(forest_change)} of the forest's"
        )
    else:
        change_text = (
            f"the tree's predictions move by {format_number(tree_change)} on average, "
            f"and the forest's by {format_number(forest_change)}"
        )
    axis_title = "Predictions that flip" if result.is_classification else "Mean move of a prediction"

    def build_charts() -> list[list[Chart]]:
        change_bars = changes.assign(
            label=changes["model"].map(format_model_name), colour=changes["model"].map(MODEL_COLORS)
        )
        splits = result.root_splits.assign(colour=result.root_splits["model"].map(MODEL_COLORS))
        splits = splits.assign(label=splits["model"] + ": " + splits["feature"], value=splits["share"])
        change_plot, _ = charts.plot_by_label(
            change_bars, axis_title, use_bars=True, number_format="%" if result.is_classification else None
        )
        split_plot, height = charts.plot_by_label(splits, "Share of refits", use_bars=True, number_format="%")
        return [
            [
                change_plot.build_chart("Between two refits", max(80, height)),
                split_plot.build_chart("The first split", max(80, height)),
            ]
        ]

    most_common_split = result.root_splits.iloc[0]
    return View(
        title="Stability",
        headline=(
            f"Refitted on a resample of the same rows, {change_text}. The tree's first three splits change "
            f"{format_percent(round(result.top_split_change_rate, 2))} of the time; "
            f"it starts on {quote_name(most_common_split['feature'])} "
            f"in {format_percent(round(most_common_split['share'], 2))} of refits."
        ),
        chart_builder=build_charts,
        tables=(
            build_display_table(
                "Change between refits",
                changes,
                {"model": "Model", "value": axis_title},
                percent_columns=("value",) if result.is_classification else (),
            ),
            build_display_table(
                "First splits",
                result.root_splits,
                {"model": "Model", "feature": "Column", "share": "Refits"},
                is_collapsed=True,
                percent_columns=("share",),
            ),
        ),
        method_notes=(
            "Each model is refitted on bootstrap samples of a fold's training rows, and the refits are compared "
            f"on its held-out rows, {result.row_count:,} in all. A whisker runs from the steadiest refit to the least.",
            "A forest's first split is the column that most of its trees start on.",
        ),
    )
