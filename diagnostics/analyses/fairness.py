"""Error metrics by level of each protected column, and the features that are proxies for those columns."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from diagnostics.analyses.association import compute_cramers_v
from diagnostics.analyses.calibration import RateGap, compute_rates_by_level
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.levels import (
    Levels,
    assign_held_out_levels,
    assign_levels,
    compute_critical_t,
    estimate_outcome_mean,
)
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.threshold import choose_threshold
from diagnostics.config.settings import ThresholdRule
from diagnostics.weighting import compute_weighted_mean

FLAGGED_RATE_NAME = "flagged"
_FAMILYWISE_ALPHA = 0.02  # for one column, over all its rates and pairs of levels; a judgement
_MIN_PROXY_ASSOCIATION = 0.3  # Cramér's V; Cohen's convention for a medium effect
_MIN_MATERIAL_DIFFERENCE = 0.05  # between two rates; a judgement
_MIN_MATERIAL_RATIO = 1.25  # between two rates; the reciprocal of the conventional four-fifths rule
_MAX_UNBINNED_VALUE_COUNT = 10  # a numeric feature with more distinct values is binned into deciles


@dataclass(frozen=True, eq=False)
class ProtectedColumnReport:
    """The metrics by level, the gaps between levels and the proxy features of one protected column."""

    column: str
    table: pd.DataFrame  # level, rows, rate, mean, low, high
    gaps: tuple[RateGap, ...]  # for each rate, the largest gap that is material and significant
    stand_ins: dict[str, float]  # Cramér's V by proxy feature name, in descending order

    @property
    def error_gaps(self) -> list[RateGap]:
        """The gaps in error metrics, which excludes the gap in the fraction of rows flagged."""
        return [gap for gap in self.gaps if gap.rate != FLAGGED_RATE_NAME]


@dataclass(frozen=True, eq=False)
class FairnessReport:
    label: str | None  # the class that is flagged; None for a regression
    columns: tuple[ProtectedColumnReport, ...]


def analyze_fairness(context: AnalysisContext, rule: ThresholdRule) -> FairnessReport:
    """Compare held-out errors across the levels of each protected column, at the threshold that `rule` selects."""
    predictions = context.get_result(compute_held_out_predictions)
    reports = []
    for name in context.settings.protected:
        levels = assign_held_out_levels(context.dataset.train, name, predictions)
        table = _compute_metrics_by_level(predictions, rule, levels)
        proxies = _find_proxy_features(context, context.dataset.train[name])
        reports.append(ProtectedColumnReport(name, table, _find_material_gaps(predictions, table), proxies))
    label = predictions.classes[predictions.get_flagged_class_index(rule.label)] if predictions.classes else None
    return FairnessReport(label, tuple(reports))


def _compute_metrics_by_level(predictions: Predictions, rule: ThresholdRule, levels: Levels) -> pd.DataFrame:
    """Compute each metric with its 95% interval for each of `levels`, as a long table.

    A classifier gets the flagged rate, recall and false-positive rate, and a regressor the MAE. "overstated" is the
    mean prediction minus the mean target, and is omitted for ranking scores.
    """
    tables = []
    if not predictions.classes:
        errors = predictions.y_pred[:, 0] - predictions.y_true
        row_metrics = {"overstated": errors, "mae": np.abs(errors)}
    else:
        class_index = predictions.get_flagged_class_index(rule.label)
        is_positive, scores = predictions.to_one_vs_rest(class_index)
        row_metrics = {} if predictions.ranking else {"overstated": scores - is_positive}
        if point := choose_threshold(predictions, rule).cut:
            rates = compute_rates_by_level(predictions, rule, point.value, levels)
            tables.append(rates.table.query("rate != 'precision'"))
    means = [
        {
            "level": level,
            "rows": int(mask.sum()),
            "rate": name,
            **asdict(estimate_outcome_mean(predictions, values, mask)),
        }
        for level, mask in levels.build_masks().items()
        for name, values in row_metrics.items()
    ]
    tables.append(pd.DataFrame(means, columns=["level", "rows", "rate", "mean", "low", "high"]))
    return pd.concat(tables, ignore_index=True).infer_objects()


def _find_material_gaps(predictions: Predictions, table: pd.DataFrame) -> tuple[RateGap, ...]:
    """Return, for each rate in `table`, the largest gap between two levels that is both significant and material.

    Significance is a two-sided z-test with a Bonferroni correction over all pairs.
    """
    defined_rates = table.dropna(subset=["mean", "low"])
    pairs = defined_rates.merge(defined_rates, on="rate", suffixes=("", "_higher")).query("mean < mean_higher")
    if pairs.empty:
        return ()
    pairs["gap"] = pairs["mean_higher"] - pairs["mean"]
    standard_error = np.hypot(pairs["high"] - pairs["mean"], pairs["mean_higher"] - pairs["low_higher"]) / 1.96
    is_significant = pairs["gap"] > compute_critical_t(_FAMILYWISE_ALPHA / 2, len(pairs)) * standard_error
    if predictions.classes:
        is_rate = pairs["rate"] != "overstated"
        has_material_ratio = is_rate & (pairs["mean_higher"] >= _MIN_MATERIAL_RATIO * pairs["mean"])
        is_material = (pairs["gap"] >= _MIN_MATERIAL_DIFFERENCE) | has_material_ratio
    else:
        mean_error = compute_weighted_mean(np.abs(predictions.y_pred[:, 0] - predictions.y_true), predictions.weights)
        is_material = pairs["gap"] >= (_MIN_MATERIAL_RATIO - 1) * mean_error
    largest_gaps = pairs[is_significant & is_material].sort_values("gap", ascending=False).drop_duplicates("rate")
    return tuple(
        RateGap(pair.rate, pair.level, pair.mean, pair.level_higher, pair.mean_higher)
        for pair in largest_gaps.itertuples()
    )


def _find_proxy_features(context: AnalysisContext, protected_values: pd.Series) -> dict[str, float]:
    """Return the features that are associated with a protected column, with their Cramér's V, strongest first."""
    protected_codes = assign_levels(protected_values).codes
    associations = {}
    for name in context.dataset.feature_names:
        values = context.dataset.train[name]
        if values.dtype != "category" and values.nunique() > _MAX_UNBINNED_VALUE_COUNT:
            values = 10 * values.rank(pct=True) // 1
        feature_codes, _ = pd.factorize(values, use_na_sentinel=False)
        associations[name] = compute_cramers_v(protected_codes, feature_codes)
    ranked = sorted(associations.items(), key=lambda item: -item[1])
    return {name: association for name, association in ranked if association >= _MIN_PROXY_ASSOCIATION}
