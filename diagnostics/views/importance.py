"""Views of feature importance (permutation, MDI and SHAP), and of the effect of dropping unimportant features."""

from dataclasses import replace

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.ablation import FeatureTrimming
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.importance import (
    CRITICAL_T_STATISTIC,
    IMPORTANCE_METHODS,
    NOISE_PASS_RATE,
    FeatureImportance,
    ImportantFeature,
    is_above_noise,
)
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks.finding import build_exclusion_remedy
from diagnostics.checks.registry import is_known_to_lack_signal
from diagnostics.config.settings import format_model_with_article
from diagnostics.formatting import (
    capitalize_first,
    format_count,
    format_list,
    format_names,
    format_number,
    format_short_names,
    quote_name,
)
from diagnostics.metrics import METRICS
from diagnostics.trees.importance import PROBE_NAMES
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, PROBE_COLOR
from diagnostics.views.view import (
    CI_HEADINGS,
    Chart,
    DisplayTable,
    View,
    build_display_table,
    filter_messages,
    format_interval,
)

_MAX_CHART_FEATURES = 10
_MAX_ALWAYS_CHARTED_MDI_RANK = 3  # a judgement: MDI's top features are charted even if permutation ranks them low
_SECONDARY_METHOD_TITLES = {
    "mdi": ("MDI: its use in training", "Share of impurity"),
    "shap": ("SHAP: its pull on predictions", "Mean |SHAP|"),
}
_METHODS_CAPTION = (
    "Permutation is the score lost on unseen rows when a column is shuffled. MDI (mean decrease in impurity) is how "
    "much the column's splits unmix the training outcomes, which favours columns with many distinct values. SHAP is "
    "how far the column moves predictions, rightly or wrongly."
)
_PROBES_LEGEND = "The orange probes are pure noise, added for comparison."
_FADED_BARS_LEGEND = "A faded bar is a column that is not shown to matter more than noise."
_METHOD_NOTES = (
    "A line is a 95% interval over the folds. The probes are a serial number in random order and a coin toss. They "
    "join only the models fitted for this page, never the audited one.",
    "A column beats noise when shuffling it raises held-out rows' squared loss with a paired t above 2.33, and does "
    "not improve the main metric. Duplicate rows and groups count once. Correlated columns are also shuffled together, "
    "and can pass as a group.",
)


def _suppress_advice_without_signal(view: View, context: AnalysisContext) -> View:
    """Return `view` without its conclusion and action if the finished checks found that no model has signal."""
    if not is_known_to_lack_signal(context):
        return view
    headline = (
        "No model is shown to beat the baseline, so these importances may be noise. Do not choose columns by them."
    )
    return replace(view, headline=headline, action=None, notes=(), method_notes=(*view.notes, *view.method_notes))


def build_importance_view(result: FeatureImportance, context: AnalysisContext) -> View:
    """Build the view that compares the importance methods and shows which features are more important than noise."""
    feature_table = result.table_without_probes
    headings = {
        "feature": "Column",
        "beats_noise": "Beats noise",
        "permutation": "Permutation",
        **CI_HEADINGS,
        "mdi": "MDI",
        "shap": "Mean |SHAP|",
        "evidence": "Evidence (t)",
        "permutation_rank": "Rank by permutation",
        "mdi_rank": "Rank by MDI",
        "shap_rank": "Rank by SHAP",
    }
    unavailable_methods = [method for method in IMPORTANCE_METHODS if method not in result.available_methods]
    headings = {
        name: heading for name, heading in headings.items() if name.removesuffix("_rank") not in unavailable_methods
    }
    view = View(
        title="Importance",
        headline=_format_importance_headline(result),
        chart_builder=lambda: _build_importance_charts(result),
        tables=(
            build_display_table(
                "Importance",
                result.table.assign(
                    feature=_format_feature_labels(result.table), beats_noise=_format_noise_outcomes(result.table)
                ),
                headings,
            ),
            *_build_cluster_tables(result),
        ),
        notes=filter_messages(
            result.caveat,
            result.is_shap_log_odds
            and "shap" not in unavailable_methods
            and f"SHAP is in {'log-odds' if context.task.is_classification else 'logs'}.",
            bool(result.clusters)
            and "Correlated columns say nearly the same thing. Each covers for the others, so alone it looks weak. "
            "A bar marked “+ 1 more” is for such a group together.",
            *(
                f"These are correlated: {format_names(feature.columns, 12)}."
                for feature in result.important_features[:3]
                if len(feature.columns) > 2
            ),
            f"{_describe_passing_count(feature_table)}. "
            f"If all were noise, about {NOISE_PASS_RATE * len(feature_table):.1f} would pass by chance.",
            bool(((feature_table["evidence"] > CRITICAL_T_STATISTIC) & (feature_table["permutation"] < 0)).any())
            and "A column beyond the noise band does not pass if shuffling it improves the main metric.",
            len(feature_table) > _MAX_CHART_FEATURES
            and "The bars show the strongest columns and the probes; the table has all.",
            result.permuted_row_count < result.held_out_row_count
            and f"Permutation uses a random {result.permuted_row_count:,} "
            f"of the {result.held_out_row_count:,} held-out rows.",
            "shap" not in unavailable_methods
            and result.shap_row_count < result.held_out_row_count
            and f"SHAP uses a random {result.shap_row_count:,} held-out rows.",
        ),
        legend=f"{_PROBES_LEGEND} {_FADED_BARS_LEGEND}" if result.probe_names else _FADED_BARS_LEGEND,
        captions=(_METHODS_CAPTION,),
        method_notes=_METHOD_NOTES,
    )
    return _suppress_advice_without_signal(view, context)


