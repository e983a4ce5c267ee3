"""Check for a table on which no model is significantly better than the constant baseline."""

from diagnostics.analyses.baseline import compare_with_baseline
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.model_comparison import compare_models
from diagnostics.analyses.uncertainty import ComparisonOutcome
from diagnostics.checks.finding import Finding, FindingSubject, Severity
from diagnostics.config.pages import Page
from diagnostics.config.settings import CONSTANT_MODEL
from diagnostics.formatting import format_number
from diagnostics.metrics import METRICS

CODE = "no-signal"
TITLE = "Not shown to beat the baseline"
DESCRIBES_MODEL = True
_INVERTED_SCORES_ADVICE = (
    "Scores that are clearly worse than the baseline usually point the wrong way: check their direction."
)
_RESCALED_PREDICTIONS_ADVICE = (
    "Predictions that are clearly worse than the baseline are usually on another scale, such as logs: check that."
)


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect the absence of signal: no model's ROC AUC or R² is shown to beat the constant baseline.

    A score column that is significantly worse than the baseline is reported as probably inverted or on another scale.
    """
    baseline = compare_with_baseline(context, context.task.skill_metric)
    advantage = baseline.model_advantage
    if advantage.outcome == ComparisonOutcome.BETTER:
        return []
    message = (
        f"The model's {METRICS[context.task.skill_metric].label} is {format_number(baseline.model_score)} "
        f"and the baseline's {format_number(baseline.score)}. The difference could be anything from "
        f"{format_number(advantage.low, signed=True)} to {format_number(advantage.high, signed=True)}."
    )
    if context.dataset.score_columns and advantage.outcome == ComparisonOutcome.WORSE:
        next_step = _INVERTED_SCORES_ADVICE if context.task.is_classification else _RESCALED_PREDICTIONS_ADVICE
        subject = FindingSubject.MISREAD_SCORES
        return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.DATA, subject=subject)]
    if context.dataset.features or context.dataset.challengers:
        comparison = context.get_result(compare_models)
        if comparison.has_audited_signal:
            return [_build_drift_finding(context, baseline.model_score)]
        if comparison.recommended_alternative:  # the better-model check reports it
            return []
        message += " None of the other models is shown to beat the baseline either."
    next_step = "Do not use this model yet. Look for more rows, or for columns that bear on the target."
    return [Finding(CODE, Severity.WARNING, (), message, next_step, Page.MODELS)]


def _build_drift_finding(context: AnalysisContext, score: float) -> Finding:
    """Return the finding for a model that beats a constant, but not each period's own mean."""
    metric = METRICS[context.task.skill_metric]
    constant_score = format_number(context.get_fold_scores(CONSTANT_MODEL)[metric.name].mean())
    message = (
        f"The model's {metric.label} is {format_number(score)}. That beats a constant's {constant_score}, so it "
        "follows the target's level. It is not shown to beat 0, which is the score of knowing each period's own mean."
    )
    next_step = "Judge it by its error in the target's units, or predict the change from an earlier period."
    return Finding(CODE, Severity.WARNING, (), message, next_step, Page.MODELS, subject=FindingSubject.FOLLOWS_DRIFT)
