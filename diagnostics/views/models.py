"""Views of the model comparison, and of the strength and correlation of an ensemble's trees."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.alternatives import Alternative, has_custom_hyperparameters
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.ensemble import EnsembleDiagnostics
from diagnostics.analyses.model_comparison import ModelComparison, has_binary_label_output
from diagnostics.analyses.score_estimates import ScoreBasis, get_score_basis
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.config.settings import CONSTANT_MODEL, Remedy, format_model_with_article, is_challenger
from diagnostics.formatting import capitalize_first, format_number, format_percent
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, NEUTRAL_COLOR, build_number_axis
from diagnostics.views.view import (
    CI_HEADINGS,
    CI_HIGH_HEADING,
    CI_LOW_HEADING,
    COMPARISON_OUTCOME_LABELS,
    MODEL_WORDING,
    Chart,
    DisplayTable,
    View,
    build_display_table,
    describe_metric,
    filter_messages,
    format_model_name,
)

_CAPTIONS = (
    "A decision tree predicts by a chain of yes-or-no questions. Bagging averages many trees, each trained on a "
    "bootstrap sample: rows drawn at random, with repeats. A random forest also limits each question to a few random "
    "columns, and Extra-Trees draws the split points at random too.",
    "The linear model adds up one effect for each column. Gradient boosting adds small trees that each correct the "
    "ones before. The constant baseline ignores every column.",
)
_METHOD_NOTES = (
    "Every model is fitted on the same folds and scored on the rows that each fold holds out. "
    "A bar is a 95% interval, corrected for the rows that folds share.",
    "Models are compared fold by fold, which is sharper than comparing two bars. A model is better or worse "
    "when its interval excludes zero, and equivalent only when the interval lies inside the grey margin. "
    "Otherwise there is too little data to tell, which is not a tie.",
    "Hyperparameters that you set go to the one model that you chose among the built-in ones. The others keep "
    "their defaults.",
)


_TREE_OUTLIER_RATIO = 2  # a judgement: a larger ratio to the next worst log loss compresses the other models' scores


def format_comparison_outcome(difference: pd.Series) -> str:
    """Return the label for a model's score difference from the audited model, noting if it is within the margin."""
    if difference["outcome"] == ComparisonOutcome.EQUIVALENT:
        return "as good"
    if difference["outcome"] == ComparisonOutcome.UNDECIDED:
        return "too close to call"
    label = COMPARISON_OUTCOME_LABELS[difference["outcome"]]
    return f"{label}, by too little to matter" if abs(difference["difference"]) <= difference["margin"] else label


def _classify_comparison_outcome(difference: pd.Series) -> ComparisonOutcome:
    """Return the outcome of a score difference, treating a significant one within the margin as EQUIVALENT."""
    outcome = ComparisonOutcome(difference["outcome"])
    is_within_margin = abs(difference["difference"]) <= difference["margin"]
    return ComparisonOutcome.EQUIVALENT if outcome != ComparisonOutcome.UNDECIDED and is_within_margin else outcome


def _recommend_model(
    result: ModelComparison, outcomes: pd.Series, context: AnalysisContext
) -> tuple[str, Remedy | None]:
    """Return a headline on whether to keep the audited model, and a remedy that switches to a better built-in one.

    `outcomes` maps each other model's name to its ComparisonOutcome against the audited model.
    """
    metric, audited, means = METRICS[result.metric], result.audited_model_name, _get_mean_scores(result)
    if len(means) == 2:  # only the user model and the baseline
        scores = f"{format_number(means[audited])}, against the baseline's {format_number(means[CONSTANT_MODEL])}"
        advice = "Add its features to the table to compare it with the built-in models."
        return f"Your model has {metric.label} {scores}. {advice}", None
    if winner := result.recommended_alternative:
        # The challengers' own view has the button for one of those.
        remedy = None if is_challenger(winner.candidate.model) else winner.candidate.build_remedy(context)
        return _describe_better_model(result, winner, bool(remedy), _describe_tuning(context)), remedy
    if (best := str((metric.sign * means).idxmax())) in result.implausible_models:
        opening = (
            f"{capitalize_first(format_model_with_article(best))} scores best, but so far ahead of the built-in models"
        )
        return f"{opening} that it may have seen these rows. No other clearly beats the audited model.", None
    if not result.has_audited_signal:
        headline = "No model is shown to beat the baseline, so there is no reason to prefer one. Look for more signal."
        return headline, None
    return _describe_kept_model(result, outcomes, context), None


