"""Create audits, and derive one audit from another. A derived audit has the class of its source."""

from dataclasses import replace
from typing import Any, Protocol

from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.settings import Settings, ThresholdRule
from diagnostics.core.holdout_log import HoldoutLog
from diagnostics.core.record import Record, Review
from diagnostics.core.runner import AnalysisRunner
from diagnostics.data.dataset import Dataset
from diagnostics.data.deviance import select_deviance_power
from diagnostics.data.estimator_metadata import EstimatorMetadata
from diagnostics.data.plan import Plan
from diagnostics.data.planning import build_plan
from diagnostics.data.second_file import NewRows, attach_test_file
from diagnostics.data.validation import validate_columns
from diagnostics.errors import InputError, MissingEstimatorError
from diagnostics.models.model import UserEstimator
from diagnostics.models.resource_estimates import validate_audit_size
from diagnostics.reading.table import Table
lazy from diagnostics.models.estimator.introspection import (  # imports much of scikit-learn
    build_estimator_metadata,
    matches_estimator_metadata,
)


class DerivableAudit(Protocol):
    """The part of `Audit` that derivation uses. `audit.py` imports this module, so this one cannot import it."""

    runner: AnalysisRunner
    record: Record
    table: Table
    settings: Settings
    dataset: Dataset
    context: AnalysisContext

    def __init__(self, runner: AnalysisRunner) -> None: ...


def create_audit[A: DerivableAudit](
    audit_class: type[A], table: Table, settings: Settings, user_estimator: UserEstimator | None
) -> A:
    """Plan a new audit of `table`. With `user_estimator`, the table must include its raw frame."""
    plan = build_plan(table, settings, _build_estimator_metadata(user_estimator, table, settings))
    audit = audit_class(AnalysisRunner(Record(table, plan, settings), user_estimator=user_estimator))
    validate_audit_size(audit.dataset.matrix, settings)
    _update_default_rule(audit, ThresholdRule.kind)
    return audit


def create_next_audit[A: DerivableAudit](
    audit: A, table: Table, user_estimator: UserEstimator | None, /, **changes: Any
) -> A:
    """Create an audit of a later `table`, with the review of `audit` and its settings updated by `changes`."""
    if audit.dataset.estimator and not user_estimator:
        raise MissingEstimatorError
    settings = audit.context.adapt_settings_to_table(table).apply_changes(changes)
    next_audit = create_audit(type(audit), table, settings, user_estimator)
    next_audit.record.review = carry_over_review(audit, next_audit.dataset)
    return next_audit


def copy_audit[A: DerivableAudit](audit: A) -> A:
    """Return a copy of `audit` with its own review and holdout log."""
    holdout_log = HoldoutLog(audit.record.holdout_log.events)
    record = replace(audit.record, review=replace(audit.record.review), holdout_log=holdout_log)
    return _derive_with_record(audit, record, audit.context.user_estimator)


def restore_results[A: DerivableAudit](audit: A, earlier: Record, is_loaded: bool) -> A:
    """Return `audit` with the plan and the results of `earlier`, a Record of the same table and settings."""
    record = replace(earlier, review=audit.record.review, holdout_log=audit.record.holdout_log)
    runner = AnalysisRunner(record, is_loaded, audit.context.fits, user_estimator=audit.context.user_estimator)
    return type(audit)(runner)


def derive_with_test_file[A: DerivableAudit](audit: A, test_file: NewRows | None) -> A:
    """Derive an audit whose test set is `test_file`. None removes the test file."""
    return derive_with_table_and_settings(audit, attach_test_file(audit.table, test_file), audit.settings)


def derive_with_estimator[A: DerivableAudit](audit: A, user_estimator: UserEstimator) -> A:
    """Reattach `user_estimator` to a loaded audit. If it is not the audited estimator, discard the results."""
    if matches_estimator(audit, user_estimator):
        return _derive_with_record(audit, audit.record, user_estimator)
    table, settings = audit.table, audit.settings
    plan = build_plan(table, settings, _build_estimator_metadata(user_estimator, table, settings))
    record = Record(table, plan, settings, replace(audit.record.review), audit.record.holdout_log)
    derived = type(audit)(AnalysisRunner(record, user_estimator=user_estimator))
    _update_default_rule(derived, ThresholdRule.kind)
    return derived


def derive_with_matching_estimator[A: DerivableAudit](audit: A, user_estimator: UserEstimator) -> A:
    """Reattach `user_estimator` to a loaded audit. Raise InputError if it is not the audited estimator."""
    if not matches_estimator(audit, user_estimator):
        audited = audit.dataset.estimator.description if audit.dataset.estimator else "made without an estimator"
        raise InputError(f"That is not the audited model, which was {audited}. Audit it first.")
    return derive_with_estimator(audit, user_estimator)


def matches_estimator(audit: DerivableAudit, user_estimator: UserEstimator) -> bool:
    """Return whether `user_estimator` matches the metadata of the audited estimator."""
    metadata = audit.dataset.estimator
    return metadata is not None and matches_estimator_metadata(user_estimator.estimator, metadata)


