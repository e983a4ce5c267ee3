"""Views of SHAP values: the beeswarm, the dependence plot of one feature and the waterfall of one row."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.explain import ShapDependence, ShapExplanations, Waterfall
from diagnostics.data.calendar_parts import build_part_labels, format_part_name
from diagnostics.data.encoding import bin_into_quintiles, format_value
from diagnostics.formatting import (
    capitalize_first,
    format_count,
    format_names,
    format_number,
    format_percent,
    format_short_names,
    quote_name,
)
from diagnostics.reading.times import TIME_UNIT
from diagnostics.views import charts
from diagnostics.views.charts import NEGATIVE_EFFECT_COLOR, NEUTRAL_COLOR, POSITIVE_EFFECT_COLOR, build_number_axis
from diagnostics.views.view import Chart, DisplayTable, View, build_display_table, filter_messages
from diagnostics.views.weight_notes import describe_weighted_figures
from diagnostics.weighting import fill_weights

_MAX_CHART_FEATURES = 10
_MAX_TABLE_FEATURES = 30
_MAX_LEVELS = 15
_MAX_BEESWARM_ROWS = 300
_MIN_LEVEL_ROW_COUNT = 5  # a judgement: the mean SHAP value of fewer rows is too noisy to report
_MAX_DISCRETE_VALUE_COUNT = 5  # a column with so few distinct values gains nothing from binning into quintiles
_LEVEL_COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", NEUTRAL_COLOR)
_LOG_ODDS_CAPTION = "Log-odds are a probability on a stretched scale: 0 is 50%, +1 is 73% and -1 is 27%."
_SHAP_METHOD_NOTE = (
    "A SHAP value is how far one value moves that row's prediction from the model's average. It describes the "
    "model, not cause and effect. Every row is explained by a fit that never saw it."
)


def _is_probability_scale(result: ShapExplanations | Waterfall) -> bool:
    """Return whether the SHAP values are probabilities, rather than log-odds or units of a regression target."""
    return result.label is not None and not result.is_log_odds


def _get_prediction_formatter(result: Waterfall) -> Callable[[float], str]:
    """Return the function that formats a prediction of `result`: as a percentage if it is a probability."""
    return format_percent if _is_probability_scale(result) else format_number


def _describe_model_output(result: ShapExplanations | Waterfall) -> str:
    """Return a noun phrase for the explained output: the prediction, or a class's probability or log-odds."""
    if result.label is None:
        return "the log of the prediction" if result.is_log_odds else "the prediction"
    return f"the {'log-odds' if result.is_log_odds else 'probability'} of {quote_name(result.label)}"


def _define_log_odds(result: ShapExplanations | Waterfall) -> tuple[str, ...]:
    """Return a caption that defines log-odds, if the SHAP values are in them."""
    return (_LOG_ODDS_CAPTION,) if result.is_log_odds and result.label is not None else ()


def _format_shap_value(result: ShapExplanations | Waterfall, value: float, signed: bool = False) -> str:
    """Format a SHAP value, in percentage points if the explained output is a probability."""
    if _is_probability_scale(result):
        return f"{100 * value:{'+' if signed else ''}z.1f} points"
    return format_number(value, signed)


def _build_gradient_color_encoding(title: str) -> alt.Color:
    """Return a blue-to-orange color encoding of the field `level`, a percentile rank from 0 (low) to 1 (high)."""
    legend = alt.Legend(
        values=[0, 1], labelExpr="datum.value ? 'high' : 'low'", gradientLength=100, titleLimit=160, orient="right"
    )
    return alt.Color(
        "level:Q",
        title=charts.truncate_label(title, 40),
        scale=alt.Scale(domain=[0, 1], range=["#0072B2", "#E69F00"], interpolate="rgb"),
        legend=legend,
    )


