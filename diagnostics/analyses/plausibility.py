"""Whether scores from another model are too far ahead of the built-in models to be held-out predictions."""

from diagnostics.analyses.ablation import compute_skill_score
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.uncertainty import ComparisonOutcome, compare_paired_scores
from diagnostics.config.settings import ESTIMATOR_MODELS
from diagnostics.metrics import METRICS, Scores

LARGE_SKILL_LEAD = 0.1  # implausible by itself. A judgement: it equals 0.05 of ROC AUC
# This smaller lead is implausible if it leaves at most this fraction of the built-in model's (1 - skill). Judgements.
_MIN_SKILL_LEAD = 0.03
_MAX_REMAINING_ERROR_FRACTION = 0.7


def find_best_built_in_model(context: AnalysisContext) -> tuple[str, Scores]:
    """Return the name and the fold scores of the best of the selected model, the linear model and boosting."""
    jobs = {name: context.start_cv(name) for name in (context.settings.model, *ESTIMATOR_MODELS)}
    best_name = max(jobs, key=lambda name: compute_skill_score(context, jobs[name].result().scores).mean())
    return best_name, jobs[best_name].result().scores


def is_lead_implausible(context: AnalysisContext, scores: Scores, built_in_scores: Scores) -> bool:
    """Return whether the fold `scores` have a large lead in skill, or a smaller lead with far less error."""
    skill, built_in_skill = (float(compute_skill_score(context, side).mean()) for side in (scores, built_in_scores))
    has_far_less_error = 1 - skill <= _MAX_REMAINING_ERROR_FRACTION * (1 - built_in_skill)
    return skill - built_in_skill >= (_MIN_SKILL_LEAD if has_far_less_error else LARGE_SKILL_LEAD)


def is_lead_significant(context: AnalysisContext, scores: Scores, built_in_scores: Scores) -> bool:
    """Return whether a paired comparison over the folds shows `scores` to have the higher ROC AUC, R² or D²."""
    metric, ratio = METRICS[context.task.skill_metric], context.matrix.validation_train_ratio
    difference = compare_paired_scores(scores[metric.name], built_in_scores[metric.name], metric, ratio)
    return difference.outcome == ComparisonOutcome.BETTER
