"""Out-of-bag (OOB) scores compared with cross-validation, and the number of trees that is sufficient."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import ScoreDifference, classify_symmetric_difference, compute_half_width
from diagnostics.config.enums import StringEnum
from diagnostics.data.splits import DEPENDENT_SPLITS, SplitKind
from diagnostics.data.weights import extract_exposures
from diagnostics.errors import UnsupportedDiagnosticError
from diagnostics.metrics import Array, Metric
from diagnostics.models.model import Capability
from diagnostics.runtime.jobs import publish_partial_result
from diagnostics.tasks import compute_squared_loss
from diagnostics.trees.evaluation import EnsembleCvResult, OobScores, score_predicted_rows
from diagnostics.weighting import (
    Weights,
    compute_weighted_mean,
    compute_weighted_variance,
    fill_weights,
    select_weights,
)

# All of these are judgements.
_MIN_MEAN_VOTE_COUNT = 20  # with fewer OOB trees per row, a low OOB score is attributed to the tree count
_MAX_TOLERANCE_MARGINS = 5  # caps the tolerance, so that high fold variance does not excuse a large difference
_MAX_INFLATED_TOLERANCE_MARGINS = 2  # the cap where the split gives a reason to expect an optimistic OOB score
_MAX_DUPLICATE_FRACTION = 0.05  # with a larger fraction of duplicate rows, OOB is expected to be optimistic
MAX_NOISE_FRACTION = 0.04  # of the squared loss, that may be due to the finite number of trees
_NEGLIGIBLE_VARIANCE_FRACTION = 0.002  # of the target's variance; a floor for models whose loss is near 0
# A row with k times the mean weight is out of bag for exp(-k) of the trees: 14% at 2, against 37% at 1.
HEAVY_WEIGHT_RATIO = 2
_MIN_HEAVY_WEIGHT_FRACTION = 0.05  # of the total weight; heavy rows with less barely affect the OOB score
_HEAVY_ROWS_CAUSE = (
    "rows with a large weight are seldom out of bag, so the rows that count most are judged by few trees"
)
_INFLATION_CAUSES = {
    SplitKind.DUPLICATES: "rows have duplicates, and a tree that left a row out has often seen its duplicate",
    SplitKind.GROUP: "a tree that left a row out has seen other rows of its group",
    SplitKind.TIME: "OOB trees have seen the future, and the forward folds have not",
    SplitKind.BLOCKS: "a tree that left a row out has seen the rows next to it",
}


class OobAnswer(StringEnum):
    """Whether the OOB score agrees with the cross-validated score."""

    AGREES = "agree"
    DISAGREES = "disagree"
    INCONCLUSIVE = "cannot tell"


@dataclass(frozen=True)
class OobVerdict:
    """Whether one model's OOB score agrees with its CV score on the main metric."""

    model: str
    oob: float
    cv: float
    difference: ScoreDifference  # OOB minus CV
    cause: str  # the likely cause of a disagreement; empty if there is none
    tree_count: int
    enough_trees: int | None  # None when more are needed
    rows_without_votes: int
    mean_vote_count: float
    answer: OobAnswer
    agreement_range: tuple[float, ...] = ()  # the lowest and highest difference that agrees; 0.2.0 did not store it


@dataclass(frozen=True, eq=False)
class OobAgreement:
    """OOB and CV scores of every model that supports OOB scoring."""

    metric: str
    audited_model_name: str
    verdicts: tuple[OobVerdict, ...]
    scores: pd.DataFrame  # model, metric, oob, cv, agrees and the ScoreDifference fields
    by_trees: pd.DataFrame  # model, trees, oob, cv, cv_low, cv_high
    votes: pd.DataFrame  # model, votes, rows
    caveat: str = ""  # why a user's model is excluded


def compare_oob_with_cv(context: AnalysisContext) -> OobAgreement:
    """Compare OOB with CV scores for every model that supports OOB, publishing a partial result as each finishes.

    Raise UnsupportedDiagnosticError if no model has an OOB score.
    """
    model_names = [
        model_name for model_name in context.model_names if context.has_capability(Capability.OOB, model_name)
    ]
    model_names.sort(key=lambda model_name: model_name == "bagging")  # the slowest last
    jobs = {
        model_name: (context.start_oob(model_name), context.get_model(model_name).start_ensemble_curve())
        for model_name in model_names
    }
    fits, caveat = {}, ""
    for model_name, (oob_job, cv_job) in jobs.items():
        try:
            fits[model_name] = oob_job.result(), cv_job.result()
        except UnsupportedDiagnosticError as error:
            caveat = str(error)
            continue
        result = replace(_build_oob_agreement(context, fits), caveat=caveat)
        publish_partial_result(result)
    if not fits:
        raise UnsupportedDiagnosticError(caveat)
    return result