def _compute_beeswarm_offsets(values: pd.Series) -> pd.Series:
    """Return a vertical offset in [-1, 1] for each value, so that points with similar values do not overlap."""
    bin_indices = pd.cut(values, 50, labels=False)
    index_in_bin = values.groupby(bin_indices).cumcount()
    return np.where(index_in_bin % 2, 1, -1) * ((index_in_bin + 1) // 2) / max(4, index_in_bin.max() / 2 + 1)


def _compute_level_effects(
    result: ShapExplanations, context: AnalysisContext, feature: str
) -> tuple[pd.Series, pd.Series]:
    """Return each explained row's level of `feature`, and the mean SHAP value by level in ascending order.

    A level is a category, a value of a calendar part, or a quintile. Rare levels are omitted from the means.
    """
    values = _list_feature_aspects(result, context, feature)[0]
    if not _is_discrete(values):
        values = bin_into_quintiles(values, context.dataset.get_column_unit(feature))
    levels = values.astype(object).map(format_value)
    return levels, _rank_frequent_levels(result, feature, levels)


def _rank_frequent_levels(result: ShapExplanations, feature: str, levels: pd.Series) -> pd.Series:
    """Return the mean SHAP value of `feature` in each level that has enough rows, in ascending order."""
    effects = _average_effects_by_level(result, feature, levels)
    is_frequent = effects["size"] >= min(_MIN_LEVEL_ROW_COUNT, effects["size"].max())
    return effects.loc[is_frequent, "mean"].sort_values()


def _average_effects_by_level(result: ShapExplanations, feature: str, levels: pd.Series) -> pd.DataFrame:
    """Return the row count (size) and the weighted mean SHAP value (mean) of `feature`, indexed by level."""
    weights = pd.Series(fill_weights(result.weights, len(levels)), levels.index)
    weighted_sums = (result.shap_values[feature] * weights).groupby(levels).sum()
    return pd.DataFrame({"size": weights.groupby(levels).size(), "mean": weighted_sums / weights.groupby(levels).sum()})


def _list_feature_aspects(result: ShapExplanations, context: AnalysisContext, feature: str) -> list[pd.Series]:
    """Return the explained rows' values of `feature`, and for a date the labels of each of its calendar parts.

    The aspect that accounts for most of the variance in the SHAP values is first.
    """
    values = context.dataset.train.loc[result.rows["row"], feature].reset_index(drop=True)
    if not (parts := context.dataset.get_calendar_parts(feature)):
        return [values]
    effects = result.shap_values[feature]

    def compute_residual_variance(aspect: pd.Series) -> float:
        groups = effects.groupby(aspect if _is_discrete(aspect) else bin_into_quintiles(aspect), observed=True)
        return float(np.square(effects - groups.transform("mean")).sum() / max(1, aspect.count() - groups.ngroups))

    part_labels = [
        build_part_labels(part, values).cat.as_ordered().rename(format_part_name(feature, part)) for part in parts
    ]
    return sorted([values, *part_labels], key=compute_residual_variance)


def _is_discrete(values: pd.Series) -> bool:
    """Return whether `values` is categorical, or has few enough distinct values to be plotted as categories."""
    return isinstance(values.dtype, pd.CategoricalDtype) or values.nunique() <= _MAX_DISCRETE_VALUE_COUNT


def build_beeswarm_view(result: ShapExplanations, context: AnalysisContext) -> View:
    """Build the view of the SHAP values of the most important features, over all explained rows."""
    level_effects = {
        name: _compute_level_effects(result, context, name) for name in result.ranked_features[:_MAX_TABLE_FEATURES]
    }
    table = pd.DataFrame(
        {
            "Column": name,
            "Lowers it most": effects.index[0],
            "Mean effect there": effects.iloc[0],
            "Raises it most": effects.index[-1],
            "Mean effect": effects.iloc[-1],
        }
        for name, (_, effects) in level_effects.items()
    )
    top_feature = table.iloc[0]
    row_step = math.ceil(len(result.rows) / _MAX_BEESWARM_ROWS)
    charted_effects = dict(list(level_effects.items())[:_MAX_CHART_FEATURES])
    return View(
        title="All rows",
        headline=(
            f"{format_short_names([top_feature['Column']])} moves {_describe_model_output(result)} most: "
            f"{quote_name(top_feature['Raises it most'])} raises it, "
            f"and {quote_name(top_feature['Lowers it most'])} lowers it. "
            "Check that the directions make sense."
        ),
        chart_builder=lambda: [[_build_beeswarm_chart(result, context, charted_effects, row_step)]],
        captions=_define_log_odds(result),
        tables=(DisplayTable("Which way each column pushes", table),),
        notes=filter_messages(
            f"Explained: {len(result.rows):,} of the {result.held_out_row_count:,} held-out rows; "
            f"{len(result.rows[::row_step]):,} are drawn. A category's labels that push furthest are named, "
            "and its dots are coloured by the way that their label pushes. Grey dots are missing values.",
            describe_weighted_figures(context.settings, "The order and the mean effects", "Each dot is one row."),
        ),
        method_notes=(_SHAP_METHOD_NOTE,),
    )


def _build_beeswarm_chart(
    result: ShapExplanations,
    context: AnalysisContext,
    level_effects: dict[str, tuple[pd.Series, pd.Series]],
    row_step: int,
) -> Chart:
    """Build a beeswarm chart of SHAP values, with one line of points per feature and a point per `row_step` rows.

    `level_effects` maps each feature to the result of `_compute_level_effects`. A numeric feature is colored by its
    percentile rank, and a categorical one by the sign of its level's mean SHAP value.
    """
    categorical_features = {
        name for name in level_effects if _list_feature_aspects(result, context, name)[0].dtype == "category"
    }
    labels, point_frames, annotations = charts.wrap_labels(level_effects), [], []
    for (name, (levels, effects)), label in zip(level_effects.items(), labels, strict=True):
        values = result.shap_values[name][::row_step]
        points = pd.DataFrame(
            {
                "label": label,
                "x": values,
                "offset": _compute_beeswarm_offsets(values).round(2),
                "name": levels[::row_step],
            }
        )
        if name in categorical_features:
            is_positive_level = values.groupby(levels[::row_step]).transform("mean") > 0
            points["colour"] = np.where(is_positive_level, POSITIVE_EFFECT_COLOR, NEGATIVE_EFFECT_COLOR)
            lowest_level, highest_level = (charts.truncate_label(effects.index[index], 28) for index in (0, -1))
            if len(effects) > 1:
                annotations += [(label, f"← {lowest_level}", "right"), (label, f"{highest_level} →", "left")]
        else:
            points["level"] = result.encoded_features[name].rank(pct=True).round(2)[::row_step]
            points["colour"] = pd.Series(NEUTRAL_COLOR, points.index).where(points["level"].isna())
        point_frames.append(points)
    builder, label_axis = charts.ChartBuilder(), charts.build_label_axis(labels)
    base = builder.create_layer(pd.concat(point_frames)).encode(
        x=build_number_axis(alt.X, "x", f"Effect on {_describe_model_output(result)}", padding=20),
        y=label_axis,
        yOffset=alt.YOffset("offset:Q", scale=alt.Scale(domain=[-1.2, 3] if annotations else [-1.2, 1.2])),
        tooltip=charts.build_tooltips(name="Value", x="SHAP"),
    )
    builder.add_layers(
        base.transform_filter("isValid(datum.colour)").mark_circle(size=22).encode(color=charts.build_literal_color())
    )
    if len(categorical_features) < len(level_effects):
        numeric_layer = base.transform_filter("isValid(datum.level)").mark_circle(size=22, opacity=0.8)
        builder.add_layers(numeric_layer.encode(color=_build_gradient_color_encoding("A number's value")))
    if annotations:
        annotation_layer = builder.create_layer(
            pd.DataFrame(annotations, columns=["label", "name", "side"]).assign(x=0.0)
        )
        alignment, x_offset = alt.ExprRef("datum.side"), alt.ExprRef("datum.side == 'left' ? 6 : -6")
        builder.add_layers(
            annotation_layer.mark_text(align=alignment, dx=x_offset, dy=-11, fontSize=12).encode(
                x=alt.X("x:Q"), y=label_axis, text=alt.Text("name:N")
            )
        )
    return builder.add_reference_line("x", 0).build_chart(
        "Each dot is a row", max(charts.compute_rows_height(labels), 34 * len(labels)), has_independent_colors=True
    )


def _group_rare_levels(values: pd.Series, max_level_count: int) -> pd.Series:
    """Format `values` as text, and replace all but the `max_level_count` most frequent with "(others)"."""
    labels = values.astype(object).map(format_value)
    return labels.where(labels.isin(labels.value_counts().index[:max_level_count]), "(others)")


def build_dependence_view(dependence: ShapDependence, context: AnalysisContext) -> View:
    """Build the view of one feature's SHAP values against its values. A date is shown by each calendar part too."""
    result, feature = dependence.explanations, dependence.feature
    aspects = _list_feature_aspects(result, context, feature)
    unit = context.dataset.get_column_unit(feature)
    tables = [
        _summarize_level_effects(result, feature, _assign_levels(result, feature, values, unit)) for values in aspects
    ]
    _, effects = _compute_level_effects(result, context, feature)
    titles = [f"Mean effect, by {values.name}" for values in aspects] if len(aspects) > 1 else ["Mean effect"]
    headings = {"level": "Value", "size": "Rows", "mean": "Mean SHAP"}
    return View(
        title="One column",
        headline=(
            f"{quote_name(aspects[0].name)} moves {_describe_model_output(result)} "
            f"by {_format_shap_value(result, effects.iloc[0], signed=True)} on average "
            f"at {quote_name(effects.index[0])}, "
            f"and by {_format_shap_value(result, effects.iloc[-1], signed=True)} at {quote_name(effects.index[-1])}."
        ),
        chart_builder=lambda: [[_build_dependence_chart(dependence, context, values)] for values in aspects],
        captions=_define_log_odds(result),
        tables=tuple(
            build_display_table(title, table, headings, is_collapsed=index > 0)
            for index, (title, table) in enumerate(zip(titles, tables, strict=True))
        ),
        notes=filter_messages(
            not _is_discrete(aspects[0])
            and aspects[0].isna().any()
            and "Rows where it is missing are in the table only.",
            len(aspects) > 1 and "Every chart shows the effect of the whole date, arranged by one of its parts.",
            describe_weighted_figures(context.settings, "The mean effects"),
        ),
        method_notes=(
            _SHAP_METHOD_NOTE,
            "The colour is the column that shap estimates to interact with this one most.",
        ),
    )


def _is_calendar_aspect(values: pd.Series) -> bool:
    """Return whether `values` are the labels of a calendar part. No table column is an ordered Categorical."""
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.dtype.ordered)


