"""View of a shallow decision tree, as a left-to-right diagram and as a table of rules."""

import textwrap
from dataclasses import replace

import numpy as np
import pandas as pd
lazy import altair as alt

from diagnostics.analyses.conditions import format_conditions
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.small_tree import MAX_DEFAULT_TREE_DEPTH, SmallTree, SmallTreeNode
from diagnostics.formatting import format_count, format_number, format_percent, quote_name
from diagnostics.metrics import METRICS
from diagnostics.views import charts
from diagnostics.views.charts import MODEL_COLORS, NEUTRAL_COLOR
from diagnostics.views.view import Chart, DisplayTable, View, filter_messages, format_interval
from diagnostics.views.weight_notes import describe_weighted_figures

_DIAGRAM_WIDTH_IN_CHARACTERS = 132
_MAX_CONDITION_LINES = 3
_WRAPPING_ALLOWANCE = 12  # characters for the quotation marks, and for lines that break early at a space
_LINE_HEIGHT_IN_PIXELS = 13


def _format_node_prediction(tree: SmallTree, node: SmallTreeNode) -> str:
    """Format a node's mean target, or its fraction of the positive (binary) or the majority (multiclass) class."""
    if not tree.classes:
        return f"mean {format_number(node.value[0])}"
    class_index = 1 if len(tree.classes) == 2 else int(np.argmax(node.value))
    return f"{format_percent(node.value[class_index])} {quote_name(tree.classes[class_index])}"


def build_small_tree_view(tree: SmallTree, context: AnalysisContext) -> View:
    """Build the view of the tree's diagram, its leaf rules and its cross-validated score."""
    node_table = pd.DataFrame(
        {
            "Rule": format_conditions(node.rule),
            "Rows": node.row_count,
            "Outcome": _format_node_prediction(tree, node),
            "Depth": node.depth,
            "Impurity decrease": np.nan if node.is_leaf else node.impurity_decrease,
        }
        for node in tree.nodes
    )
    leaves = node_table[[node.is_leaf for node in tree.nodes]].reset_index(drop=True)
    root_condition = tree.nodes[1].branch_condition if len(tree.nodes) > 1 else None
    return View(
        title="The small tree",
        headline=(
            f"A tree of depth {tree.depth}, with {format_count(len(leaves), 'rule')}, "
            f"scores {METRICS[tree.metric].label} {format_number(tree.score.mean)} ({format_interval(tree.score)})."
            + (f" It first asks about {quote_name(root_condition.column)}." if root_condition else "")
        ),
        chart_builder=lambda: [[_build_tree_diagram(tree)]],
        legend=f"A stronger colour means a higher {'share of the class that it names' if tree.classes else 'mean'}.",
        tables=(
            DisplayTable("Rules", leaves[["Rows", "Outcome", "Rule"]]),
            DisplayTable("Every node", node_table, is_collapsed=True),
        ),
        notes=filter_messages(
            describe_weighted_figures(context.settings, "The outcomes and impurities"),
            tree.depth != tree.recommended_depth
            and f"A single tree predicts about as well as it can at depth {tree.recommended_depth}.",
            tree.depth > MAX_DEFAULT_TREE_DEPTH
            and f"The drawing stops at depth {MAX_DEFAULT_TREE_DEPTH}; the rules go all the way.",
        ),
        method_notes=(
            "Read from left to right. Each box gives the condition that leads to it, its training rows and their "
            "outcome. Hover for the whole rule.",
            "The tree is fitted on all training rows. Its score is cross-validated, from trees of the same depth.",
        ),
    )


def _compute_node_positions(nodes: dict[int, SmallTreeNode]) -> dict[int, float]:
    """Map each node index to its vertical position: terminal nodes get 0, 1, ..., and a parent its first child's.

    That puts the root at the top, where the drawing first comes into view.
    """
    parent_indices = {node.parent_index for node in nodes.values()}
    terminal_indices = [index for index in nodes if index not in parent_indices]
    positions = {index: float(position) for position, index in enumerate(terminal_indices)}
    for index in reversed(nodes):
        child_positions = [positions[child] for child, node in nodes.items() if node.parent_index == index]
        positions.setdefault(index, min(child_positions, default=0))
    return positions