def _describe_better_model(result: ModelComparison, winner: Alternative, can_audit: bool, tuning_clause: str) -> str:
    """Return a headline that recommends `winner` over the audited model."""
    metric, name = METRICS[result.metric], winner.candidate.format_name(result.audited_model_name)
    audited_name = format_model_with_article(result.audited_model_name)
    if winner.is_clearly_better and metric.sign * (winner.score - result.audited_score) <= 0:
        # The audited score is pooled over all rows, and the folds differ in level.
        return f"Fold by fold, {name} clearly beats {audited_name}. Go by the differences, not by the scores."
    audited_text = f"{audited_name}, at {format_number(result.audited_score)}"
    if not winner.is_clearly_better:
        comparison = f"It is shown to beat the baseline, unlike {audited_text}"
    elif winner.may_differ_negligibly:
        comparison = f"It beats {audited_text}, though perhaps by little"
    else:
        comparison = f"It clearly beats {audited_text}"
    advice = "audit it instead" if can_audit else f"tune that, or use {name} in its place"
    if is_challenger(winner.candidate.model):
        advice = "if it had not seen these rows, switch to it"
    opening = f"{capitalize_first(name)} scores {metric.label} {format_number(winner.score)}{tuning_clause}"
    return f"{opening}. {comparison}: {advice}."


def _describe_tuning(context: AnalysisContext) -> str:
    """Return a parenthesis that says that only the audited model is tuned, or "" if it has its defaults."""
    is_tuned = context.has_capability(Capability.BUILT_IN) and has_custom_hyperparameters(context.settings)
    return f" (only {format_model_with_article(context.audited_model_name)} is tuned)" if is_tuned else ""


def _describe_kept_model(result: ModelComparison, outcomes: pd.Series, context: AnalysisContext) -> str:
    """Return a headline that names the best score, and says why the audited model can stay."""
    metric, audited, means = METRICS[result.metric], result.audited_model_name, _get_mean_scores(result)
    best = str((metric.sign * means).idxmax())
    opening = f"{capitalize_first(format_model_with_article(best))} scores best, with {metric.label} "
    opening += format_number(means[best]) + _describe_tuning(context)
    if best != audited:
        leads = {
            ComparisonOutcome.UNDECIDED: "could be chance",
            ComparisonOutcome.BETTER: "comes without any proven signal",
        }
        audited_text = MODEL_WORDING[audited].audited_prefix + format_model_with_article(audited)
        return (
            f"{opening}. Its lead over {audited_text}, at {format_number(means[audited])}, "
            f"{leads.get(outcomes[best], 'is too small to matter')}, so there is no proven reason to switch."
        )
    runner_up = str((metric.sign * means.drop(audited)).idxmax())
    phrases = {ComparisonOutcome.WORSE: "is clearly behind", ComparisonOutcome.UNDECIDED: "is too close to call"}
    is_cross_validated = get_score_basis(context) == ScoreBasis.CROSS_VALIDATION
    advice = "Keep it" if is_cross_validated else "If it had not seen these rows, keep it"
    runner_up_text = f"{format_model_with_article(runner_up)} at {format_number(means[runner_up])}"
    return f"{opening}. {advice}: the next, {runner_up_text}, {phrases.get(outcomes[runner_up], 'is all but level')}."