def _assign_levels(result: ShapExplanations, feature: str, values: pd.Series, unit: str | None) -> pd.Series:
    """Return each row's level as text: its calendar label, its category, or its quintile.

    Of many categories, those with the lowest and the highest mean effect are kept, and the rest become "(others)".
    """
    levels = (values if _is_discrete(values) else bin_into_quintiles(values, unit)).astype(object).map(format_value)
    if _is_calendar_aspect(values) or levels.nunique() <= _MAX_LEVELS:
        return levels
    ranked_levels, side_count = _rank_frequent_levels(result, feature, levels).index, _MAX_LEVELS // 2
    return levels.where(levels.isin([*ranked_levels[:side_count], *ranked_levels[-side_count:]]), "(others)")


def _summarize_level_effects(result: ShapExplanations, feature: str, levels: pd.Series) -> pd.DataFrame:
    """Return each level's row count and mean SHAP value, in ascending order of the mean."""
    return _average_effects_by_level(result, feature, levels).sort_values("mean").rename_axis("level").reset_index()


def _build_dependence_chart(dependence: ShapDependence, context: AnalysisContext, values: pd.Series) -> Chart:
    """Chart the feature's SHAP values against `values`, colored by its interaction feature."""
    result, interaction_feature = dependence.explanations, dependence.interaction_feature
    effects, unit = result.shap_values[dependence.feature], context.dataset.get_column_unit(dependence.feature)
    points = pd.DataFrame({"effect": effects, "name": values.astype(object).map(format_value)})
    has_level_rows = _is_discrete(values) and not _is_calendar_aspect(values)
    if has_level_rows:
        levels = _assign_levels(result, dependence.feature, values, unit)
        sorted_levels = _summarize_level_effects(result, dependence.feature, levels)["level"]
        labels = charts.wrap_labels(sorted_levels)
        points["label"] = levels.map(dict(zip(sorted_levels, labels, strict=True)))
        points["offset"] = effects.groupby(levels).transform(_compute_beeswarm_offsets)
        position_encodings = {
            "x": build_number_axis(alt.X, "effect", f"Effect on {_describe_model_output(result)}"),
            "y": charts.build_label_axis(labels),
            "yOffset": alt.YOffset("offset:Q", scale=alt.Scale(domain=[-1.3, 1.3])),
        }
        height = max(160, charts.compute_rows_height(labels) + 14 * len(labels))
    else:
        points["x"], x = _build_feature_axis(values, unit)
        position_encodings = {"x": x, "y": build_number_axis(alt.Y, "effect", "SHAP value")}
        height = charts.DEFAULT_HEIGHT
    color: alt.Color | alt.ColorValue = alt.ColorValue(NEUTRAL_COLOR)
    if interaction_feature:
        interaction_values = context.dataset.train.loc[result.rows["row"], interaction_feature]
        color = _add_interaction_color(points, interaction_values.reset_index(drop=True))
    builder = charts.ChartBuilder()
    dots = builder.create_layer(points).mark_circle(size=30, opacity=0.7)
    builder.add_layers(
        dots.encode(**position_encodings, color=color, tooltip=charts.build_tooltips(name="Value", effect="SHAP"))
    )
    title = str(values.name) + (f", coloured by {interaction_feature}" if interaction_feature else "")
    return builder.add_reference_line("x" if has_level_rows else "y", 0).build_chart(title, height)