def _format_node_label(tree: SmallTree, node: SmallTreeNode, width: int) -> str:
    """Return a node's condition, and then its prediction and row count, as lines of about `width` characters.

    A column name gets all lines but one, so that the split threshold or the first categories stay readable.
    """
    lines = ["All rows"]
    if condition := node.branch_condition:
        column = charts.truncate_label(condition.column, (_MAX_CONDITION_LINES - 1) * width - _WRAPPING_ALLOWANCE)
        text = str(replace(condition, column=column))
        lines = textwrap.wrap(text, width, max_lines=_MAX_CONDITION_LINES, placeholder=" …")
    row_count_text = format_count(node.row_count, "row")
    prediction = charts.truncate_label(_format_node_prediction(tree, node), width - len(row_count_text) - 2)
    return "\n".join([*lines, f"{prediction}; {row_count_text}"])


def _build_tree_diagram(tree: SmallTree) -> Chart:
    """Draw the tree's top levels from left to right, as boxes whose opacity shows the node's prediction."""
    nodes = {index: node for index, node in enumerate(tree.nodes) if node.depth <= MAX_DEFAULT_TREE_DEPTH}
    positions = _compute_node_positions(nodes)
    width = min(48, _DIAGRAM_WIDTH_IN_CHARACTERS // (max(node.depth for node in nodes.values()) + 1))
    boxes = pd.DataFrame(
        {
            "x": node.depth,
            "y": positions[index],
            "parent_y": positions[node.parent_index or 0],
            "label": _format_node_label(tree, node, width),
            "name": format_conditions(node.rule),
            "level": max(node.value) if len(tree.classes) > 2 else node.value[-1],
        }
        for index, node in nodes.items()
    )
    boxes = boxes.assign(x2=boxes["x"] + 0.9, top=boxes["y"] - 0.46, bottom=boxes["y"] + 0.46)
    boxes = boxes.assign(text_x=boxes["x"] + 0.03, text_y=boxes["y"] - 0.42, parent_x=boxes["x"] - 0.1)
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, boxes["x2"].max()], nice=False))
    y = alt.Y("top:Q", axis=None, scale=alt.Scale(domain=[boxes["y"].max() + 0.5, -0.5], nice=False))
    opacity = alt.Opacity("level:Q", scale=alt.Scale(range=[0.12, 0.65], zero=False), legend=None)
    box_width = alt.ExprRef(f"width * {0.86 / boxes['x2'].max():.4f}")  # longer lines end in an ellipsis
    text_layout = {"lineBreak": "\n", "lineHeight": _LINE_HEIGHT_IN_PIXELS, "limit": box_width}
    builder = charts.ChartBuilder()
    base = builder.create_layer(boxes).encode(tooltip=charts.build_tooltips(name="Rule"))
    builder.add_layers(
        base.mark_rect(color=MODEL_COLORS["tree"], cornerRadius=5).encode(
            x=x, x2=alt.X2("x2:Q"), y=y, y2=alt.Y2("bottom:Q"), opacity=opacity
        ),
        base.transform_filter("datum.x > 0")
        .mark_rule(color=NEUTRAL_COLOR)
        .encode(x=alt.X("x:Q"), y=alt.Y("y:Q"), x2=alt.X2("parent_x:Q"), y2=alt.Y2("parent_y:Q")),
        base.mark_text(align="left", baseline="top", fontSize=12, **text_layout).encode(
            x=alt.X("text_x:Q"), y=alt.Y("text_y:Q"), text=alt.Text("label:N")
        ),
    )
    row_height = _LINE_HEIGHT_IN_PIXELS * (boxes["label"].str.count("\n").max() + 1.9)
    return builder.build_chart("The tree", round(row_height * (boxes["y"].max() + 1)))
