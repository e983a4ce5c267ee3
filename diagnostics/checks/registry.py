"""The list of checks, and the functions that run them and combine their findings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from types import ModuleType

from diagnostics.analyses.baseline import BaselineComparison, compare_with_baseline, has_signal
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.feature_ablation import find_removal_order
from diagnostics.analyses.holdout_evaluation import evaluate_on_test_set
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.analyses.score_estimates import estimate_model_scores, get_score_basis
from diagnostics.checks import (
    better_model,
    concentrated_weights,
    correlated_columns,
    dominant_features,
    duplicate_rows,
    extrapolation,
    holdout_disagreement,
    holdout_overlap,
    identifier,
    imbalance,
    implausible_scores,
    mdi_bias,
    miscalibration,
    no_signal,
    oob_disagreement,
    outlier,
    overfit,
    protected_column,
    refit_mismatch,
    repeated_subjects,
    row_order,
    sentinel_values,
    simpler_model,
    target_leak,
    time_order,
    too_few_trees,
    unequal_errors,
)
from diagnostics.checks.execution import CheckResult, execute_check
from diagnostics.checks.finding import mark_measured_on_surrogate
from diagnostics.checks.remediation import Remediation
from diagnostics.checks.verdict import Findings, sort_by_priority
from diagnostics.config.settings import ThresholdRule
from diagnostics.models.model import Capability
from diagnostics.runtime.jobs import iter_completed_results, publish_partial_result

# In the order in which their remedies are applied: the target's values, the columns, then the rows and their splits.
DATA_CHECKS = (
    *(sentinel_values, outlier, target_leak, identifier),
    *(duplicate_rows, repeated_subjects, time_order, row_order),
)
_MODEL_CHECKS = (no_signal, imbalance, overfit, oob_disagreement, too_few_trees, miscalibration)
# These checks need every model's score. They do not change the score to quote, so the verdict does not wait for them.
_COMPARISON_CHECKS = (better_model, simpler_model, extrapolation)
# No remedy on the training rows affects these checks.
_REMEDY_INDEPENDENT_CHECKS = (holdout_overlap, protected_column, concentrated_weights)
# These checks give only notes and need the feature importances, so the verdict does not wait for them.
_IMPORTANCE_CHECKS = (mdi_bias, correlated_columns)
_CONDITIONAL_CHECKS = (refit_mismatch, holdout_disagreement, dominant_features, implausible_scores, unequal_errors)
CHECK_TITLES: dict[str, str] = {
    check.CODE: check.TITLE
    for check in (
        *DATA_CHECKS,
        *_MODEL_CHECKS,
        *_COMPARISON_CHECKS,
        *_REMEDY_INDEPENDENT_CHECKS,
        *_IMPORTANCE_CHECKS,
        *_CONDITIONAL_CHECKS,
    )
}


@dataclass(frozen=True)
class _PreliminaryVerdict:
    """The findings before the dominant-features check, the comparison checks and the importance checks have run."""

    findings: Findings
    remediation: Remediation  # of the audited model
    are_built_in_scores_inflated: bool = False  # a data issue inflates the built-in models' scores, and not the audited
    # The context with every remedy applied, if the dominant-features check is to run on it.
    question_context: AnalysisContext | None = None

    @property
    def is_complete(self) -> bool:
        return self.findings.is_complete

    def run_comparison_check(self, check: ModuleType) -> CheckResult:
        """Run one of the checks that compare models, unless the comparison would be unfair to the audited model."""
        if self.are_built_in_scores_inflated:
            return CheckResult.from_skip_reason(check, "An issue in the data may inflate the built-in models' scores.")
        return self.remediation.confirm_findings(check)


def run_checks(context: AnalysisContext) -> Findings:
    """Run every check that needs neither a decision threshold nor test scores, publishing partial results meanwhile."""
    context.start_cv()  # first, so that the checks share this fit, which also computes the curves
    can_apply_remedies = context.has_capability(Capability.REFIT) and bool(context.dataset.features)
    data_checks = DATA_CHECKS if can_apply_remedies else ()
    initial_checks = (*data_checks, *_MODEL_CHECKS, *_list_remedy_independent_checks(context))
    check_jobs = {check.CODE: context.start_analysis(execute_check, check) for check in initial_checks}
    verdict_job = context.start_analysis(
        _build_verdict_with_remedies if can_apply_remedies else _build_verdict_without_remedies
    )

    empty_findings = replace(_build_empty_findings(context), has_verdict=False)
    published_findings = None
    for completed_results in iter_completed_results(check_jobs):
        partial_result = _add_check_results(empty_findings, completed_results.values())
        if partial_result.findings != published_findings:  # each published result redraws the page
            publish_partial_result(partial_result)
            published_findings = partial_result.findings

    verdict = verdict_job.result()
    result, pending_checks = verdict.findings, list(_COMPARISON_CHECKS)
    if not has_signal(verdict.remediation.context):  # the verdict must then say whether another model has signal
        pending_checks.remove(better_model)
        result = _add_check_results(result, [verdict.run_comparison_check(better_model)])
    if verdict.question_context:
        if result.critical_findings:
            # The verdict's sentence is about the critical finding, so it need not wait for the question's refit.
            publish_partial_result(result)
        result = _add_question(result, verdict.question_context.get_result(execute_check, dominant_features))
    publish_partial_result(result)

    result = _add_check_results(result, map(verdict.run_comparison_check, pending_checks))
    publish_partial_result(result)
    return _add_check_results(result, _run_importance_checks(context, result))


def _run_importance_checks(context: AnalysisContext, findings: Findings) -> list[CheckResult]:
    """Run the checks that advise on feature importances, unless there is no signal to attribute."""
    if findings.has_no_signal:
        reason = "No model is shown to beat the baseline."
        return [CheckResult.from_skip_reason(check, reason) for check in _IMPORTANCE_CHECKS]
    jobs = [context.start_analysis(execute_check, check) for check in _IMPORTANCE_CHECKS]
    return [job.result() for job in jobs]


def is_known_to_lack_signal(context: AnalysisContext) -> bool:
    """Return whether the checks have finished, and found that no model has signal. Never blocks."""
    findings = context.get_finished_result(run_checks)
    return bool(findings and findings.has_no_signal)


def _list_remedy_independent_checks(context: AnalysisContext) -> tuple[ModuleType, ...]:
    """Return the check modules that no remedy affects, including refit-mismatch if the user gave an estimator."""
    if context.dataset.estimator:
        return (*_REMEDY_INDEPENDENT_CHECKS, refit_mismatch)
    return _REMEDY_INDEPENDENT_CHECKS


def _run_data_checks_with_remedies(context: AnalysisContext) -> tuple[Remediation, list[CheckResult]]:
    """Run the data checks in order, applying each critical finding's remedy before the next check."""
    remediation = Remediation(context)
    check_results = []
    for index, check in enumerate(DATA_CHECKS):
        # Start the remaining checks now: their results are reused unless a remedy changes the context.
        for remaining_check in DATA_CHECKS[index:]:
            remediation.context.start_analysis(execute_check, remaining_check)
        check_results.append(remediation.find_and_fix_issues(check))
    return remediation, check_results