def _build_oob_agreement(context: AnalysisContext, fits: dict[str, tuple[OobScores, EnsembleCvResult]]) -> OobAgreement:
    """Build the verdicts and tables from `fits`, the (OOB, CV) results by model name."""
    metric_name = context.metric.name
    differences = {model_name: _compute_oob_cv_differences(context, *fit_pair) for model_name, fit_pair in fits.items()}
    scores = [
        {
            "model": model_name,
            "metric": metric.name,
            "oob": oob_fit.scores_by_tree_count[metric.name][-1],
            "cv": cv_fit.scores[metric.name].mean(),
            "agrees": (
                _classify_agreement(context, differences[model_name][metric], metric, cv_fit) != OobAnswer.DISAGREES
            ),
            **asdict(differences[model_name][metric]),
        }
        for metric in context.metrics
        for model_name, (oob_fit, cv_fit) in fits.items()
    ]
    curves, vote_tables = [], []
    for model_name, (oob_fit, cv_fit) in fits.items():
        fold_scores = cv_fit.scores_by_tree_count[metric_name]
        cv_summary = {
            "cv": fold_scores.mean(axis=0),
            "cv_low": fold_scores.min(axis=0),
            "cv_high": fold_scores.max(axis=0),
        }
        curves.append(
            pd.DataFrame(
                {
                    "model": model_name,
                    "trees": oob_fit.tree_counts,
                    "oob": oob_fit.scores_by_tree_count[metric_name],
                    **cv_summary,
                }
            )
        )
        vote_counts, row_counts = np.unique(oob_fit.vote_counts, return_counts=True)
        vote_tables.append(pd.DataFrame({"model": model_name, "votes": vote_counts, "rows": row_counts}))
    return OobAgreement(
        metric_name,
        context.audited_model_name,
        tuple(build_oob_verdict(context, model_name, *fit_pair) for model_name, fit_pair in fits.items()),
        pd.DataFrame(scores),
        pd.concat(curves, ignore_index=True),
        pd.concat(vote_tables, ignore_index=True),
    )


def _compute_oob_cv_differences(
    context: AnalysisContext, oob_fit: OobScores, cv_fit: EnsembleCvResult
) -> dict[Metric, ScoreDifference]:
    """Compute the OOB score minus the CV score, with its 95% interval, for each metric.

    The interval pairs the two scores on each fold's validation rows, which cancels the sampling variance of the rows.
    """
    oob_fold_scores = [
        score_predicted_rows(context.matrix, oob_fit.predictions, fold.validation) for fold in context.matrix.folds
    ]
    differences = {}
    for metric in context.metrics:
        cv_scores = cv_fit.scores[metric.name]
        paired_differences = np.array([fold[metric.name] for fold in oob_fold_scores]) - cv_scores
        difference = float(oob_fit.scores_by_tree_count[metric.name][-1] - cv_scores.mean())
        # OOB pools its rows and CV averages its folds. The difference due to that alone is no disagreement.
        pooling_effect = (
            0 if np.isnan(paired_differences).all() else abs(difference - float(np.nanmean(paired_differences)))
        )
        half_width = compute_half_width(paired_differences, context.matrix.validation_train_ratio) + pooling_effect
        differences[metric] = classify_symmetric_difference(difference, half_width, metric, float(cv_scores.mean()))
    return differences


def _compute_agreement_range(
    context: AnalysisContext, difference: ScoreDifference, metric: Metric, cv_fit: EnsembleCvResult
) -> tuple[float, ...]:
    """Return the lowest and the highest OOB score minus CV score that count as agreement.

    The tolerance is the margin or the half-width of the CV interval. If the split gives a reason to expect an
    optimistic OOB score, an OOB advantage above the margin is never agreement.
    """
    tolerance = _compute_tolerance(context, difference.margin, metric, cv_fit)
    max_advantage = difference.margin if _get_oob_inflating_split(context) else tolerance
    return tuple(sorted((-metric.sign * tolerance, metric.sign * max_advantage)))


