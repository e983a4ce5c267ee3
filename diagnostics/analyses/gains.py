"""Gains and lift by decile, with the KS statistic and the Gini coefficient. Needs only labels and scores."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.binary_sample import BinarySample
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.predictions import compute_held_out_predictions
from diagnostics.analyses.threshold import compute_threshold_curve
from diagnostics.metrics import Array
from diagnostics.weighting import Weights


@dataclass(frozen=True, eq=False)
class Gains:
    """The gains table of the class `label`, from the highest-scored decile to the lowest."""

    label: str
    deciles: pd.DataFrame  # decile, lowest (probability), rows, cases, rate, lift, captured, cumulative_lift
    ks: float
    gini: float
    positive_fraction: float | None = None  # in deployment; the deciles are reweighted to it


def analyze_gains(context: AnalysisContext, label: int | None, share: float | None = None) -> Gains:
    """Compute the held-out gains table of class index `label`. `share` is the positive fraction in deployment."""
    predictions = context.get_result(compute_held_out_predictions)
    label = predictions.positive_class_index if label is None else label
    sample = BinarySample.from_predictions(predictions, label, share)
    result = compute_decile_gains(predictions.classes[label], sample.is_positive, sample.scores, sample.weights)
    return replace(
        result,
        deciles=result.deciles.assign(lowest=result.deciles["lowest"] * predictions.score_sign),
        positive_fraction=share,
    )


def compute_decile_gains(label: str, is_positive: Array, scores: Array, weights: Weights = None) -> Gains:
    """Compute the gains and lift of each score decile, the KS statistic and the Gini coefficient.

    Where tied scores span a decile edge, their positives are divided proportionally, so that row order has no effect.
    Each decile has a tenth of the weight, and its rows and cases are weighted, scaled to a total of `len(scores)` rows.
    """
    curve = compute_threshold_curve(is_positive, scores, weights)
    edges = np.linspace(0, len(scores), 11).round().astype(int)
    scale = len(scores) / (curve["tp"] + curve["fp"]).iloc[-1]  # makes the weighted counts sum to the row count
    flagged_counts = scale * (curve["tp"] + curve["fp"]).to_numpy()
    cumulative_positives = np.interp(edges, flagged_counts, scale * curve["tp"])
    row_counts = np.diff(edges)
    positive_counts = np.diff(cumulative_positives)
    base_rate = cumulative_positives[-1] / len(scores)
    deciles = pd.DataFrame(
        {
            "decile": np.arange(1, 11),
            "lowest": curve["threshold"].to_numpy()[flagged_counts.searchsorted(edges[1:] - 1e-6)],
            "rows": row_counts,
            "cases": positive_counts,
            "rate": positive_counts / row_counts,
            "lift": positive_counts / row_counts / base_rate,
            "captured": cumulative_positives[1:] / cumulative_positives[-1],
            "cumulative_lift": cumulative_positives[1:] / edges[1:] / base_rate,
        }
    )
    auc = np.trapezoid(curve["recall"], curve["fpr"])
    return Gains(label, deciles, float((curve["recall"] - curve["fpr"]).abs().max()), float(2 * auc - 1))