def _build_verdict_with_remedies(context: AnalysisContext) -> _PreliminaryVerdict:
    """Run the checks on a model that can be refitted, and compute its score with every critical finding fixed."""
    remediation, check_results = _run_data_checks_with_remedies(context)
    remediation.context.start_analysis(find_removal_order)
    check_results += [remediation.confirm_findings(check) for check in _MODEL_CHECKS]
    check_results += [context.get_result(execute_check, check) for check in _list_remedy_independent_checks(context)]
    is_mismatch = has_refit_mismatch(context)
    has_score_to_explain = not is_mismatch and has_signal(remediation.context)
    result = replace(
        _add_check_results(_build_empty_findings(context), check_results),
        corrected_score=None if is_mismatch else remediation.corrected_score,
        mend_all=remediation.combined_remedy,
        baseline=compare_with_baseline(remediation.context, context.metric.name),
        accuracy=_compare_multiclass_accuracy(remediation.context),
        assumed_columns=dominant_features.list_assumed_columns(remediation.context) if has_score_to_explain else (),
    )
    return _PreliminaryVerdict(result, remediation, question_context=None if is_mismatch else remediation.context)


def _build_verdict_without_remedies(context: AnalysisContext) -> _PreliminaryVerdict:
    """Run the checks on a model that cannot be refitted with a remedy.

    If the table has features, the data checks run on the built-in model as a surrogate.
    """
    if context.dataset.features:
        remediation, surrogate_results = _run_data_checks_with_remedies(context.surrogate_context)
        check_results = [
            replace(check_result, findings=tuple(map(mark_measured_on_surrogate, check_result.findings)))
            for check_result in surrogate_results
        ]
        built_in_context, has_applied_remedies = remediation.context, bool(remediation.critical_findings)
    else:
        check_results = [CheckResult.from_skip_reason(check, "The table has no features.") for check in DATA_CHECKS]
        built_in_context, has_applied_remedies = context, False
    if context.dataset.score_columns:
        check_results.append(execute_check(context, implausible_scores, built_in_context, has_applied_remedies))
    remaining_checks = (*_MODEL_CHECKS, *_list_remedy_independent_checks(context))
    check_results += [context.get_result(execute_check, check) for check in remaining_checks]

    result = _add_check_results(_build_empty_findings(context), check_results)
    plausible_score = next((finding.cost.without_fault for finding in result.critical_findings if finding.cost), None)
    result = replace(
        result,
        corrected_score=plausible_score,
        baseline=compare_with_baseline(context, context.metric.name),
        accuracy=None if result.critical_findings else _compare_multiclass_accuracy(context),
    )
    return _PreliminaryVerdict(result, Remediation(context), has_applied_remedies)


