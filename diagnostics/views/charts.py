"""Chart primitives for the views, built with Altair.

Field names are fixed, and user-supplied names appear only as values or titles, because Vega parses `a.b` as a path.
Every encoding is a channel object, such as `alt.X("x:Q")` or `alt.YValue(0)`. For a plain string or `alt.value`, Altair
hashes its whole schema on each call.
"""

import json
import math
import textwrap
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.views.view import CI_HEADINGS, Chart

# The Okabe-Ito palette plus a violet: distinguishable with color blindness, and on light and dark backgrounds.
MODEL_COLORS = {
    "yours": "#7B4FC9",
    "tree": "#E69F00",
    "bagging": "#56B4E9",
    "forest": "#009E73",
    "extra-trees": "#0072B2",
    "linear": "#CC79A7",
    "boosting": "#9C7A3C",
    "constant": "#8A8F98",
}
CHALLENGER_COLORS = ("#E0529C", "#B8A800", "#1AA7A7")  # repeated if there are more
PROBE_COLOR = "#D55E00"  # for the noise probes alone
ALERT_COLOR = "#D1242F"  # for what is wrong, as on a critical finding
NEUTRAL_COLOR = "#8A8F98"
POSITIVE_EFFECT_COLOR = "#CC79A7"
NEGATIVE_EFFECT_COLOR = "#56B4E9"
FOREGROUND_COLOR = "currentColor"
DEFAULT_HEIGHT = 280
_LINE_BREAK = "\u200b"  # a zero-width space, at which the label axis splits a label into lines
MAX_LABEL_WIDTH = 26
_MAX_LEGEND_ROW_LENGTH = 44  # characters that fit above a chart of half the page's width
_VEGA_CONFIG = {
    "aria": False,  # ARIA descriptions insert titles into expressions, which a quotation mark breaks
    "axis": {
        "labelFontSize": 14,
        "titleFontSize": 14,
        "titleFontWeight": "normal",
        "labelColor": FOREGROUND_COLOR,
        "titleColor": FOREGROUND_COLOR,
    },
    "legend": {
        "labelFontSize": 14,
        "titleFontSize": 14,
        "labelColor": FOREGROUND_COLOR,
        "titleColor": FOREGROUND_COLOR,
        "orient": "top",
    },
    "text": {"fontSize": 14, "color": FOREGROUND_COLOR},
    "view": {"stroke": None},
}


def assign_model_colors(model_names: Iterable[str]) -> dict[str, str]:
    """Return each model's color. Challengers take theirs in the order of `model_names`."""
    challenger_colors = cycle(CHALLENGER_COLORS)
    return {name: MODEL_COLORS.get(name) or next(challenger_colors) for name in dict.fromkeys(model_names)}


