"""The View dataclass, its components, and formatting functions shared by all views."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from altair.utils.schemapi import debug_mode

from diagnostics.analyses.uncertainty import ComparisonOutcome, Estimate, ScoreDifference
from diagnostics.config.settings import MODEL_LABELS, USER_MODEL, Remedy, format_model_label
from diagnostics.formatting import capitalize_first, format_number, format_percent
from diagnostics.metrics import METRICS

CI_LOW_HEADING, CI_HIGH_HEADING = "95% low", "95% high"  # table headings of a confidence interval's bounds
CI_HEADINGS = {"low": CI_LOW_HEADING, "high": CI_HIGH_HEADING}  # by column name

_MAX_FIXED_POINT_MAGNITUDE = 1e15  # float64 holds about 15 significant decimal digits
_MIN_FIXED_POINT_MAGNITUDE = 1e-4  # the smallest value that 4 decimals can show
# (minimum magnitude, format), so that a column's largest value has at least 3 significant digits.
_FIXED_POINT_FORMATS = ((1000, "%.0f"), (10, "%.2f"), (0.1, "%.3f"))


COMPARISON_OUTCOME_LABELS = {
    ComparisonOutcome.BETTER: "better",
    ComparisonOutcome.WORSE: "worse",
    ComparisonOutcome.EQUIVALENT: "equivalent",
    ComparisonOutcome.UNDECIDED: "too little data",
}


@dataclass(frozen=True)
class Chart:
    """A titled Vega-Lite chart and its layout within a row of charts."""

    title: str
    spec: dict[str, Any]  # Vega-Lite
    relative_width: float = 1  # relative to the other charts in its row
    selection_name: str = ""  # the Vega-Lite selection parameter, if the chart is clickable
    has_shared_labels: bool = False  # it uses the y labels of the first chart in its row, so must align with it


@dataclass(frozen=True, eq=False)
class DisplayTable:
    """A titled table. Each column must hold one quantity, because its values share one number format."""

    title: str
    frame: pd.DataFrame
    is_collapsed: bool = False
    float_format: str | None = None  # a printf format for all float columns, instead of one inferred per column
    percent_headings: tuple[str, ...] = ()  # of the columns that hold percentages, which get 1 decimal

    def get_column_formats(self) -> dict[str, str]:
        """Return one printf format for each float column, so that its digits align."""
        return {
            name: self.float_format or ("%.1f" if name in self.percent_headings else _infer_float_format(values))
            for name, values in self.frame.items()
            if values.dtype.kind == "f"
        }

    def get_numeric_column_mask(self) -> list[bool]:
        return [dtype.kind in "if" for dtype in self.frame.dtypes]

    def format_rows(self, max_rows: int | None = None) -> list[list[str]]:
        """Return the first `max_rows` rows, or all rows if None, with each value formatted as text."""
        formats = self.get_column_formats()

        def format_cell(name: str, value: Any) -> str:
            if isinstance(value, bool):
                return "yes" if value else "no"
            if pd.isna(value):
                return ""
            if name in formats:
                return format(value, "z," + formats[name].removeprefix("%"))
            return f"{value:,}" if isinstance(value, int) else str(value)

        return [[format_cell(*item) for item in row.items()] for row in self.frame[:max_rows].to_dict("records")]


def _infer_float_format(values: pd.Series) -> str:
    """Return a printf format that suits the largest finite value of a column."""
    magnitudes = values[np.isfinite(values)].abs()
    largest = magnitudes.max()
    if (magnitudes % 1 == 0).all() and 1 < largest < _MAX_FIXED_POINT_MAGNITUDE:
        return "%.0f"
    if largest >= _MAX_FIXED_POINT_MAGNITUDE or 0 < largest < _MIN_FIXED_POINT_MAGNITUDE:
        return "%.2e"
    return next((float_format for minimum, float_format in _FIXED_POINT_FORMATS if largest >= minimum), "%.4f")


@dataclass(frozen=True)
class KeyMetric:
    """A formatted number that is displayed prominently, with a label and a line of detail."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True, eq=False)
