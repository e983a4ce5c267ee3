"""Serialization of an audit to the public JSON document. docs/json.md lists its keys."""

from collections.abc import Callable, Iterable

from diagnostics.analyses.fairness import FairnessReport
from diagnostics.analyses.gains import Gains
from diagnostics.analyses.importance import FeatureImportance
from diagnostics.analyses.intervals import PredictionIntervals
from diagnostics.analyses.lift import Lift
from diagnostics.analyses.model_comparison import ModelComparison
from diagnostics.analyses.oob import OobAgreement
from diagnostics.analyses.overfitting import DepthCurves
from diagnostics.analyses.residuals import Residuals
from diagnostics.analyses.threshold import OperatingPoint, ThresholdSelection
from diagnostics.analyses.tuning import TuningResult
from diagnostics.checks.finding import Finding
from diagnostics.checks.verdict import Findings
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CORE_STEPS
from diagnostics.core.holdout_log import HoldoutEventKind
from diagnostics.exports.decisions_json import (
    serialize_bias,
    serialize_challengers,
    serialize_classes,
    serialize_periods,
    serialize_score_conditions,
)
from diagnostics.exports.json_encoding import JsonDocument, serialize_table, to_json_compatible
from diagnostics.exports.provenance import collect_package_versions, list_all_cautions
from diagnostics.exports.serializers import serialize
from diagnostics.views.findings import FindingCard, build_finding_card, describe_lapsed_acceptances
from diagnostics.views.verdict import format_verdict


def serialize_audit(audit: Audit, steps: Iterable[str] = CORE_STEPS) -> JsonDocument:
    """Compute the results of `steps`, and return them with the data, settings and provenance as strict JSON values."""
    dataset = audit.dataset
    skip_reasons = {step: audit.runner.get_skip_reason(audit.runner.get_primary_analysis_name(step)) for step in steps}
    # Compute the results first, because doing so can add a caution.
    sections = [_STEP_SERIALIZERS[step](audit) for step, reason in skip_reasons.items() if not reason]
    notes = [*list_all_cautions(audit), *dataset.notes, *_list_caveats(audit, skip_reasons)]
    leaf_size = audit.settings.min_samples_leaf or dataset.default_leaf_size
    estimator = dataset.estimator and {
        "text": dataset.estimator.description,
        "is_fitted": dataset.estimator.is_fitted,
        "columns": audit.context.get_model().feature_columns,
    }
    document = serialize_table(audit.table) | {
        "settings": serialize(audit.settings) | {"min_samples_leaf": leaf_size},
        "audit": {
            "model": audit.context.audited_model_name,
            "estimator": estimator,
            "task": dataset.task.name,
            "metric": audit.context.metric.name,
            "classes": dataset.classes,
            "positive": dataset.positive_label,
            "features": dataset.feature_names,
            "left_out": dataset.excluded_columns,
            "split": dataset.split,
            "training_rows": len(dataset.train),
            "test_rows": len(dataset.test),
            "analyst_notes": audit.review.notes,
            "notes": list(dict.fromkeys(notes)),
        },
        "does_not_apply": {step: reason for step, reason in skip_reasons.items() if reason},
    }
    for section in sections:
        document |= section
    events = [event for event in audit.record.holdout_log.events if event.kind != HoldoutEventKind.DRAWN]
    document["test_set"] = {
        "opened": audit.is_test_set_open,
        "chosen_after_test": audit.changes_after_test_opened,
        "events": [{"kind": event.kind, "time": event.time} for event in events],
    }
    return dict(to_json_compatible(document | {"versions": collect_package_versions(audit)}))


def _list_caveats(audit: Audit, skip_reasons: dict[str, str | None]) -> list[str]:
    """Return the limitations of the OOB and importance results for a user model, for the steps that were run."""
    results: list[OobAgreement | FeatureImportance] = [
        audit.runner.get_result(step)
        for step in ("oob", "importance")
        if step in skip_reasons and not skip_reasons[step]
    ]
    return [result.caveat for result in results if result.caveat]


def _serialize_model_comparison(audit: Audit) -> JsonDocument:
    """Return the JSON keys for each model's scores, score differences and size."""
    result: ModelComparison = audit.runner.get_result("models")
    fold_scores = result.folds.groupby(["model", "metric"])["score"].agg(list).rename("folds")
    scores = result.scores.join(fold_scores, on=["model", "metric"])
    sizes = result.sizes.drop(columns="seconds")  # timings would make the document nondeterministic
    return (
        {"models": scores, "differences": result.differences, "model_sizes": sizes}
        | serialize_challengers(audit)
        | serialize_periods(audit)
    )


def _serialize_depth_curves(audit: Audit) -> JsonDocument:
    """Return the JSON keys for the scores by tree depth and the recommended depths."""
    result: DepthCurves = audit.runner.get_result("depth")
    leading_columns = ["model", "metric", "depth", "train", "cv"]
    return {
        "depth": result.curves[[*leading_columns, *result.curves.columns.drop(leading_columns)]],
        "depth_choices": result.choices,
        "depth_advice": result.advice,
    }


def _serialize_oob_agreement(audit: Audit) -> JsonDocument:
    """Return the JSON keys for the comparison of out-of-bag and cross-validated scores."""
    result: OobAgreement = audit.runner.get_result("oob")
    return {"oob": result.scores, "oob_verdicts": result.verdicts, "oob_by_trees": result.by_trees}


def _serialize_importance(audit: Audit) -> JsonDocument:
    """Return the JSON keys for the feature importances and the clusters of correlated features."""
    result: FeatureImportance = audit.runner.get_result("importance")
    return {"importance": result.table.assign(metric=result.metric), "clusters": result.clusters}