def build_models_view(result: ModelComparison, context: AnalysisContext) -> View:
    """Build the view of the model comparison. While some models are unfinished, it shows only the finished scores."""
    metric = METRICS[result.metric]
    tables = [
        _build_metric_table("Every metric", result.scores, "mean", {"model": "Model"}),
        _build_model_size_table(result),
    ]
    if result.scores["model"].nunique() < len(context.model_names):
        return View("Models", "The first models are in.", lambda: [[build_score_chart(result)]], tuple(tables))
    differences = result.differences[result.differences["metric"] == metric.name]
    differences = differences.assign(outcome_label=differences.apply(format_comparison_outcome, axis=1))
    outcomes = differences.set_index("model").apply(_classify_comparison_outcome, axis=1)
    headline, action = _recommend_model(result, outcomes, context)
    has_built_in_models = bool(context.dataset.features)
    return View(
        title="Models",
        headline=headline,
        action=action,
        chart_builder=lambda: [[build_score_chart(result), _build_difference_chart(result, differences)]],
        tables=(
            _build_difference_table(result, differences),
            *_build_variant_tables(result),
            *tables,
            _build_metric_table(
                "Every fold", result.folds, "score", {"model": "Model", "fold": "Fold"}, is_collapsed=True
            ),
        ),
        notes=filter_messages(
            has_built_in_models
            and has_binary_label_output(context)
            and "Your model gives labels, so each built-in model flags as many rows, and is scored on those labels. "
            "ROC AUC then equals balanced accuracy.",
            has_built_in_models
            and get_score_basis(context) != ScoreBasis.CROSS_VALIDATION
            and "Your scores are judged on all audited rows at once, and the built-in models by the mean of the folds. "
            "The differences are fold by fold.",
            has_built_in_models
            and result.repeat_count > 1
            and f"With so few rows, the built-in models' differences come from {result.repeat_count} draws "
            "of the folds. The scores come from the first, so the two need not subtract exactly.",
            describe_class_average(metric.name, context),
            metric.name == "log_loss"
            and "A full tree gives some true classes a probability of 0, which log loss punishes very hard.",
        ),
        captions=_CAPTIONS if has_built_in_models else (),
        method_notes=(*_METHOD_NOTES, *map(describe_metric, result.scores["metric"].unique())),
    )


def describe_class_average(metric_name: str, context: AnalysisContext) -> str:
    """Return a note that the metric is a macro average, or "" unless it is one over many classes."""
    if context.task.class_count <= 2 or metric_name not in ("roc_auc", "average_precision", "f1"):
        return ""
    label = capitalize_first(METRICS[metric_name].label)
    return f"{label} is the macro average: the mean over the classes, each against the rest."


def format_metric_title(metric_name: str) -> str:
    """Return a metric's axis title, which says if lower is better."""
    metric = METRICS[metric_name]
    return capitalize_first(metric.label) + (" (lower is better)" if metric.sign < 0 else "")


def _build_model_points(table: pd.DataFrame, value_column: str) -> pd.DataFrame:
    """Convert a table with one row per model to the input of `charts.plot_by_label`."""
    colors = charts.assign_model_colors(table["model"])
    style_columns = {"label": table["model"].map(format_model_name), "colour": table["model"].map(colors)}
    return pd.DataFrame(style_columns | {"value": table[value_column], "low": table["low"], "high": table["high"]})


def _get_mean_scores(result: ModelComparison) -> pd.Series:
    """Return each model's mean score on the audit's metric, indexed by model name."""
    return result.scores[result.scores["metric"] == result.metric].set_index("model")["mean"]


def is_tree_score_outlier(scores_by_model: pd.Series, metric: str, audited_model_name: str) -> bool:
    """Return whether the single tree's log loss is so large that charts should omit it.

    A tree predicts probabilities of 0, whose log loss can compress every other model's score to one point.
    """
    if metric != "log_loss" or audited_model_name == "tree" or "tree" not in scores_by_model:
        return False
    return bool(scores_by_model["tree"] > _TREE_OUTLIER_RATIO * scores_by_model.drop("tree").max())


