"""Training and CV scores by tree depth, from the model comparison's fits, and the recommended max_depth."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.curves import build_curve_table
from diagnostics.analyses.uncertainty import (
    ComparisonOutcome,
    RemedyEffect,
    ScoreDifference,
    compare_paired_scores,
    compute_standard_error,
)
from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import Remedy
from diagnostics.metrics import METRICS, Array
from diagnostics.models.model import Capability
from diagnostics.runtime.jobs import iter_completed_results, publish_partial_result
from diagnostics.trees.evaluation import DepthScores, get_max_depth_curve_row_count

_SHALLOW_DEPTH = 3  # the largest depth of the single refit that screens for overfitting; a judgement


class OverfittingStatus(StringEnum):
    YES = "yes"
    PERHAPS = "perhaps"
    NO = "no"


@dataclass(frozen=True)
class DepthChoice:
    """The best-scoring, recommended and unrestricted depths on one model's depth curve."""

    model: str
    best: int
    recommended: int
    full: int
    difference_from_best: ScoreDifference  # the score at the recommended depth minus that at the best
    difference_from_full: ScoreDifference  # the score at the recommended depth minus that without a limit

    @property
    def is_overfitting(self) -> bool:
        return self.difference_from_full.is_material_gain


@dataclass(frozen=True)
class DepthAdvice(RemedyEffect):
    """The recommended max_depth of the audited model, confirmed by a refit.

    The Findings, Overfitting and Tuning pages all show this same advice.
    """

    current_depth: int | None
    depth: int | None  # None for no limit
    can_be_applied: bool = True  # False for a user's model, which only the user can change

    @property
    def label(self) -> str:
        if not self.depth:
            return "Remove the depth limit"
        if self.current_depth and self.current_depth != self.depth:
            verb = "Lower" if self.is_shallower else "Raise"
            return f"{verb} the depth limit from {self.current_depth} to {self.depth}"
        return f"Limit the depth to {self.depth}"

    @property
    def is_shallower(self) -> bool:
        return self.depth is not None and (self.current_depth is None or self.depth < self.current_depth)

    @property
    def may_help(self) -> bool:
        """Whether the score change exceeds the margin but is not statistically significant."""
        return self.gain.outcome == ComparisonOutcome.UNDECIDED and abs(self.gain.difference) > self.gain.margin

    @property
    def remedy(self) -> Remedy | None:
        """The settings change that applies this advice, or None if it cannot be applied or changes nothing."""
        is_offered = self.can_be_applied and self.depth != self.current_depth
        return Remedy(self.label, {"max_depth": self.depth, "tuned": True}) if is_offered else None


@dataclass(frozen=True, eq=False)
class DepthCurves:
    """Training and CV scores by depth for every model that has a depth parameter."""

    metric: str
    audited_model_name: str
    curves: pd.DataFrame  # model, metric, depth, train, cv, their spread, gap and each fold's CV score
    choices: tuple[DepthChoice, ...]
    sampled_row_count: int | None  # set when a fold has more rows than the curve scores
    advice: DepthAdvice | None = None  # None until the refit has finished
    is_refitted: bool = False  # whether the audited model was refitted at each depth

    def get_choice(self, model_name: str) -> DepthChoice | None:
        return next((choice for choice in self.choices if choice.model == model_name), None)

    def classify_overfitting(self, choice: DepthChoice) -> OverfittingStatus:
        """Return whether the model of `choice` overfits with its current settings. Any refit overrides the curve."""
        advice = self.advice if choice.model == self.audited_model_name else None
        if not advice:
            gain = choice.difference_from_full
            exceeds_margin = METRICS[self.metric].sign * gain.difference > gain.margin
            is_possible = gain.outcome == ComparisonOutcome.UNDECIDED and exceeds_margin
            is_proven = choice.is_overfitting
        else:
            is_possible = advice.is_shallower and (advice.is_improvement or advice.may_help)
            is_proven = advice.is_shallower and advice.is_improvement and choice.is_overfitting
        if is_proven:
            return OverfittingStatus.YES
        return OverfittingStatus.PERHAPS if is_possible else OverfittingStatus.NO


def compute_depth_curves(context: AnalysisContext) -> DepthCurves:
    """Compute every model's depth curve and the depth advice, publishing a partial result as each curve finishes."""
    advice_job = context.start_analysis(compute_depth_advice)
    curve_jobs = {
        model: context.get_model(model).start_depth_curve()
        for model in context.model_names
        if model == context.audited_model_name or context.has_capability(Capability.TREE_SPEC, model)
    }
    max_row_count = get_max_depth_curve_row_count(context.matrix)
    sampled_row_count = max_row_count if any(len(fold.train) > max_row_count for fold in context.matrix.folds) else None
    for fits in iter_completed_results(curve_jobs):
        tables = [
            build_curve_table(
                "depth",
                depth_scores.depths,
                depth_scores.train_scores[metric.name],
                depth_scores.cv_scores[metric.name],
            ).assign(model=model, metric=metric.name)
            for metric in context.metrics
            for model, depth_scores in fits.items()
        ]
        choices = tuple(choose_depth(context, model, depth_scores) for model, depth_scores in fits.items())
        result = DepthCurves(
            context.metric.name,
            context.audited_model_name,
            pd.concat(tables, ignore_index=True),
            choices,
            sampled_row_count,
        )
        publish_partial_result(result)
    advice = advice_job.result()
    confirmed_choices = tuple(
        choose_depth(
            context, model, depth_scores, force_full_depth=model == context.audited_model_name and advice.depth is None
        )
        for model, depth_scores in fits.items()
    )
    return replace(
        result, choices=confirmed_choices, advice=advice, is_refitted=context.get_model().needs_refit_per_depth
    )