class ChartBuilder:
    """Builder of a layered Vega-Lite chart whose data is stored in named datasets.

    Altair rejects inline data of over 5,000 rows, and is slow to copy it.
    """

    def __init__(self, has_shared_labels: bool = False) -> None:
        self._has_shared_labels = has_shared_labels
        self._datasets: dict[str, Any] = {}
        self._layers: list[Any] = []
        self._selection_field = ""

    def create_layer(self, frame: pd.DataFrame | Mapping[str, Any]) -> Any:
        """Register `frame` as a named dataset, and return an Altair chart over it to pass to `add_layers`."""
        name = f"table{len(self._datasets)}"
        columns = {field: map(_to_json_value, values) for field, values in frame.items()}
        self._datasets[name] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return alt.Chart(alt.NamedData(name))

    def add_layers(self, *layers: Any) -> ChartBuilder:
        self._layers += layers
        return self

    def add_reference_line(self, channel: str, value: float, label: str = "") -> ChartBuilder:
        """Add a dashed line at `value` on the axis `channel` ("x" or "y"), with an optional label at the top."""
        position = {"x": alt.X, "y": alt.Y}[channel]("at:Q")
        base = self.create_layer({"at": [float(value)], "label": [label]}).encode(position)
        self.add_layers(base.mark_rule(color=FOREGROUND_COLOR, strokeDash=[4, 4], opacity=0.6))
        if label:
            top = alt.YValue(0)  # type: ignore[no-untyped-call]
            self.add_layers(base.mark_text(baseline="bottom", dy=-3).encode(y=top, text=alt.Text("label:N")))
        return self

    def add_extent(self, channel: str, low: float, high: float) -> ChartBuilder:
        """Make the axis `channel` ("x" or "y") include `low` and `high`, by adding invisible points."""
        position = {"x": alt.X, "y": alt.Y}[channel]("at:Q")
        return self.add_layers(
            self.create_layer({"at": [float(low), float(high)]}).mark_rule(opacity=0).encode(position)
        )

    def add_marker(self, x: float, y: float, label: str, is_label_on_left: bool = False) -> ChartBuilder:
        """Add a labeled diamond marker at (`x`, `y`)."""
        base = self.create_layer({"x": [float(x)], "y": [float(y)], "label": [label]}).encode(
            x=alt.X("x:Q"), y=alt.Y("y:Q")
        )
        text = base.mark_text(align="right" if is_label_on_left else "left", dy=18).encode(text=alt.Text("label:N"))
        return self.add_layers(
            base.mark_point(shape="diamond", size=170, filled=True, color=FOREGROUND_COLOR, opacity=1), text
        )

    def add_band(self, low: float, high: float, label: str) -> ChartBuilder:
        """Add a grey band from `low` to `high` on the x axis, behind all other layers, with `label` as its tooltip."""
        base = self.create_layer({"low": [float(low)], "high": [float(high)], "label": [label]})
        band = base.mark_rect(color=NEUTRAL_COLOR, opacity=0.22).encode(
            x=alt.X("low:Q"), x2=alt.X2("high:Q"), tooltip=alt.Tooltip("label:N")
        )
        self._layers.insert(0, band)
        return self

    def add_row_bands(self, frame: pd.DataFrame, labels: Iterable[str]) -> ChartBuilder:
        """Add a grey band from `low` to `high` behind the row of each `label` in `frame`. `labels` are the axis's."""
        bands = self.create_layer(frame).mark_rect(color=NEUTRAL_COLOR, opacity=0.22, height=30)
        self._layers.insert(0, bands.encode(x=alt.X("low:Q"), x2=alt.X2("high:Q"), y=build_label_axis(labels)))
        return self

    def add_diagonal(self, low: float, high: float) -> ChartBuilder:
        """Add the dashed line y = x from `low` to `high`."""
        line = self.create_layer({"at": [float(low), float(high)]}).mark_line(
            color=FOREGROUND_COLOR, strokeDash=[4, 4], opacity=0.5, strokeWidth=1
        )
        return self.add_layers(line.encode(x=alt.X("at:Q"), y=alt.Y("at:Q")))

    def add_click_selection(self, frame: pd.DataFrame, field: str, tooltip: list[alt.Tooltip]) -> ChartBuilder:
        """Make a click select the `field` value of the nearest row of `frame`. This must be the last layer added."""
        self._selection_field = field
        return self.add_layers(
            self.create_layer(frame)
            .mark_rule(opacity=0, cursor="pointer")
            .encode(x=alt.X(f"{field}:Q"), tooltip=tooltip)
        )

    def build_chart(
        self, title: str, height: int = DEFAULT_HEIGHT, relative_width: float = 1, has_independent_colors: bool = False
    ) -> Chart:
        """Return the layers and their datasets as a Chart with a JSON-compatible Vega-Lite specification."""
        spec = _combine_layers(self._layers)
        if has_independent_colors:
            spec["resolve"] = {"scale": {"color": "independent"}}
        if self._selection_field:
            select = {
                "type": "point",
                "fields": [self._selection_field],
                "nearest": True,
                "toggle": False,
                "clear": False,
            }
            spec["layer"][-1]["params"] = [{"name": self._selection_field, "select": select}]
        layout = {"height": height, "autosize": {"type": "fit-x", "contains": "padding"}, "config": _VEGA_CONFIG}
        json_spec = json.loads(json.dumps(spec | layout | {"datasets": self._datasets}))
        return Chart(title, json_spec, relative_width, self._selection_field, self._has_shared_labels)


def _combine_layers(layers: list[Any]) -> dict[str, Any]:
    """Return the Vega-Lite specification of `layers`, with `data` at the top level if they all share it.

    `alt.layer` gives the same result, but deep-copies every layer several times.
    """
    layer_specs = [layer.to_dict(validate=False, context={"top_level": False}) for layer in layers]
    data = layer_specs[0]["data"]
    if any(spec["data"] != data for spec in layer_specs):
        return {"layer": layer_specs}
    for spec in layer_specs:
        del spec["data"]
    return {"layer": layer_specs, "data": data}