def build_score_chart(result: ModelComparison) -> Chart:
    """Chart each model's mean score and its interval."""
    scores = result.scores[result.scores["metric"] == result.metric]
    title = MODEL_WORDING[result.audited_model_name].score_title
    means = _get_mean_scores(result)
    if is_tree_score_outlier(means, result.metric, result.audited_model_name):
        scores = scores[scores["model"] != "tree"]
        title += f"; the tree's {format_number(means['tree'])} is off the scale"
    builder, _ = charts.plot_by_label(_build_model_points(scores, "mean"), format_metric_title(result.metric))
    return builder.build_chart(title, 36 * len(scores))


def _build_difference_chart(result: ModelComparison, differences: pd.DataFrame) -> Chart:
    """Chart each model's score difference from the audited model, with the equivalence margin."""
    # The baseline's difference is so large that it would compress the others to one point.
    charted = differences[differences["model"] != CONSTANT_MODEL] if len(differences) > 1 else differences
    if is_tree_score_outlier(_get_mean_scores(result), result.metric, result.audited_model_name):
        charted = charted[charted["model"] != "tree"]
    margin = charted["margin"].iloc[0]
    points = _build_model_points(charted, "difference")
    if variant := _get_recommended_variant(result):
        variant_row = pd.DataFrame([asdict(variant.difference)]).assign(model=variant.candidate.model)
        variant_point = _build_model_points(variant_row, "difference").assign(
            label=_format_variant_name(result, variant)
        )
        points = pd.concat([points, variant_point], ignore_index=True)
    repeat_text = f", over {result.repeat_count} draws of the folds" if result.repeat_count > 1 else ""
    builder, _ = charts.plot_by_label(points, f"Difference in {METRICS[result.metric].label}{repeat_text}")
    builder.add_band(-margin, margin, f"Equivalent: within {format_number(margin)}").add_reference_line("x", 0)
    return builder.build_chart(
        f"Difference from {format_model_with_article(result.audited_model_name)}; grey is too small to matter",
        36 * (len(differences) + 1),
    )


def _build_metric_table(
    title: str, scores: pd.DataFrame, value_column: str, index_headings: dict[str, str], is_collapsed: bool = False
) -> DisplayTable:
    """Pivot `scores` to a table with a column per metric and a row per combination of the `index_headings` keys."""
    pivoted = scores.pivot_table(value_column, list(index_headings), "metric", sort=False).reset_index()
    headings = {name: capitalize_first(METRICS[name].label) for name in scores["metric"].unique() if name in pivoted}
    return build_display_table(title, pivoted, index_headings | headings, is_collapsed)


def _get_recommended_variant(result: ModelComparison) -> Alternative | None:
    """Return the recommended alternative if it is a model with other settings, such as a shallow tree."""
    recommended = result.recommended_alternative
    return recommended if recommended in result.variants else None


def _format_variant_name(result: ModelComparison, variant: Alternative) -> str:
    return capitalize_first(variant.candidate.format_name(result.audited_model_name))


def _build_variant_record(result: ModelComparison, variant: Alternative) -> dict[str, object]:
    """Return the table row of `variant`, keyed by column heading."""
    return {
        "Model": _format_variant_name(result, variant),
        "Score": variant.score,
        "Difference": variant.difference.difference,
        CI_LOW_HEADING: variant.difference.low,
        CI_HIGH_HEADING: variant.difference.high,
        "It is": format_comparison_outcome(pd.Series(asdict(variant.difference))),
    }


def _build_difference_table(result: ModelComparison, differences: pd.DataFrame) -> DisplayTable:
    """Build the table of each model's difference from the audited one, including any variant that is recommended."""
    headings = {"model": "Model", "difference": "Difference", **CI_HEADINGS, "outcome_label": "It is"}
    title = f"Each model against {format_model_with_article(result.audited_model_name)}"
    table = build_display_table(title, differences, headings)
    if not (variant := _get_recommended_variant(result)):
        return table
    variant_row = pd.DataFrame([_build_variant_record(result, variant)])[table.frame.columns]
    return replace(table, frame=pd.concat([table.frame, variant_row], ignore_index=True))


def _build_variant_tables(result: ModelComparison) -> list[DisplayTable]:
    """Build the table of the models with other settings, if there are any."""
    records = [_build_variant_record(result, variant) for variant in result.variants]
    return [DisplayTable("Other settings", pd.DataFrame(records), is_collapsed=True)] if records else []


