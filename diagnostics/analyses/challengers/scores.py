"""Each challenger's scores, and its paired differences from the audited model's."""

from dataclasses import dataclass

import numpy as np

from diagnostics.analyses.baseline import has_signal
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.plausibility import find_best_built_in_model, is_lead_implausible, is_lead_significant
from diagnostics.analyses.predictions import Predictions, compute_held_out_predictions
from diagnostics.analyses.score_estimates import ScoreBasis, get_audited_task, get_score_basis, run_bootstrap
from diagnostics.analyses.uncertainty import Estimate, ScoreDifference, compare_paired_scores, estimate_cv_score
from diagnostics.metrics import METRICS, Array, Metric, OutputKind, Scores, stack_scores
from diagnostics.weighting import Weights, compute_weighted_mean, fill_weights, select_weights

_LABEL_METRIC_NAMES = ("balanced_accuracy", "accuracy", "f1")


@dataclass(frozen=True)
class PairedScore:
    """A challenger's score on one metric, and that score minus the audited model's."""

    metric: str
    score: Estimate
    difference: ScoreDifference

    @property
    def audited_score(self) -> float:
        return self.score.mean - self.difference.difference

    @property
    def is_clearly_better(self) -> bool:
        return self.difference.is_material_gain


@dataclass(frozen=True, eq=False)
class Challenger:
    """One challenger on the training rows."""

    model: str
    scores: tuple[PairedScore, ...]  # the metric that decides is first
    fold_scores: dict[str, tuple[float, ...]]  # by metric name
    has_signal: bool
    is_implausible: bool  # so far ahead of the built-in models that it has probably seen these rows


@dataclass(frozen=True, eq=False)
class ChallengerScores:
    challengers: tuple[Challenger, ...]


def score_challengers(context: AnalysisContext) -> ChallengerScores:
    """Compare each challenger with the audited model: fold by fold, or on all rows if both are score columns."""
    return ChallengerScores(tuple(_score_challenger(context, name) for name in context.dataset.challengers))


def _score_challenger(context: AnalysisContext, model_name: str) -> Challenger:
    metrics, ratio = _list_shared_metrics(context, model_name), context.matrix.validation_train_ratio
    audited_folds, folds = _score_folds(context, model_name)
    if get_score_basis(context) == ScoreBasis.TRAINING_ROWS:
        scores = compare_on_pooled_rows(context, model_name, context.get_result(compute_held_out_predictions))
    else:
        scores = tuple(
            PairedScore(
                metric.name,
                estimate_cv_score(folds[metric.name], metric, ratio),
                compare_paired_scores(folds[metric.name], audited_folds[metric.name], metric, ratio),
            )
            for metric in metrics
        )
    return Challenger(
        model_name,
        scores,
        fold_scores={metric.name: tuple(folds[metric.name].tolist()) for metric in metrics},
        has_signal=has_signal(context, folds),
        is_implausible=scores[0].is_clearly_better and _is_implausible(context, model_name),
    )


def _is_implausible(context: AnalysisContext, model_name: str) -> bool:
    if not context.dataset.features:
        return False
    scores = context.get_fold_scores(model_name)
    _, built_in_scores = find_best_built_in_model(context)
    has_implausible_lead = is_lead_implausible(context, scores, built_in_scores)
    return has_implausible_lead and is_lead_significant(context, scores, built_in_scores)


def _list_shared_metrics(context: AnalysisContext, model_name: str) -> list[Metric]:
    """Return the metrics that are fair to both the audited model and the challenger, the main metric first."""
    output_kind = context.dataset.challengers[model_name].output_kind
    if context.dataset.output_kind == OutputKind.LABELS:
        return list(context.metrics)
    if output_kind == OutputKind.LABELS:
        return sorted((METRICS[name] for name in _LABEL_METRIC_NAMES), key=lambda metric: metric != context.metric)
    return [metric for metric in context.metrics if (context.task.target_kind, output_kind) in metric.valid_for]


