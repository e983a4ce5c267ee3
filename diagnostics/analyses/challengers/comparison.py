"""Whether to switch to a challenger: paired differences, curves and swap sets."""

from dataclasses import dataclass, replace

import pandas as pd

from diagnostics.analyses.challengers.scores import (
    Challenger,
    PairedScore,
    compare_on_pooled_rows,
    get_challenger_outputs,
    score_challengers,
)
from diagnostics.analyses.challengers.swap_sets import SwapSet, compute_swap_set
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.lift import compute_lift
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions, predict_test_set
from diagnostics.analyses.routing import choose_routing
from diagnostics.analyses.threshold import build_rule_sample, compute_threshold_curve
from diagnostics.config.settings import ThresholdRule
from diagnostics.metrics import METRICS, OutputKind


@dataclass(frozen=True, eq=False)
class ChallengerResult:
    """One challenger against the audited model."""

    model: str
    score: PairedScore  # on the training rows
    test: PairedScore | None
    swap_set: SwapSet
    is_implausible: bool  # so far ahead of the built-in models that it has probably seen these rows


@dataclass(frozen=True, eq=False)
class ChallengerComparison:
    challengers: tuple[ChallengerResult, ...]
    # By model, the audited one first: a threshold curve, a routing curve with many classes, or the deciles of the lift.
    curves: dict[str, pd.DataFrame]

    @property
    def swapped_rows(self) -> pd.DataFrame:
        """The rows of every challenger's swap set, with the challenger's name in the column `model`."""
        tables = [challenger.swap_set.rows.assign(model=challenger.model) for challenger in self.challengers]
        return pd.concat(tables, ignore_index=True)

    @property
    def leader(self) -> ChallengerResult:
        """The challenger with the largest gain, in margins, preferring one that is plausible and clearly better."""

        def get_sort_key(challenger: ChallengerResult) -> tuple[bool, bool, float]:
            score = challenger.score
            gain = METRICS[score.metric].sign * score.difference.difference / (score.difference.margin or 1)
            return score.is_clearly_better and not challenger.is_implausible, score.is_clearly_better, gain

        return max(self.challengers, key=get_sort_key)


def compare_challengers(context: AnalysisContext, rule: ThresholdRule, opened: bool) -> ChallengerComparison:
    """Compare each challenger with the audited model, on the test set too if it is `opened`."""
    challengers = context.get_result(score_challengers).challengers
    held_out = context.get_result(compute_held_out_predictions)
    curves = {context.audited_model_name: _compute_curve(held_out, rule)}
    for name in context.dataset.challengers:
        outputs = pd.DataFrame(get_challenger_outputs(context, name, held_out))
        curves[name] = _compute_curve(replace(held_out, outputs=outputs), rule)
    return ChallengerComparison(tuple(_build_result(context, item, rule, opened) for item in challengers), curves)


def _build_result(
    context: AnalysisContext, challenger: Challenger, rule: ThresholdRule, opened: bool
) -> ChallengerResult:
    name, held_out = challenger.model, context.get_result(compute_held_out_predictions)
    has_labels = context.dataset.challengers[name].output_kind == OutputKind.LABELS
    return ChallengerResult(
        name,
        challenger.scores[0],
        test=compare_on_pooled_rows(context, name, context.get_result(predict_test_set))[0] if opened else None,
        swap_set=compute_swap_set(held_out, get_challenger_outputs(context, name, held_out), has_labels, rule),
        is_implausible=challenger.is_implausible,
    )


def _compute_curve(predictions: Predictions, rule: ThresholdRule) -> pd.DataFrame:
    if not predictions.classes:
        return compute_lift(predictions).deciles
    if len(predictions.classes) > 2:
        return choose_routing(predictions, ThresholdRule()).curve
    sample = build_rule_sample(predictions, rule)
    return compute_threshold_curve(sample.is_positive, sample.scores, sample.weights)