def derive_with_table_and_settings[A: DerivableAudit](audit: A, table: Table, settings: Settings) -> A:
    """Derive an audit of `table` under `settings`. It shares the holdout log and fits, and copies the review."""
    if table is audit.table and settings == audit.settings:
        record = replace(audit.record, review=replace(audit.record.review))
        return _derive_with_record(audit, record, audit.context.user_estimator)
    if audit.context.is_estimator_missing:
        raise MissingEstimatorError
    if table is audit.table and not settings.list_scoring_changes(audit.settings):
        return _derive_without_findings(audit, settings)
    return _derive_without_results(audit, table, settings)


def _derive_without_findings[A: DerivableAudit](audit: A, settings: Settings) -> A:
    """Derive an audit that keeps every result except the findings, for `settings` that affect no score."""
    validate_columns(audit.table, settings)
    results = {request: result for request, result in audit.record.results.items() if request.name != "findings"}
    record = replace(audit.record, settings=settings, review=replace(audit.record.review), results=results)
    return _derive_with_record(audit, record, audit.context.user_estimator)


def _derive_without_results[A: DerivableAudit](audit: A, table: Table, settings: Settings) -> A:
    """Derive an audit with no results. Reuse the plan and the dataset unless `table` or `settings` invalidate them."""
    is_same_plan = table is audit.table and not settings.list_plan_changes(audit.settings)
    plan = audit.record.plan if is_same_plan else _rebuild_plan(audit, table, settings)
    if is_same_plan and settings.metric != audit.settings.metric and not plan.classes:
        amounts = audit.dataset.train[settings.target].to_numpy(float)
        plan = replace(plan, deviance_power=select_deviance_power(amounts, settings))
    record = Record(table, plan, settings, _adapt_review(audit.record, plan, settings), audit.record.holdout_log)
    context = audit.context
    dataset = audit.dataset if plan is audit.record.plan else None
    runner = AnalysisRunner(record, fits=context.fits, dataset=dataset, user_estimator=context.user_estimator)
    derived = type(audit)(runner)
    validate_audit_size(derived.dataset.matrix, settings)
    _update_default_rule(derived, _get_default_rule_kind(audit))
    context.fits.evict_over_budget()
    return derived


def _derive_with_record[A: DerivableAudit](audit: A, record: Record, user_estimator: UserEstimator | None) -> A:
    """Return an audit of `record` that shares the dataset and the fits of `audit`."""
    runner = AnalysisRunner(record, audit.runner.is_loaded, audit.context.fits, audit.dataset, user_estimator)
    return type(audit)(runner)


def _rebuild_plan(audit: DerivableAudit, table: Table, settings: Settings) -> Plan:
    """Build a new plan, reusing the estimator metadata if the columns and the target are unchanged."""
    if (table.column_names, settings.target) == (audit.table.column_names, audit.settings.target):
        return build_plan(table, settings, audit.record.plan.estimator)
    return build_plan(table, settings, _build_estimator_metadata(audit.context.user_estimator, table, settings))


def _build_estimator_metadata(
    user_estimator: UserEstimator | None, table: Table, settings: Settings
) -> EstimatorMetadata | None:
    """Inspect `user_estimator` against `table`. Return None if there is no estimator."""
    if not user_estimator:
        return None
    validate_columns(table, settings)
    return build_estimator_metadata(user_estimator.estimator, table, settings)


# Carrying over the review


def carry_over_review(previous_audit: DerivableAudit, plan: Plan) -> Review:
    """Return the review of `previous_audit` for the `plan` of a later table, without its title and notes."""
    review = previous_audit.record.review
    rule = adapt_rule_to_plan(review.rule, plan)
    return replace(review, rule=rule, title="", notes="", settings_from=previous_audit.table.name)


def adapt_rule_to_plan(rule: ThresholdRule, plan: Plan) -> ThresholdRule:
    """Return `rule` without a label that is not one of the classes, or a routing rule that cannot apply."""
    return replace(
        rule,
        label=rule.label if rule.label in plan.classes else None,
        min_accuracy=rule.min_accuracy if supports_routing(plan) else None,
    )


def supports_routing(plan: Plan) -> bool:
    return len(plan.classes) > 2 and not plan.is_ranking_only


def _adapt_review(source: Record, plan: Plan, settings: Settings) -> Review:
    """Return the review with its threshold rule reset if the positive class or the score scale changed."""
    rule = adapt_rule_to_plan(source.review.rule, plan)
    if (settings.positive, plan.classes) != (source.settings.positive, source.plan.classes):
        rule = replace(rule, label=None)
    if plan.positive_label != source.plan.positive_label:
        rule = replace(rule, positive_share=None)
    if rule.kind == "manual" and plan.score_columns != source.plan.score_columns:
        rule = replace(rule, kind=ThresholdRule.kind, value=ThresholdRule.value)
    return replace(source.review, rule=rule)


def _get_default_rule_kind(audit: DerivableAudit) -> str:
    """Return the kind of threshold rule that the audited model starts with."""
    return "model_threshold" if audit.context.get_model().has_decision_threshold() else ThresholdRule.kind


def _update_default_rule(audit: DerivableAudit, previous_default: str) -> None:
    """Switch to the audited model's default threshold rule, if the rule's kind is still `previous_default`."""
    review = audit.record.review
    if review.rule.kind == previous_default:
        review.rule = replace(review.rule, kind=_get_default_rule_kind(audit))