def _build_model_size_table(result: ModelComparison) -> DisplayTable:
    """Build the table of each model's fit time, node count and maximum depth."""
    sizes = result.sizes.assign(nodes=result.sizes["nodes"].round(), depth=result.sizes["depth"].replace(0, np.nan))
    headings = {"model": "Model", "seconds": "Seconds per fit", "nodes": "Nodes", "depth": "Greatest depth"}
    return build_display_table("Fit time and size", sizes, headings, is_collapsed=True)


def build_ensemble_view(result: EnsembleDiagnostics) -> View:
    """Build the view that compares single trees with their ensemble, and shows how their errors correlate."""
    table = result.by_max_features
    current_row = table.set_index("max_features").loc[result.max_features]
    headline = (
        f"One tree of {format_model_with_article(result.model)} scores {METRICS[result.metric].label} "
        f"{format_number(result.tree_scores['score'].mean())} on average, "
        f"and their vote {format_number(result.ensemble_score)}."
    )
    if not np.isnan(current_row["correlation"]):
        headline += (
            f" The trees err partly alike, so about {format_percent(round(current_row['floor'], 2))} "
            "of one tree's error variance stays however many are added."
        )
    headings = {
        "max_features": "max_features",
        "tree_error": f"One tree's {result.error_label}",
        "correlation": "Correlation of errors",
        "forest_error": f"The ensemble's {result.error_label}",
        "floor": "Variance that stays",
        "removable": "That more trees would remove",
    }
    return View(
        title="Why the ensemble wins",
        headline=headline,
        chart_builder=lambda: _build_ensemble_charts(result),
        tables=(
            build_display_table("Strength and correlation", table, headings, percent_columns=("floor", "removable")),
        ),
        method_notes=(
            "A vote helps as far as its trees err on different rows. Trying fewer columns at each split makes "
            "each tree weaker and the trees less alike; the ensemble is best where the two balance.",
            "The mean of n trees whose errors correlate at ρ keeps ρ + (1 − ρ) / n of one tree's variance. "
            "Everything here is measured on held-out rows.",
        ),
    )


def _build_ensemble_charts(result: EnsembleDiagnostics) -> list[list[Chart]]:
    """Return a histogram of single-tree scores, then charts of error and tree correlation against max_features."""
    color, table = MODEL_COLORS[result.model], result.by_max_features
    tree_counts, edges = np.histogram(result.tree_scores["score"], 20)
    histogram = charts.plot_histogram(
        pd.DataFrame({"low": edges[:-1], "high": edges[1:], "rows": tree_counts, "series": "Single trees"}),
        {"Single trees": color},
        build_number_axis(alt.X, "low", format_metric_title(result.metric), padding=30),
        build_number_axis(alt.Y, "rows", "Trees, over all folds", zero=True),
    ).add_reference_line("x", result.ensemble_score, "their vote")
    x = build_number_axis(alt.X, "x", "max_features", type="log", nice=False)

    def plot_against_max_features(series: dict[str, tuple[str, str]], axis_title: str) -> charts.ChartBuilder:
        """Plot a line for each entry of `series`, which maps a legend name to (table column, color)."""
        lines = [
            pd.DataFrame({"x": table["max_features"], "y": table[column], "series": name})
            for name, (column, _) in series.items()
        ]
        colors = {name: line_color for name, (_, line_color) in series.items()}
        return charts.plot_lines(pd.concat(lines), colors, x, build_number_axis(alt.Y, "y", axis_title, zero=True))

    error_series = {"One tree": ("tree_error", NEUTRAL_COLOR), "The ensemble": ("forest_error", color)}
    errors = plot_against_max_features(error_series, capitalize_first(result.error_label))
    correlation = plot_against_max_features({"Correlation": ("correlation", color)}, "Correlation")
    return [
        [histogram.build_chart("Single trees beside their vote", 200)],
        [errors.build_chart("Error"), correlation.build_chart("How alike two trees err")],
    ]