def _compute_tolerance(context: AnalysisContext, margin: float, metric: Metric, cv_fit: EnsembleCvResult) -> float:
    cv_half_width = compute_half_width(cv_fit.scores[metric.name], context.matrix.validation_train_ratio)
    return float(np.clip(cv_half_width, margin, _MAX_TOLERANCE_MARGINS * margin))


def _classify_agreement(
    context: AnalysisContext, difference: ScoreDifference, metric: Metric, cv_fit: EnsembleCvResult
) -> OobAnswer:
    """Classify `difference`, the OOB score minus the CV score, as agreement, disagreement or inconclusive."""
    low, high = _compute_agreement_range(context, difference, metric, cv_fit)
    if low <= difference.difference <= high:
        return OobAnswer.AGREES
    margin = difference.margin
    max_advantage = min(_compute_tolerance(context, margin, metric, cv_fit), _MAX_INFLATED_TOLERANCE_MARGINS * margin)
    is_inflated = _get_oob_inflating_split(context) and metric.sign * difference.difference > max_advantage
    return OobAnswer.DISAGREES if difference.is_material or is_inflated else OobAnswer.INCONCLUSIVE


def _get_oob_inflating_split(context: AnalysisContext) -> SplitKind | None:
    """Return the dataset's split kind if it implies dependent rows, which make OOB optimistic; otherwise None.

    Such a split keeps related rows out of each other's training sets, and a bootstrap does not.
    """
    dataset = context.dataset
    has_many_duplicates = (
        dataset.split == SplitKind.DUPLICATES
        and np.mean(np.bincount(dataset.group_ids)[dataset.group_ids] > 1) > _MAX_DUPLICATE_FRACTION
    )
    return dataset.split if has_many_duplicates or dataset.split in DEPENDENT_SPLITS else None


def build_oob_verdict(
    context: AnalysisContext, model_name: str, oob_fit: OobScores, cv_fit: EnsembleCvResult
) -> OobVerdict:
    """Compare one model's OOB and CV scores on the main metric, and find the tree count that is sufficient."""
    difference = _compute_oob_cv_differences(context, oob_fit, cv_fit)[context.metric]
    answer = _classify_agreement(context, difference, context.metric, cv_fit)
    is_disagreement = answer == OobAnswer.DISAGREES
    return OobVerdict(
        model=model_name,
        oob=float(oob_fit.scores_by_tree_count[context.metric.name][-1]),
        cv=float(cv_fit.scores[context.metric.name].mean()),
        difference=difference,
        cause=_describe_disagreement_cause(context, model_name, difference, oob_fit) if is_disagreement else "",
        tree_count=int(cv_fit.tree_counts[-1]),
        enough_trees=_find_sufficient_tree_count(context, oob_fit, cv_fit),
        rows_without_votes=int((oob_fit.vote_counts == 0).sum()),
        mean_vote_count=float(oob_fit.vote_counts.mean()),
        answer=answer,
        agreement_range=_compute_agreement_range(context, difference, context.metric, cv_fit),
    )


def find_heavy_rows(context: AnalysisContext) -> Array:
    """Return a mask of the training rows whose weight puts them in most bootstrap samples."""
    weights = fill_weights(context.matrix.weights, len(context.matrix.y))
    return np.asarray(weights > HEAVY_WEIGHT_RATIO * weights.mean())


def compute_heavy_weight_fraction(context: AnalysisContext) -> float:
    """Return the fraction of the total weight that is in heavy rows, or 0 if it is too small to affect OOB scores."""
    fraction = float(compute_weighted_mean(find_heavy_rows(context), context.matrix.weights))
    return fraction if fraction >= _MIN_HEAVY_WEIGHT_FRACTION else 0.0


def _get_loss_weights(context: AnalysisContext) -> Weights:
    """Return the row weights for a loss that is compared with `tree_variance`.

    That variance is a plain mean over the rows, so the sample weights are left out of both. The exposures stay, or else
    the extreme rates of rows with a short exposure would dominate the loss.
    """
    return extract_exposures(context.dataset.train, context.settings)