def _build_feature_axis(values: pd.Series, unit: str | None) -> tuple[pd.Series, alt.X]:
    """Return a feature's plottable values and their x encoding: calendar labels, hours, timestamps or floats."""
    title = charts.truncate_label(str(values.name))
    if _is_calendar_aspect(values):
        axis = alt.Axis(labelAngle=0, labelOverlap=True)
        labels = values.astype(object).map(format_value)
        return labels, alt.X("x:O", title=title, sort=list(values.cat.categories), axis=axis)
    if unit == TIME_UNIT:
        return values / 3600, build_number_axis(alt.X, "x", f"{title}, in hours")
    if values.dtype.kind == "M":
        return values.dt.strftime("%Y-%m-%dT%H:%M:%S"), alt.X("x:T", title=title)
    return values.astype(float), build_number_axis(alt.X, "x", title, "f")  # "f": no thousands separator in years


def _add_interaction_color(points: pd.DataFrame, interaction_values: pd.Series) -> alt.Color:
    """Add a column for the interaction feature to `points` in place, and return the color encoding that reads it."""
    if isinstance(interaction_values.dtype, pd.CategoricalDtype):
        levels = _group_rare_levels(interaction_values, len(_LEVEL_COLORS) - 1)
        points["series"] = levels.map(lambda level: charts.truncate_label(level, 24))
        colors = dict(zip(sorted(points["series"].unique()), _LEVEL_COLORS, strict=False))
        return charts.build_series_color_encoding(colors)
    points["level"] = interaction_values.rank(pct=True).fillna(0.5)
    return _build_gradient_color_encoding(str(interaction_values.name))