def choose_depth(
    context: AnalysisContext, model_name: str, fit: DepthScores, force_full_depth: bool = False
) -> DepthChoice:
    """Recommend the smallest admissible depth whose CV score is close to the best admissible score.

    Close means within both one standard error and half the metric's margin. If `force_full_depth` is True, recommend
    the full depth regardless.
    """
    metric, cv_scores = context.metric, fit.cv_scores[context.metric.name]
    signed_means = np.where(_build_admissible_depth_mask(context, fit), metric.sign * cv_scores.mean(axis=0), -np.inf)
    best_index = int(signed_means.argmax())
    margin = metric.compute_margin(signed_means[best_index])
    tolerance = min(float(compute_standard_error(cv_scores[:, best_index])), margin / 2)
    if signed_means[best_index] - signed_means[-1] > margin:
        tolerance = 0  # the model overfits, so recommend the depth at which overfitting begins
    selected_index = -1 if force_full_depth else int(np.argmax(signed_means >= signed_means[best_index] - tolerance))
    difference_from_best, difference_from_full = (
        compare_paired_scores(
            cv_scores[:, selected_index], cv_scores[:, other_index], metric, context.matrix.validation_train_ratio
        )
        for other_index in (best_index, -1)
    )
    depths = fit.depths.tolist()
    return DepthChoice(
        model_name, depths[best_index], depths[selected_index], depths[-1], difference_from_best, difference_from_full
    )


def _build_admissible_depth_mask(context: AnalysisContext, depth_scores: DepthScores) -> Array:
    """Return a mask of the depths whose skill metric and accuracy are within the margin of those at full depth.

    Log loss alone can prefer a stump that cannot predict every class.
    """
    is_admissible = np.ones(len(depth_scores.depths), bool)
    for metric_name in {context.task.skill_metric, "accuracy"} & set(depth_scores.cv_scores):
        means = depth_scores.cv_scores[metric_name].mean(axis=0)
        is_admissible &= means >= means[-1] - METRICS[metric_name].margin
    return is_admissible


def compute_depth_advice(context: AnalysisContext) -> DepthAdvice:
    """Recommend a max_depth for the audited model, and measure its effect by refitting.

    A point on the depth curve comes from other random draws than a refit at that depth, so the refit decides. The
    current depth is kept if it scores better by more than the margin.
    """
    metric, model = context.metric, context.get_model()
    choice = choose_depth(context, context.audited_model_name, model.start_depth_curve().result())
    depth, advised_scores = model.depth_curve_limit, _cross_validate_at_depth(context, model.depth_curve_limit)
    if choice.recommended < choice.full:
        limited_scores = _cross_validate_at_depth(context, choice.recommended)
        if metric.sign * (advised_scores - limited_scores).mean() <= metric.compute_margin(advised_scores.mean()):
            depth, advised_scores = choice.recommended, limited_scores
    current_scores = context.start_cv().result().scores[metric.name]
    if metric.sign * (current_scores - advised_scores).mean() > metric.compute_margin(current_scores.mean()):
        depth, advised_scores = model.max_depth, current_scores
    gain = compare_paired_scores(advised_scores, current_scores, metric, context.matrix.validation_train_ratio)
    return DepthAdvice(
        float(current_scores.mean()),
        float(advised_scores.mean()),
        gain,
        model.max_depth,
        depth,
        context.has_capability(Capability.BUILT_IN),
    )


def _cross_validate_at_depth(context: AnalysisContext, max_depth: int | None) -> Array:
    """Refit the audited model with `max_depth`, and return its fold scores on the main metric."""
    return context.get_model().with_max_depth(max_depth).start_cv_scoring().result().scores[context.metric.name]


def find_pending_depth_advice(context: AnalysisContext) -> DepthAdvice | None:
    """Return the depth advice if it recommends a smaller depth that materially improves the score; otherwise None."""
    if not _may_overfit(context):
        return None
    advice = context.get_result(compute_depth_advice)
    return advice if advice.is_improvement and advice.is_shallower else None


def _may_overfit(context: AnalysisContext) -> bool:
    """Screen cheaply for overfitting, to decide whether the refits for the depth advice are worthwhile.

    Use the depth curve, or a single shallow refit for a model whose curve needs one refit per depth.
    """
    model = context.get_model()
    if not model.needs_refit_per_depth:
        return choose_depth(context, context.audited_model_name, model.start_depth_curve().result()).is_overfitting
    current_scores = context.start_cv().result().scores[context.metric.name]
    depth = int(np.clip(model.max_depth // 2, 1, _SHALLOW_DEPTH)) if model.max_depth else _SHALLOW_DEPTH
    shallow_scores = _cross_validate_at_depth(context, depth)
    gain = context.metric.sign * (shallow_scores - current_scores).mean()
    return bool(gain > context.metric.compute_margin(current_scores.mean()))