def _compare_multiclass_accuracy(context: AnalysisContext) -> BaselineComparison | None:
    """Compare the accuracy with the baseline's if there are many classes, unless that is the main metric."""
    is_needed = context.task.class_count > 2 and context.metric.name != "accuracy"
    return compare_with_baseline(context, "accuracy") if is_needed else None


def _add_question(result: Findings, question_result: CheckResult) -> Findings:
    """Return `result` with the dominant-features finding as its `question`, or with that check's error recorded."""
    if not question_result.is_complete:
        return _add_check_results(result, [question_result])
    return replace(result, question=next(iter(question_result.findings), None))


def compute_verdict(
    context: AnalysisContext, rule: ThresholdRule, level: float, opened: bool, is_test_clean: bool = True
) -> Findings:
    """Return all findings, including those that depend on the threshold `rule` or on the test set.

    `level` is the coverage level of prediction intervals. The test set is evaluated only if `opened`.
    """
    findings = context.get_result(run_checks)
    if context.settings.protected:
        findings = _add_check_results(findings, [execute_check(context, unequal_errors, rule)])
    if not opened:
        return findings
    findings = _add_check_results(findings, [execute_check(context, holdout_disagreement, rule, level)])
    return replace(findings, holdout_evaluation=context.get_result(evaluate_on_test_set), is_test_clean=is_test_clean)


def _build_empty_findings(context: AnalysisContext) -> Findings:
    """Return a Findings that has the audited model's score and no check results yet."""
    score = context.get_result(estimate_model_scores, context.audited_model_name)[context.metric.name]
    return Findings(
        context.audited_model_name,
        context.metric.name,
        score,
        findings=(),
        checks=(),
        score_basis=get_score_basis(context),
        has_test_file=bool(context.dataset.test_file_digest),
    )


def _add_check_results(result: Findings, check_results: Iterable[CheckResult]) -> Findings:
    """Return `result` extended with the outcomes and findings of `check_results`, the findings sorted by priority."""
    for check_result in check_results:
        findings = sort_by_priority([*result.findings, *check_result.findings])
        result = replace(result, findings=findings, checks=(*result.checks, check_result.outcome))
    return result