def build_waterfall_view(result: Waterfall) -> View:
    """Build the view of each feature's SHAP contribution to one row's prediction."""
    magnitudes = result.contributions["shap"].abs().sort_values(ascending=False, kind="stable")
    contributions = result.contributions.loc[magnitudes.index]
    largest = contributions.iloc[0]
    format_prediction = _get_prediction_formatter(result)
    is_edited = bool(contributions["edited"].any())
    edit_text = (
        f"With your edits, {_describe_model_output(result)} "
        f"goes from {format_prediction(result.original_prediction)} to {format_prediction(result.prediction)}."
    )
    probability_text = ""
    if result.probabilities:
        probability, original_probability = map(format_percent, result.probabilities)
        edit_text += f" As a probability, that is from {original_probability} to {probability}."
        probability_text = f", a probability of {probability}"
    if result.edited_class:
        adverb = "still" if result.edited_class == result.predicted_class else "now"
        edit_text += f" The model {adverb} predicts {quote_name(result.edited_class)}."
    row_name = f"row {result.row_index + 1:,}"
    if result.row_identifier:
        row_name = f"{format_short_names([result.row_identifier])} ({row_name})"
    value_text = format_prediction(result.prediction) + probability_text
    prediction_text = f"For {row_name}, {_describe_model_output(result)} is {value_text}; "
    if result.predicted_class:
        prediction_text += f"the model predicts {quote_name(result.predicted_class)}, and "
    prediction_text += f"the actual value is {quote_name(result.actual)}."
    direction = "raises" if largest["shap"] > 0 else "lowers"
    feature_text = f"{format_short_names([largest['feature']])} at {quote_name(largest['value'])}"
    effect_text = f"{feature_text} {direction} it most, by {_format_shap_value(result, abs(largest['shap']))}."
    out_of_range_features = list(contributions.loc[contributions["outside"], "feature"])
    return View(
        title="One row",
        warnings=filter_messages(
            bool(out_of_range_features)
            and f"Outside the training range, where the model has seen no rows: {format_names(out_of_range_features)}."
        ),
        holdout_summary="" if is_edited else _describe_prediction_discrepancy(result),
        headline=edit_text if is_edited else f"{prediction_text} {effect_text}",
        chart_builder=lambda: [[_build_waterfall_chart(result, contributions)]],
        captions=_define_log_odds(result),
        tables=(
            build_display_table(
                "Contributions", contributions, {"feature": "Column", "value": "Value", "shap": "SHAP"}
            ),
        ),
        notes=filter_messages(
            is_edited and "A what-if shows how the model responds, not what would happen to a real case."
        ),
        method_notes=(
            _SHAP_METHOD_NOTE,
            "The bars run from the model's average to this row's prediction. That comes from the fold that held "
            "the row out. Row 1 is the first under the header.",
        ),
    )


