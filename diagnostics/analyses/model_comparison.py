"""Cross-validation of every model on the same folds: the user's, the built-in ones and any challengers."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.analyses.alternatives import Alternative, Candidate, build_variant_models
from diagnostics.analyses.baseline import follows_drift, has_signal
from diagnostics.analyses.challengers.scores import Challenger, score_challengers
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.score_estimates import estimate_model_scores
from diagnostics.analyses.uncertainty import ScoreDifference, compare_paired_scores, estimate_cv_score
from diagnostics.config.settings import CONSTANT_MODEL
from diagnostics.data.splits import Fold, SplitKind
from diagnostics.data.validation import describe_invalid_folds
from diagnostics.metrics import METRICS, OutputKind, Scores
from diagnostics.models.model import Model
from diagnostics.models.resource_estimates import get_cv_repeat_count
from diagnostics.runtime.jobs import iter_completed_results, publish_partial_result
from diagnostics.trees.evaluation import CvResult


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """Every model's cross-validated scores, and their paired differences from the audited model's."""

    metric: str
    audited_model_name: str
    scores: pd.DataFrame  # model, metric, mean, low, high
    folds: pd.DataFrame  # model, metric, fold, score
    differences: pd.DataFrame  # each other model minus the audited one: model, metric and the ScoreDifference fields
    sizes: pd.DataFrame  # model, seconds, nodes, depth
    repeat_count: int = 1  # repeats of cross-validation; only `differences` uses more than the first
    variants: tuple[Alternative, ...] = ()  # models with other settings, which the tables omit
    models_without_signal: tuple[str, ...] = ()  # not shown to beat the constant baseline
    implausible_models: tuple[str, ...] = ()  # challengers that have probably seen these rows

    @property
    def audited_score(self) -> float:
        return self._get_score(self.audited_model_name)

    def _get_score(self, model_name: str) -> float:
        return float(self.scores.set_index(["model", "metric"]).loc[(model_name, self.metric), "mean"])

    @property
    def has_audited_signal(self) -> bool:
        return self.audited_model_name not in self.models_without_signal

    def list_alternatives(self) -> list[Alternative]:
        """Return the other models, apart from the constant baseline and implausible ones, and then the variants."""
        omitted = (self.audited_model_name, CONSTANT_MODEL, *self.implausible_models)
        names = [name for name in self.scores.loc[self.scores["metric"] == self.metric, "model"] if name not in omitted]
        alternatives = [
            Alternative(
                Candidate(name),
                self._get_score(name),
                self.get_difference(name),
                name not in self.models_without_signal,
            )
            for name in names
        ]
        return [*alternatives, *self.variants]

    @property
    def recommended_alternative(self) -> Alternative | None:
        """The best alternative with signal that is clearly better. If the audited model has none, signal suffices."""
        with_signal = [alternative for alternative in self.list_alternatives() if alternative.has_signal]
        clearly_better = [alternative for alternative in with_signal if alternative.is_clearly_better]
        eligible = clearly_better if clearly_better or self.has_audited_signal else with_signal
        return max(eligible, key=lambda alternative: METRICS[self.metric].sign * alternative.score, default=None)

    def get_difference(self, model_name: str) -> ScoreDifference:
        """Return the main-metric score of `model_name` minus that of the audited model."""
        return ScoreDifference(
            **self.differences.set_index(["model", "metric"]).loc[(model_name, self.metric)].to_dict()
        )


def compare_models(context: AnalysisContext) -> ModelComparison:
    """Cross-validate every model and compare it with the audited one, publishing a partial result as each finishes."""
    jobs = {model_name: context.start_cv(model_name) for model_name in context.model_names}
    for completed_fits in iter_completed_results(jobs):
        fits = {model_name: _match_output_kind(context, model_name, fit) for model_name, fit in completed_fits.items()}
        comparison = _build_model_comparison(context, fits)
        if len(fits) > 1:  # one score alone is no comparison
            publish_partial_result(comparison)
    extra_folds = _build_extra_folds(context)
    scores = _append_fold_scores({name: context.get_model(name) for name in fits}, fits, extra_folds)
    comparison = replace(
        comparison,
        differences=_compare_with_audited_model(context, scores),
        repeat_count=1 + len(extra_folds) // len(context.matrix.folds),
        variants=_evaluate_variants(context, scores[context.audited_model_name], extra_folds),
        models_without_signal=_list_models_without_signal(context, completed_fits),
    )
    challengers = context.get_result(score_challengers).challengers if context.dataset.challengers else ()
    return reduce(_add_challenger, challengers, comparison)


def _add_challenger(comparison: ModelComparison, challenger: Challenger) -> ModelComparison:
    """Return `comparison` with the rows of `challenger` appended to each table."""
    name = challenger.model

    def append_rows(table: pd.DataFrame, records: Iterable[dict[str, Any]]) -> pd.DataFrame:
        return pd.concat([table, pd.DataFrame(records).assign(model=name)], ignore_index=True)

    fold_records = (
        {"metric": metric_name, "fold": fold, "score": score}
        for metric_name, scores in challenger.fold_scores.items()
        for fold, score in enumerate(scores, 1)
    )
    return replace(
        comparison,
        scores=append_rows(
            comparison.scores, ({"metric": paired.metric, **asdict(paired.score)} for paired in challenger.scores)
        ),
        folds=append_rows(comparison.folds, fold_records),
        differences=append_rows(
            comparison.differences,
            ({"metric": paired.metric, **asdict(paired.difference)} for paired in challenger.scores),
        ),
        sizes=append_rows(comparison.sizes, [{"seconds": np.nan, "nodes": np.nan, "depth": 0}]),
        models_without_signal=comparison.models_without_signal + (() if challenger.has_signal else (name,)),
        implausible_models=comparison.implausible_models + ((name,) if challenger.is_implausible else ()),
    )


def _list_models_without_signal(context: AnalysisContext, fits: dict[str, CvResult]) -> tuple[str, ...]:
    """Return the models that are not shown to beat the baseline. If none is, following a drift counts as signal."""
    audited_name = context.audited_model_name
    names = [
        name for name, fit in fits.items() if not has_signal(context, None if name == audited_name else fit.scores)
    ]
    if len(names) == len(fits):
        return tuple(name for name in names if not follows_drift(context, fits[name].scores))
    return tuple(names)


def has_binary_label_output(context: AnalysisContext) -> bool:
    """Return whether the user's model outputs hard labels, not scores, in a binary task."""
    return context.dataset.output_kind == OutputKind.LABELS and context.task.class_count == 2