class View:
    """The displayable form of an analysis result, independent of the interface that renders it."""

    title: str
    headline: str
    chart_builder: Callable[[], list[list[Chart]]] = list  # returns rows of charts; lazy, as the CLI needs none
    tables: tuple[DisplayTable, ...] = ()
    key_metrics: tuple[KeyMetric, ...] = ()
    action: Remedy | None = None  # the recommended change of settings
    is_action_optional: bool = False
    holdout_summary: str = ""  # the result on the test set, once evaluated
    warnings: tuple[str, ...] = ()
    legend: str = ""  # what the colors of the first row of charts mean; it precedes that row
    captions: tuple[str, ...] = ()  # they define the terms and marks of the first row of charts, and follow it
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()  # those of the notes that must accompany the headline wherever it is quoted
    method_notes: tuple[str, ...] = ()  # the method, and how to interpret the view

    @cached_property
    def charts(self) -> list[list[Chart]]:
        with debug_mode(False):  # otherwise Altair validates each object on creation, which doubles the time
            return self.chart_builder()


def build_display_table(
    title: str,
    frame: pd.DataFrame,
    headings: dict[str, str],
    is_collapsed: bool = False,
    percent_columns: Collection[str] = (),
) -> DisplayTable:
    """Select and rename the columns of `frame` by `headings`, a mapping of column name to heading.

    `percent_columns` hold fractions: each is multiplied by 100, and " %" is appended to its heading. The column `model`
    is converted to display names.
    """
    percent_headings = {name: f"{headings[name]} %" for name in percent_columns}
    columns = {
        heading: frame[name] * 100 if name in percent_columns else frame[name]
        for name, heading in (headings | percent_headings).items()
    }
    if "model" in headings:
        columns[headings["model"]] = frame["model"].map(format_model_name)
    table = pd.DataFrame(columns).reset_index(drop=True)
    return DisplayTable(title, table, is_collapsed, percent_headings=tuple(percent_headings.values()))


def filter_messages(*messages: str | bool | None) -> tuple[str, ...]:
    """Return the arguments that are non-empty strings. Pass `condition and "text"` for a conditional message."""
    return tuple(text for text in messages if isinstance(text, str) and text)


@dataclass(frozen=True)
class ModelWording:
    """The phrases that vary by model."""

    audited_prefix: str = "the audited model, "  # identifies it as the audited model in a comparison
    score_title: str = "Cross-validated score"  # of the score chart, when it is the audited model


MODEL_WORDING = dict.fromkeys(MODEL_LABELS, ModelWording()) | {
    USER_MODEL: ModelWording(audited_prefix="", score_title="Score on unseen rows")
}


def describe_metric(metric_name: str) -> str:
    """Return a sentence that defines the metric in plain words."""
    metric = METRICS[metric_name]
    return f"{capitalize_first(metric.label)} is {metric.meaning}."


def format_model_name(model: str) -> str:
    return capitalize_first(format_model_label(model))


def format_interval(interval: Estimate | ScoreDifference) -> str:
    """Format an interval as "low to high", with explicit signs for a score difference."""
    is_signed = isinstance(interval, ScoreDifference)
    return f"{format_number(interval.low, is_signed)} to {format_number(interval.high, is_signed)}"


def format_percent_interval(interval: Estimate) -> str:
    """Format a rate's interval as percentages, or return an empty string if the rate is undefined."""
    return "" if np.isnan(interval.mean) else f"{format_percent(interval.low)} to {format_percent(interval.high)}"


def format_percent_estimate(rate: Estimate) -> str:
    """Format a rate as a percentage with its interval, or as "n/a" if it is undefined."""
    return "n/a" if np.isnan(rate.mean) else f"{format_percent(rate.mean)} ({format_percent_interval(rate)})"