def _describe_prediction_discrepancy(result: Waterfall) -> str:
    """Return a note if the row's held-out and explained predictions differ visibly, or else an empty string."""
    if result.held_out_prediction is None:
        return ""
    format_prediction = _get_prediction_formatter(result)
    held_out_text = format_prediction(result.held_out_prediction)
    if held_out_text == format_prediction(result.original_prediction):
        return ""
    return (
        f"The Threshold page and the downloads have {held_out_text} for this row, from other trees that "
        "never saw it. The gap shows how unsteady one row's prediction is; more trees narrow it."
    )


def _build_waterfall_chart(result: Waterfall, contributions: pd.DataFrame) -> Chart:
    """Chart cumulative SHAP values from the base value to the prediction, summing the smallest into one bar.

    `contributions` must be sorted by descending absolute SHAP value.
    """
    format_prediction = _get_prediction_formatter(result)
    largest, remaining = contributions[:_MAX_CHART_FEATURES], contributions[_MAX_CHART_FEATURES:]
    steps = pd.DataFrame({"name": largest["feature"] + " = " + largest["value"], "value": largest["shap"]})
    if len(remaining):
        steps.loc[-1] = [format_count(len(remaining), "other column"), remaining["shap"].sum()]
    steps["end"] = result.base_value + steps["value"][::-1].cumsum()
    steps = steps.assign(start=steps["end"] - steps["value"], label=charts.wrap_labels(steps["name"]))
    steps["colour"] = np.where(steps["value"] > 0, POSITIVE_EFFECT_COLOR, NEGATIVE_EFFECT_COLOR)
    steps["text"] = [_format_shap_value(result, value, signed=True) for value in steps["value"]]
    steps["right"] = steps[["start", "end"]].max(axis=1)
    builder = charts.ChartBuilder()
    base = builder.create_layer(steps).encode(
        y=charts.build_label_axis(steps["label"]), tooltip=charts.build_tooltips(name="Cell", value="SHAP")
    )
    x = build_number_axis(
        alt.X,
        "start",
        capitalize_first(_describe_model_output(result)),
        "%" if _is_probability_scale(result) else None,
        padding=90,
    )
    builder.add_layers(
        base.mark_bar(size=18).encode(x=x, x2=alt.X2("end:Q"), color=charts.build_literal_color()),
        base.mark_text(align="left", dx=6).encode(x=alt.X("right:Q"), text=alt.Text("text:N")),
    )
    builder.add_reference_line("x", result.base_value)
    builder.add_reference_line("x", result.prediction, format_prediction(result.prediction))
    return builder.build_chart(
        f"From the average, {format_prediction(result.base_value)}, to this row, from the bottom up",
        charts.compute_rows_height(steps["label"]),
    )