def _match_output_kind(context: AnalysisContext, model_name: str, fit: CvResult) -> CvResult:
    """Make `fit` comparable with an audited model that outputs binary labels; otherwise return it unchanged.

    In each fold, its probabilities are converted to labels that flag as many rows as the audited model does.
    """
    if not has_binary_label_output(context) or model_name in (context.audited_model_name, CONSTANT_MODEL):
        return fit
    audited_labels, fold_labels = context.start_cv().result().predictions, []
    for fold in context.matrix.folds:
        ranks = np.argsort(np.argsort(-fit.predictions[fold.validation, 0], kind="stable"))
        fold_labels.append((ranks < audited_labels[fold.validation].sum()).astype(float)[:, None])
    return CvResult.from_fold_predictions(context.matrix, fold_labels, fit.cost)


def _build_extra_folds(context: AnalysisContext) -> tuple[Fold, ...]:
    """Return the folds of further repeats of cross-validation, or none if the table is large or cannot be reshuffled.

    On a small table, a single set of folds leaves most comparisons undecided.
    """
    splitter, matrix = context.dataset.splitter, context.matrix
    if context.dataset.split in (SplitKind.TIME, SplitKind.BLOCKS) or has_binary_label_output(context):
        return ()
    seeds = np.random.default_rng(splitter.seed).integers(2**32, size=get_cv_repeat_count(len(matrix.y)) - 1).tolist()
    folds = tuple(fold for seed in seeds for fold in replace(splitter, seed=seed).build_folds(len(matrix.folds)))
    # A few large groups can be partitioned in only one way, and an identical fold adds no information.
    existing_folds = {fold.validation.tobytes() for fold in matrix.folds}
    has_repeated_fold = any(fold.validation.tobytes() in existing_folds for fold in folds)
    return () if not folds or has_repeated_fold or describe_invalid_folds(matrix.y, folds) else folds