def serialize_operating_point(operating_point: OperatingPoint | None) -> JsonDocument:
    """Return a threshold's value, counts, rates and intervals. For None, return the value and the rates as nulls."""
    rate_names = ("fpr", "recall", "precision", "flagged")
    if operating_point is None:
        return dict.fromkeys(("value", *rate_names))
    intervals = {name: [getattr(operating_point, name).low, getattr(operating_point, name).high] for name in rate_names}
    return (
        serialize(operating_point)
        | {name: getattr(operating_point, name).mean for name in rate_names}
        | {"intervals": intervals, "per_thousand": operating_point.per_thousand}
    )


def _serialize_threshold_step(audit: Audit) -> JsonDocument:
    """Return the JSON keys for a classifier's threshold or a regressor's residuals, and for the protected columns."""
    document = _serialize_threshold_and_gains(audit) if audit.dataset.classes else _serialize_residuals(audit)
    fairness: FairnessReport | None = audit.runner.get_result("protected") if audit.settings.protected else None
    return (
        document
        | serialize_classes(audit)
        | serialize_bias(audit)
        | {"protected": fairness.columns if fairness else []}
    )


def _serialize_residuals(audit: Audit) -> JsonDocument:
    """Return the JSON keys for a regressor's errors, prediction intervals and lift, with a null threshold."""
    result: Residuals = audit.runner.get_result("residuals")
    residuals = {
        "scores": result.scores,
        "level": result.level,
        "offsets": result.offsets,
        "by_tenth": result.by_tenth,
        "test_scores": result.test_scores,
        "test_coverage": result.test_coverage,
        "intervals": result.intervals and _serialize_intervals(result.intervals),
        "coverage_by_fifth": result.coverage_by_fifth,
    }
    return {"threshold": None, "residuals": residuals, "lift": _serialize_lift(audit.runner.get_result("lift"))}


def _serialize_intervals(intervals: PredictionIntervals) -> JsonDocument:
    rows = zip(intervals.knots, intervals.lows, intervals.highs, strict=True)
    knots = [{"prediction": knot, "low": low, "high": high} for knot, low, high in rows]
    return {"knots": knots, "limits": intervals.limits, "is_whole": intervals.is_whole}


def _serialize_lift(lift: Lift) -> JsonDocument:
    return {
        "deciles": lift.deciles,
        "mean": lift.mean,
        "gini": lift.gini,
        "gini_interval": lift.gini_interval,
        "lorenz_gini": lift.lorenz_gini,
        "test": lift.test and _serialize_lift(lift.test),
    }


def _serialize_threshold_and_gains(audit: Audit) -> JsonDocument:
    """Return the JSON keys for a classifier's selected threshold and its gains table."""
    result: ThresholdSelection = audit.runner.get_result("threshold")
    gains: Gains = audit.runner.get_result("gains")
    status = "cannot be met"
    if result.cut is not None:
        status = "ok" if result.cut.tp + result.cut.fp else "flag nobody"
    threshold = serialize_operating_point(result.cut) | {
        "label": result.label,
        "rule": result.rule,
        "status": status,
        "promise": result.promise,
        "flags": "at most" if result.ranking and result.ranking.sign < 0 else "at least",
    }
    for key, point in (("plain", result.plain), ("test", result.test)):
        if point:
            threshold[key] = serialize_operating_point(point)
    return {"threshold": threshold, "gains": gains}


def _serialize_findings_and_verdict(audit: Audit) -> JsonDocument:
    """Return the JSON keys for the findings, the status of each check and the verdict."""
    result: Findings = audit.runner.get_result("verdict")
    acceptances, target = audit.review.accepted, audit.settings.target
    return {
        "findings": [_serialize_card(build_finding_card(finding, acceptances, target)) for finding in result.findings],
        "lapsed_acceptances": list(describe_lapsed_acceptances(result, acceptances, target).values()),
        "checks": result.checks,
        **serialize_score_conditions(audit),
        "verdict": {
            "message": format_verdict(result, audit.settings),
            "metric": result.metric,
            "score": result.score,
            "honest_score": result.honest_score,
            "guess": result.baseline and result.baseline.score,
            "mend_all": result.mend_all,
            "rests_on": result.rests_on,
            "question": result.question and _serialize_card(build_finding_card(result.question, acceptances, target)),
            "test_score": result.test_score,
            "test_scores": result.holdout_evaluation and result.holdout_evaluation.scores,
        },
    }


def _serialize_card(card: FindingCard) -> JsonDocument:
    return serialize_finding(card.finding, card.acceptance_reason)


def serialize_finding(finding: Finding, acceptance_reason: str | None = None) -> JsonDocument:
    """Return a finding's JSON keys, with `acceptance_reason` under the key "accepted"."""
    return serialize(finding) | {"accepted": acceptance_reason}


def _serialize_tuning(audit: Audit) -> JsonDocument:
    """Return the JSON keys for the grid search's candidates and the gain of the best one."""
    result: TuningResult = audit.runner.get_result("tuning")
    source = "cv" if result.oob_skip_reason else "oob"
    return {
        "tuning": result.cells.assign(metric=result.metric, source=source),
        "tuning_gain": result.gain,
        "tuning_confirmed": result.confirmation,
    }


_STEP_SERIALIZERS: dict[str, Callable[[Audit], JsonDocument]] = {
    "findings": _serialize_findings_and_verdict,
    "models": _serialize_model_comparison,
    "depth": _serialize_depth_curves,
    "oob": _serialize_oob_agreement,
    "importance": _serialize_importance,
    "threshold": _serialize_threshold_step,
    "tuning": _serialize_tuning,
}