def compute_mean_squared_loss(context: AnalysisContext, cv_fit: EnsembleCvResult) -> float:
    """Return the mean squared loss of the out-of-fold predictions, for comparison with `cv_fit.tree_variance`."""
    losses = compute_squared_loss(context.task, context.matrix.y, cv_fit.predictions)
    is_scored = ~np.isnan(losses)
    return float(compute_weighted_mean(losses[is_scored], select_weights(_get_loss_weights(context), is_scored)))


def estimate_min_tree_count(context: AnalysisContext, cv_fit: EnsembleCvResult) -> float:
    """Estimate the tree count at which variance between trees adds at most MAX_NOISE_FRACTION to the squared loss.

    The mean of n trees has 1/n of their variance. Return infinity for a single tree, whose variance is unknown.
    """
    tree_count = int(cv_fit.tree_counts[-1])
    loss, weights = compute_mean_squared_loss(context, cv_fit), _get_loss_weights(context)
    target_outputs = context.task.to_target_outputs(context.matrix.y)
    target_variance = sum(compute_weighted_variance(output, weights) for output in target_outputs.T)
    tolerance = max(MAX_NOISE_FRACTION * loss, _NEGLIGIBLE_VARIANCE_FRACTION * target_variance)
    return float(cv_fit.tree_variance / tolerance + 1) if tree_count > 1 else np.inf


def _find_sufficient_tree_count(context: AnalysisContext, oob_fit: OobScores, cv_fit: EnsembleCvResult) -> int | None:
    """Return the smallest sufficient tree count on the CV curve, or None if more trees are needed.

    A count is sufficient if it and all larger counts score within the margin of the full ensemble, by CV and by OOB,
    and it is at least `estimate_min_tree_count`. Only the CV curve can show that more trees are needed.
    """
    metric, tree_counts = context.metric, cv_fit.tree_counts
    cv_index = _find_plateau_index(cv_fit.scores_by_tree_count[metric.name].mean(axis=0), metric)
    oob_index = _find_plateau_index(oob_fit.scores_by_tree_count[metric.name], metric)
    settled_counts = tree_counts[max(cv_index, oob_index) :]
    sufficient_counts = settled_counts[settled_counts >= estimate_min_tree_count(context, cv_fit)]
    is_still_improving = cv_index == len(tree_counts) - 1
    return None if is_still_improving or not len(sufficient_counts) else int(sufficient_counts[0])


def _find_plateau_index(scores: Array, metric: Metric) -> int:
    """Return the first index from which no score is worse than the last by more than the margin."""
    is_below_margin = metric.sign * (scores[-1] - scores) > metric.compute_margin(scores[-1])
    return int(np.flatnonzero(is_below_margin).max(initial=-1) + 1)


def is_gap_caused_by_weights(context: AnalysisContext, difference: ScoreDifference) -> bool:
    """Return whether heavy rows, and not the split, are the likely cause of `difference`, which is OOB minus CV.

    They can move the score either way: few trees add noise, and a row without any is not scored.
    """
    is_inflated_by_split = context.metric.sign * difference.difference > 0 and _get_oob_inflating_split(context)
    return bool(not is_inflated_by_split and compute_heavy_weight_fraction(context))


def _describe_disagreement_cause(
    context: AnalysisContext, model_name: str, difference: ScoreDifference, oob_fit: OobScores
) -> str:
    """Describe the likely reason why the OOB score differs from the CV score. `difference` is OOB minus CV."""
    is_oob_better = context.metric.sign * difference.difference > 0
    if is_gap_caused_by_weights(context, difference):
        return _HEAVY_ROWS_CAUSE
    if is_oob_better and (split := _get_oob_inflating_split(context)):
        return _INFLATION_CAUSES[split]
    if is_oob_better:
        cause = "the OOB model trains on more rows than a fold's model, and more rows still help"
        if context.get_model(model_name).selects_own_inputs:
            cause += ", or a step before the trees has seen every row's target"
        return cause
    if oob_fit.vote_counts.mean() >= _MIN_MEAN_VOTE_COUNT and context.get_model(model_name).is_constrained:
        return "OOB is biased against heavily constrained trees on few rows"
    return f"the average row is judged by only {oob_fit.vote_counts.mean():.0f} of the {oob_fit.tree_counts[-1]} trees"