def _find_columns_above_noise(table: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows of an importance table that beat noise by themselves."""
    return is_above_noise(table["evidence"], table["permutation"])


def _format_noise_outcomes(table: pd.DataFrame) -> pd.Series:
    """Return, for each row of an importance table, whether it beats noise by itself, only in its group, or not."""
    is_in_passing_group = table["beats_noise"] & (table["cluster"] > 0)
    outcomes = np.select([_find_columns_above_noise(table), is_in_passing_group], ["yes", "only as a group"], "no")
    return pd.Series(outcomes, table.index)


def _describe_passing_count(table: pd.DataFrame) -> str:
    """Return a clause that counts the columns that beat noise, as the table of importances lists them."""
    counts = _format_noise_outcomes(table).value_counts()
    group_clause = f", and {count} more only as a group" if (count := counts.get("only as a group")) else ""
    return f"{counts.get('yes', 0)} of {format_count(len(table), 'column')} beat noise{group_clause}"


def format_important_feature(feature: ImportantFeature) -> str:
    """Return the name of a feature, with a mention of the correlated features that are grouped with it."""
    name, correlated = format_short_names(feature.columns[:1]), feature.columns[1:]
    if len(correlated) > 1:
        return f"{name} (with {len(correlated)} correlated columns)"
    return f"{name} (with the correlated {format_short_names(correlated)})" if correlated else name


def _describe_top_features(result: FeatureImportance) -> str:
    """Return a sentence that names the most important feature, or those that are statistically tied for first."""
    model_name, features = capitalize_first(format_model_with_article(result.model)), result.important_features
    significant = [feature for feature in features if feature.score_drop.low > 0]
    if not features:
        return f"No column is shown to matter more than noise to {format_model_with_article(result.model)}."
    if not significant or features[0] not in significant:
        count_text = _describe_passing_count(result.table_without_probes)
        return f"For {format_model_with_article(result.model)}, {count_text}; none is shown to lead."
    if all(features[0].is_more_important_than(other) for other in features[1:2]):
        return f"{model_name} relies most on {format_important_feature(features[0])}."
    tied = [feature for feature in significant[1:3] if not significant[0].is_more_important_than(feature)]
    if not tied:
        return (
            f"{model_name} relies on {format_important_feature(significant[0])}, which is not shown to lead the rest."
        )
    names = format_list(map(format_important_feature, [significant[0], *tied]))
    return f"{model_name} relies most on {names}, with no clear leader."


def _format_importance_headline(result: FeatureImportance) -> str:
    """Return a headline that names the top features, and warns if MDI ranks the noise probe above real features."""
    advice = "which is measured on rows that the model has not seen"
    if result.probe_names:
        probe = result.get_feature_row(result.probe_names[0])
        table = result.table_without_probes
        significant = table[_find_columns_above_noise(table)]
        outranked_count = int((significant["mdi"] < probe["mdi"]).sum())
        if outranked_count and probe["mdi_rank"] < probe["permutation_rank"]:
            advice = (
                f"not impurity (MDI), which ranks pure noise above {format_count(outranked_count, 'useful column')}"
            )
    return f"{_describe_top_features(result)} Quote permutation importance, {advice}."


def _format_feature_labels(table: pd.DataFrame) -> pd.Series:
    """Return the feature names, with the suffix " (probe)" on noise probes.

    A probe that was renamed to avoid a column's name already has the suffix.
    """
    return table["feature"].mask(table["probe"] & table["feature"].isin(PROBE_NAMES), table["feature"] + " (probe)")


def _select_charted_features(result: FeatureImportance) -> pd.DataFrame:
    """Return the importance rows to chart: the noise probes, then the top features and correlated groups.

    The probes come first, so that they are visible however many features there are.
    """
    ranked = pd.concat([result.table_without_probes, _build_correlated_group_rows(result)]).sort_values(
        "permutation", ascending=False, kind="stable"
    )
    is_selected = (np.arange(len(ranked)) < _MAX_CHART_FEATURES) | (
        (ranked["mdi_rank"] <= _MAX_ALWAYS_CHARTED_MDI_RANK) & ranked["mdi"].notna()
    )
    return pd.concat([result.table[result.table["probe"]], ranked[is_selected]], ignore_index=True)


def _build_correlated_group_rows(result: FeatureImportance) -> pd.DataFrame:
    """Return an importance row for each important group of correlated features, summing its members' MDI and SHAP."""
    t_statistics = {frozenset(cluster.columns): cluster.t_statistic for cluster in result.clusters}
    feature_table = result.table_without_probes.set_index("feature")
    return pd.DataFrame(
        {
            "feature": f"{feature.columns[0]} + {len(feature.columns) - 1} more",
            "probe": False,
            "beats_noise": True,
            "permutation": feature.score_drop.mean,
            "low": feature.score_drop.low,
            "high": feature.score_drop.high,
            "evidence": t_statistics[frozenset(feature.columns)],
            **feature_table.loc[list(feature.columns), ["mdi", "shap"]].sum(),
        }
        for feature in result.important_features
        if len(feature.columns) > 1
    )


def _build_importance_charts(result: FeatureImportance) -> list[list[Chart]]:
    """Return two rows of charts: bars for each importance method, then the t statistics and a rank comparison."""
    table = _select_charted_features(result)
    base = pd.DataFrame(
        {
            "label": _format_feature_labels(table),
            "colour": np.where(table["probe"], PROBE_COLOR, MODEL_COLORS[result.model]),
            "opacity": np.where(_find_columns_above_noise(table) | table["probe"], 1, 0.25),
        }
    )
    label_width = min(base["label"].str.len().max(), charts.MAX_LABEL_WIDTH)

    def build_bar_chart(title: str, axis_title: str, show_labels: bool, **fields: pd.Series) -> Chart:
        bars = base.assign(**fields)
        builder, height = charts.plot_by_label(bars, axis_title, use_bars=True, show_labels=show_labels)
        return builder.build_chart(title, height, relative_width=1.3 + label_width / 22 if show_labels else 1)

    metric = METRICS[result.metric]
    permutation_chart = build_bar_chart(
        "Permutation: the cost of shuffling it",
        f"{capitalize_first(metric.label)} {'lost' if metric.sign > 0 else 'added'}",
        show_labels=True,
        value=table["permutation"],
        low=table["low"],
        high=table["high"],
    )
    secondary_charts = [
        build_bar_chart(title, axis_title, show_labels=False, value=table[method])
        for method, (title, axis_title) in _SECONDARY_METHOD_TITLES.items()
        if method in result.available_methods
    ]
    builder, height = charts.plot_by_label(base.assign(value=table["evidence"]), "Evidence (paired t)")
    builder.add_band(min(-CRITICAL_T_STATISTIC, table["evidence"].min()), CRITICAL_T_STATISTIC, "Noise band")
    second_row = [builder.build_chart("Against noise; grey is the noise band", height)]
    if len(result.available_methods) == len(IMPORTANCE_METHODS):
        second_row.append(_build_rank_comparison_chart(result, max(height, 260)))
    return [[permutation_chart, *secondary_charts], second_row]


def _build_rank_comparison_chart(result: FeatureImportance, height: int) -> Chart:
    """Plot each feature's MDI and SHAP rank against its permutation rank.

    The noise probes and the two features whose MDI rank differs most are labeled.
    """
    table = result.table
    rank_differences = (table["mdi_rank"] - table["permutation_rank"]).abs()
    is_labeled = table["probe"] | table.index.isin(rank_differences[rank_differences > 1].nlargest(2).index)
    method_points = [
        pd.DataFrame(
            {
                "x": table["permutation_rank"],
                "y": table[f"{method}_rank"],
                "name": _format_feature_labels(table),
                "series": name,
            }
        )
        for method, name in (("mdi", "MDI"), ("shap", "SHAP"))
    ]
    labels = [charts.truncate_label(name, 22) for name in table["feature"].where(is_labeled, "")]
    points = pd.concat([method_points[0].assign(label=labels), method_points[1].assign(label="")])
    points["colour"] = np.where(np.tile(table["probe"], 2), PROBE_COLOR, MODEL_COLORS[result.model])
    rank_scale = {"domain": [len(table) + 0.5, 0.5], "nice": False}
    builder = charts.ChartBuilder()
    base = builder.create_layer(points).encode(
        x=charts.build_number_axis(alt.X, "x", "Rank by permutation", "d", **rank_scale),
        y=charts.build_number_axis(alt.Y, "y", "Rank by MDI or SHAP", "d", **rank_scale),
        tooltip=charts.build_tooltips(name="Column", series="Method", y="Its rank", x="Rank by permutation"),
    )
    shape = alt.Shape(
        "series:N",
        title=None,
        legend=alt.Legend(symbolFillColor=charts.NEUTRAL_COLOR),
        scale=alt.Scale(range=["circle", "triangle-up"]),
    )
    alignment = alt.ExprRef(f"datum.x > {len(table) / 2} ? 'left' : 'right'")
    builder.add_layers(
        base.mark_point(size=90, filled=True, opacity=0.85).encode(color=charts.build_literal_color(), shape=shape),
        base.mark_text(dy=-12, fontSize=12, align=alignment).encode(text=alt.Text("label:N")),
    )
    return builder.add_diagonal(1, len(table)).build_chart("Where the methods disagree", height - 30)


def _build_cluster_tables(result: FeatureImportance) -> list[DisplayTable]:
    """Return a list of one table of the clusters of correlated features, or [] if there are none."""
    rows = [
        {
            "Columns": ", ".join(cluster.columns),
            "Association": cluster.min_association,
            "Shuffled together": cluster.together,
            "Sum of each alone": cluster.apart,
            "Beats noise": cluster.beats_noise,
        }
        for cluster in result.clusters
    ]
    return [DisplayTable("Correlated columns", pd.DataFrame(rows))] if rows else []


def build_trimming_view(result: FeatureTrimming, context: AnalysisContext) -> View:
    """Build the view that compares the score with and without the features that are no more important than noise."""
    title = "Can the weak columns go?"
    if not result.dropped_columns or not result.kept_column_count:
        return View(
            title,
            f"{'Every' if result.kept_column_count else 'No'} column beats noise, so there is none to single out.",
        )
    conclusion = {
        ComparisonOutcome.BETTER: "Yes, the model is better without them",
        ComparisonOutcome.EQUIVALENT: "Yes, the model is as good without them",
        ComparisonOutcome.WORSE: "No, together they matter",
    }.get(result.difference.outcome, "There is too little data to tell")
    scores = f"from {format_number(result.score_before)} to {format_number(result.score_after)}"
    view = View(
        title,
        f"{conclusion}: refitted without {format_count(len(result.dropped_columns), 'column')}, "
        f"its {METRICS[result.metric].label} goes {scores} (difference {format_interval(result.difference)}).",
        action=build_exclusion_remedy(context, list(result.dropped_columns), is_tuned=True) if result.is_safe else None,
        notes=(
            f"Dropped: {', '.join(map(quote_name, result.dropped_columns))}.",
            "They were picked on the same folds, so the new score is slightly optimistic.",
        ),
    )
    return _suppress_advice_without_signal(view, context)