def _to_json_value(value: Any) -> Any:
    """Convert a scalar to a JSON value, with floats at 6 significant digits and None for NaN or infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return None if pd.isna(value) else value


def truncate_label(text: str, max_width: int = 70) -> str:
    """Shorten `text` to about `max_width` with an ellipsis in the middle, since long names often differ at the end."""
    text = " ".join(text.split())
    fitting_length = max_width * len(text) // max(1, _estimate_display_width(text))
    max_length = max(4, min(max_width, fitting_length))
    if len(text) <= max_length:
        return text
    head_length = max_length // 3
    return f"{text[:head_length]}…{text[head_length + 1 - max_length :]}"


def _estimate_display_width(text: str) -> int:
    """Estimate the width of `text` in lowercase characters. Capitals and East Asian characters are wider."""
    return round(sum(map(_estimate_character_width, text)))


def _estimate_character_width(character: str) -> float:
    """Return the width of `character` relative to a lowercase letter."""
    if east_asian_width(character) in "WF":
        return 2
    return 1.3 if character.isupper() else 1


def wrap_labels(labels: Iterable[str], max_lines: int = 3) -> list[str]:
    """Wrap each axis label to at most `max_lines` lines, keeping the start and the end of a longer label.

    Distinct labels stay distinct: a collision is resolved with trailing spaces.
    """
    wrapped_labels: dict[str, str] = {}
    labels = list(labels)
    for label in dict.fromkeys(labels):
        width = MAX_LABEL_WIDTH * len(label) // max(1, _estimate_display_width(label))
        lines = textwrap.wrap(label, width or 1) or [label]
        if len(lines) > max_lines:
            remainder = " ".join(lines[max_lines - 1 :])
            lines = [*lines[: max_lines - 1], truncate_label(remainder, MAX_LABEL_WIDTH)]
        text = _LINE_BREAK.join(lines)
        while text in wrapped_labels.values():
            text += " "
        wrapped_labels[label] = text
    return [wrapped_labels[label] for label in labels]


def compute_rows_height(labels: Iterable[str]) -> int:
    """Return the height in pixels of a chart with one row for each distinct wrapped label."""
    distinct_labels = set(labels)
    return len(distinct_labels) * (12 + 15 * max(label.count(_LINE_BREAK) + 1 for label in distinct_labels))


def build_label_axis(labels: Iterable[str], show_labels: bool = True) -> alt.Y:
    """Return a categorical y encoding of the field `label`, with rows in the order of `labels`."""
    split_expression = f"split(datum.value, '{_LINE_BREAK}')"
    axis = alt.Axis(
        labelExpr=split_expression,
        labelLimit=320,
        labelOverlap=False,
        labelFlush=False,
        labels=show_labels,
        ticks=False,
        labelPadding=8,
    )
    return alt.Y("label:N", title=None, axis=axis, scale=alt.Scale(domain=list(dict.fromkeys(labels))))


def build_number_axis(channel: Any, field: str, title: str, number_format: str | None = None, **scale: Any) -> Any:
    """Return a quantitative encoding of `field` on `channel` (alt.X or alt.Y). `scale` is passed to alt.Scale.

    `number_format` should leave the precision to Vega, as "%" does. A fixed precision gives repeated tick labels.
    """
    min_tick_step = 1 if number_format == "d" else alt.Undefined
    axis = alt.Axis(tickCount=5, tickMinStep=min_tick_step, labelFlush=False, format=number_format or alt.Undefined)
    return channel(
        f"{field}:Q",
        title=truncate_label(title),
        axis=axis,
        scale=alt.Scale(**(scale if "type" in scale else {"zero": False, **scale})),
    )


def build_tooltips(**fields: str) -> list[alt.Tooltip]:
    """Return a tooltip for each `field="Title"`. The fields `label`, `name` and `series` are text, others numeric."""
    return [
        alt.Tooltip(f"{field}:N", title=title)
        if field in ("label", "name", "series")
        else alt.Tooltip(f"{field}:Q", title=title, format=".6~r")
        for field, title in fields.items()
    ]


def build_literal_color() -> alt.Color:
    """Return a color encoding that takes the field `colour` as it is, without a scale."""
    return alt.Color("colour:N", scale=None)


def build_series_color_encoding(colors: Mapping[str, str]) -> alt.Color:
    """Return a color encoding of the field `series`, with a legend if `colors` has more than one series."""
    scale = alt.Scale(domain=list(colors), range=list(colors.values()))
    column_count = 2 if sum(map(len, colors)) > _MAX_LEGEND_ROW_LENGTH else 0  # 0 puts them all in one row
    legend = alt.Legend(title=None, labelLimit=260, symbolOpacity=1, columns=column_count) if len(colors) > 1 else None
    return alt.Color("series:N", scale=scale, legend=legend)


def plot_by_label(
    frame: pd.DataFrame,
    axis_title: str,
    use_bars: bool = False,
    number_format: str | None = None,
    show_labels: bool = True,
    max_lines: int = 3,
) -> tuple[ChartBuilder, int]:
    """Plot a point or a horizontal bar for each row of `frame`. Return the builder and the height in pixels.

    `frame` has the columns `label`, `value` and `colour`, and optionally `opacity` and the interval `low`, `high`.
    """
    frame = frame.assign(name=frame["label"], label=wrap_labels(frame["label"], max_lines))
    interval_tooltips = CI_HEADINGS if "low" in frame else {}
    builder = ChartBuilder(has_shared_labels=not show_labels)
    base = builder.create_layer(frame).encode(
        y=build_label_axis(frame["label"], show_labels),
        tooltip=build_tooltips(name="Name", value="Value", **interval_tooltips),
    )
    x = build_number_axis(alt.X, "value", axis_title, number_format, zero=use_bars, padding=0 if use_bars else 12)
    if use_bars:
        # The outline stays opaque, so that a faded bar shows on a dark background.
        opacity = alt.FillOpacity("opacity:Q", scale=None) if "opacity" in frame else alt.FillOpacityValue(1)
        outline = alt.Stroke("colour:N", scale=None)
        bars = base.mark_bar(size=17, strokeWidth=1.5)
        builder.add_layers(bars.encode(x=x, color=build_literal_color(), fillOpacity=opacity, stroke=outline))
    else:
        builder.add_layers(base.mark_circle(size=170, opacity=1).encode(x=x, color=build_literal_color()))
    if interval_tooltips:
        whisker = base.mark_rule(strokeWidth=1.5 if use_bars else 3).encode(x=alt.X("low:Q"), x2=alt.X2("high:Q"))
        builder.add_layers(
            whisker.encode(color=alt.ColorValue(FOREGROUND_COLOR) if use_bars else build_literal_color())
        )
    return builder, compute_rows_height(frame["label"])


def plot_lines(
    frame: pd.DataFrame, colors: Mapping[str, str], x: Any, y: Any, show_points: bool = True
) -> ChartBuilder:
    """Plot a line of `y` against `x` for each `series` in `frame`, with a band if it has `low` and `high` columns."""
    builder = ChartBuilder()
    base = builder.create_layer(frame).encode(x=x, color=build_series_color_encoding(colors))
    if "low" in frame:
        builder.add_layers(base.mark_area(opacity=0.15).encode(y=alt.Y("low:Q"), y2=alt.Y2("high:Q")))
    line = base.encode(y=y, tooltip=build_tooltips(series="Series", x="At", y="Value"))
    ordered_line = line.encode(order=alt.Order("order:Q")) if "order" in frame else line
    builder.add_layers(ordered_line.mark_line(strokeWidth=2.5))
    return builder.add_layers(line.mark_circle(size=36, opacity=1)) if show_points else builder


def plot_histogram(frame: pd.DataFrame, colors: Mapping[str, str], x: Any, y: Any) -> ChartBuilder:
    """Plot overlaid histograms, one for each `series` in `frame`. The columns `low` and `high` are the bin edges."""
    builder = ChartBuilder()
    bars = builder.create_layer(frame).mark_rect(opacity=0.65 if len(colors) > 1 else 1)
    tooltip = build_tooltips(series="Series", low="Lowest", high="Highest", rows="Rows")
    return builder.add_layers(
        bars.encode(
            x=x, x2=alt.X2("high:Q"), y=y, y2=alt.Y2Datum(0), color=build_series_color_encoding(colors), tooltip=tooltip
        )
    )


def plot_heatmap(frame: pd.DataFrame, x_title: str, y_title: str, color: str) -> ChartBuilder:
    """Plot a heatmap with a cell for each row of `frame`, in order.

    `column` and `row` give the position, `strength` (0 to 1) the opacity, `label` the text and `name` the tooltip.
    """
    builder = ChartBuilder()
    base = builder.create_layer(frame).encode(
        x=alt.X("column:N", title=x_title, sort=None, axis=alt.Axis(labelAngle=0, orient="top", labelLimit=200)),
        y=alt.Y("row:N", title=y_title or None, sort=None, axis=alt.Axis(labelLimit=220)),
        tooltip=build_tooltips(name="Cell"),
    )
    opacity = alt.Opacity("strength:Q", scale=alt.Scale(domain=[0, 1], range=[0.07, 0.65]), legend=None)
    return builder.add_layers(
        base.mark_rect(color=color).encode(opacity=opacity),
        base.mark_text(fontSize=16, lineBreak="\n", baseline="bottom", dy=4).encode(text=alt.Text("label:N")),
    )