def _append_fold_scores[K](
    models: dict[K, Model], fits: dict[K, CvResult], extra_folds: tuple[Fold, ...]
) -> dict[K, Scores]:
    """Return each model's fold scores from `fits`, followed by its scores on `extra_folds`."""
    if not extra_folds:
        return {key: fit.scores for key, fit in fits.items()}
    jobs = {key: model.with_folds(extra_folds).start_cv_scoring() for key, model in models.items()}
    return {
        key: {name: np.append(fold_scores, jobs[key].result().scores[name]) for name, fold_scores in fit.scores.items()}
        for key, fit in fits.items()
    }


def _evaluate_variants(
    context: AnalysisContext, audited_scores: Scores, extra_folds: tuple[Fold, ...]
) -> tuple[Alternative, ...]:
    """Cross-validate the models with other settings, and compare each with `audited_scores` on the same folds."""
    models = {} if has_binary_label_output(context) else build_variant_models(context)
    jobs = {candidate: model.start_cv_scoring() for candidate, model in models.items()}
    fits = {candidate: job.result() for candidate, job in jobs.items()}
    metric, ratio = context.metric, context.matrix.validation_train_ratio
    return tuple(
        Alternative(
            candidate,
            float(fits[candidate].scores[metric.name].mean()),
            compare_paired_scores(scores[metric.name], audited_scores[metric.name], metric, ratio),
            has_signal(context, fits[candidate].scores),
        )
        for candidate, scores in _append_fold_scores(models, fits, extra_folds).items()
    )


def _compare_with_audited_model(context: AnalysisContext, scores_by_model: dict[str, Scores]) -> pd.DataFrame:
    """Tabulate each other model's paired score difference from the audited model, for every metric.

    The table is empty if `scores_by_model` does not include the audited model yet.
    """
    audited_name, ratio = context.audited_model_name, context.matrix.validation_train_ratio
    return pd.DataFrame(
        {"model": model_name, "metric": metric.name}
        | asdict(compare_paired_scores(scores[metric.name], scores_by_model[audited_name][metric.name], metric, ratio))
        for metric in context.metrics
        for model_name, scores in scores_by_model.items()
        if model_name != audited_name and audited_name in scores_by_model
    )


def _build_model_comparison(context: AnalysisContext, fits: dict[str, CvResult]) -> ModelComparison:
    """Build the score, fold, difference and size tables from `fits`, the CV results by model name."""
    score_records, fold_records = [], []
    for metric in context.metrics:
        for model_name, fit in fits.items():
            key, fold_scores = {"model": model_name, "metric": metric.name}, fit.scores[metric.name]
            if model_name == context.audited_model_name:
                score = context.get_result(estimate_model_scores, model_name)[metric.name]
            else:
                score = estimate_cv_score(fold_scores, metric, context.matrix.validation_train_ratio)
            score_records.append(key | asdict(score))
            fold_records += [key | {"fold": fold, "score": score} for fold, score in enumerate(fold_scores, 1)]
    size_records = [{"model": model_name, **asdict(fit.cost)} for model_name, fit in fits.items()]
    differences = _compare_with_audited_model(context, {model_name: fit.scores for model_name, fit in fits.items()})
    return ModelComparison(
        context.metric.name,
        context.audited_model_name,
        *map(pd.DataFrame, (score_records, fold_records, differences, size_records)),
    )