def _score_folds(context: AnalysisContext, model_name: str) -> tuple[Scores, Scores]:
    """Return the fold scores of the audited model and of the challenger, with their outputs made comparable."""
    matrix, audited_fit = context.matrix, context.start_cv().result()
    challenger_outputs = context.start_cv(model_name).result().predictions
    fold_scores = []
    for _, rows in matrix.folds:
        outputs = audited_fit.predictions[rows], challenger_outputs[rows]
        matched_outputs = _match_output_kinds(context, model_name, *outputs, select_weights(matrix.weights, rows))
        fold_scores.append([matrix.score_rows(rows, side) for side in matched_outputs])
    audited_scores, challenger_scores = (stack_scores(list(side)) for side in zip(*fold_scores, strict=True))
    if _is_audited_output_converted(context, model_name):
        return audited_scores, challenger_scores
    return audited_fit.scores, challenger_scores  # the fit's own scores use an estimator's decision threshold


def compare_on_pooled_rows(context: AnalysisContext, model_name: str, audited: Predictions) -> tuple[PairedScore, ...]:
    """Compare the challenger with the `audited` predictions on their rows, by a paired cluster bootstrap."""
    challenger_outputs = get_challenger_outputs(context, model_name, audited)
    outputs = _match_output_kinds(context, model_name, audited.y_pred, challenger_outputs, audited.weights)
    audited_task = context.task if _is_audited_output_converted(context, model_name) else get_audited_task(context)
    reference, challenger = (
        run_bootstrap(context, task, audited.y_true, y_pred, audited.group_ids, audited.weights)
        for task, y_pred in zip((audited_task, context.task), outputs, strict=True)
    )
    return tuple(
        PairedScore(metric.name, challenger.estimate_score(metric), challenger.compare_with(reference, metric))
        for metric in _list_shared_metrics(context, model_name)
    )


def get_challenger_outputs(context: AnalysisContext, model_name: str, audited: Predictions) -> Array:
    """Return the challenger's predictions for the rows of `audited`, which are training rows or test rows."""
    dataset, row_indices = context.dataset, audited.rows["row"]
    frame = dataset.train if row_indices.iloc[0] in dataset.train.index else dataset.test
    return context.get_model(model_name).predict(dataset.get_input_rows(frame.loc[row_indices]))


def _is_audited_output_converted(context: AnalysisContext, model_name: str) -> bool:
    """Return whether only the challenger outputs binary labels, so that the audited scores are converted to labels."""
    has_labels = context.dataset.challengers[model_name].output_kind == OutputKind.LABELS
    return has_labels and context.task.class_count == 2 and context.dataset.output_kind != OutputKind.LABELS


def _match_output_kinds(
    context: AnalysisContext, model_name: str, audited: Array, challenger: Array, weights: Weights
) -> tuple[Array, Array]:
    """Return both outputs. If only one is binary labels, the other becomes labels that flag as much weight."""

    def convert_to_labels(scores: Array, labels: Array) -> Array:
        fraction = compute_weighted_mean(labels[:, 0], weights)
        return flag_top_fraction(scores[:, 0], fraction, weights).astype(float)[:, None]

    if _is_audited_output_converted(context, model_name):
        return convert_to_labels(audited, challenger), challenger
    has_scores = context.dataset.challengers[model_name].output_kind != OutputKind.LABELS
    if has_scores and context.task.class_count == 2 and context.dataset.output_kind == OutputKind.LABELS:
        return audited, convert_to_labels(challenger, audited)
    return audited, challenger


def flag_top_fraction(scores: Array, fraction: float, weights: Weights) -> Array:
    """Return a mask of the highest `scores` that hold `fraction` of the weight. Ties are broken at random."""
    # A table can be sorted by outcome, so row order must not break the ties.
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    sorted_weights = fill_weights(weights, len(scores))[order]
    is_flagged = np.empty(len(scores), bool)
    is_flagged[order] = sorted_weights.cumsum() - sorted_weights / 2 < fraction * sorted_weights.sum()
    return is_flagged
