"""The public JSON keys of each result class. Importing this module registers them with `serialize`."""

from dataclasses import asdict

from diagnostics.analyses.calibration import RateGap
from diagnostics.analyses.changes.audits import ScoreChange
from diagnostics.analyses.changes.rows import PredictionDrift
from diagnostics.analyses.changes.target import EstimatePair
from diagnostics.analyses.fairness import ProtectedColumnReport
from diagnostics.analyses.gains import Gains
from diagnostics.analyses.holdout_evaluation import HoldoutScore
from diagnostics.analyses.importance import FeatureCluster
from diagnostics.analyses.oob import OobVerdict
from diagnostics.analyses.overfitting import DepthAdvice, DepthChoice
from diagnostics.analyses.threshold import OperatingPoint
from diagnostics.analyses.uncertainty import Estimate, RemedyEffect, ScoreDifference
from diagnostics.checks.finding import Finding, IssueCost
from diagnostics.checks.verdict import CheckOutcome
from diagnostics.config.settings import Remedy, Settings, ThresholdRule
from diagnostics.exports.json_encoding import JsonDocument, serialize

__all__ = ["serialize"]


@serialize.register
def _serialize_settings(settings: Settings) -> JsonDocument:
    """Return every field of `settings`. The field names are public, as CLI flags and Python keywords."""
    return asdict(settings)


@serialize.register
def _serialize_depth_choice(choice: DepthChoice) -> JsonDocument:
    return {
        "model": choice.model,
        "best": choice.best,
        "recommended": choice.recommended,
        "full": choice.full,
        "against_best": choice.difference_from_best,
        "against_full": choice.difference_from_full,
    }


@serialize.register
def _serialize_difference(difference: ScoreDifference) -> JsonDocument:
    return {
        "difference": difference.difference,
        "low": difference.low,
        "high": difference.high,
        "margin": difference.margin,
        "outcome": difference.outcome,
    }


@serialize.register
def _serialize_depth_advice(advice: DepthAdvice) -> JsonDocument:
    return {
        "before": advice.before,
        "after": advice.after,
        "gain": advice.gain,
        "in_force": advice.current_depth,
        "depth": advice.depth,
        "can_be_applied": advice.can_be_applied,
    }


@serialize.register
def _serialize_oob_verdict(verdict: OobVerdict) -> JsonDocument:
    return {
        "model": verdict.model,
        "oob": verdict.oob,
        "cv": verdict.cv,
        "difference": verdict.difference,
        "cause": verdict.cause,
        "trees": verdict.tree_count,
        "enough_trees": verdict.enough_trees,
        "rows_without_votes": verdict.rows_without_votes,
        "mean_votes": verdict.mean_vote_count,
        "answer": verdict.answer,
    }


@serialize.register
def _serialize_cluster(cluster: FeatureCluster) -> JsonDocument:
    return {
        "columns": cluster.columns,
        "strength": cluster.min_association,
        "together": cluster.together,
        "apart": cluster.apart,
        "evidence": cluster.t_statistic,
        "reach": cluster.half_width,
    }


@serialize.register
def _serialize_threshold_rule(rule: ThresholdRule) -> JsonDocument:
    return {
        "kind": rule.kind,
        "value": rule.value,
        "confident": rule.requires_confidence,
        "label": rule.label,
        "positive_share": rule.positive_share,
    }


@serialize.register
def _serialize_operating_point(point: OperatingPoint) -> JsonDocument:
    return {
        "value": point.value,
        "tp": point.tp,
        "fp": point.fp,
        "fn": point.fn,
        "tn": point.tn,
        "fpr": point.fpr,
        "recall": point.recall,
        "precision": point.precision,
        "flagged": point.flagged,
        "weight": point.weight,
    }


@serialize.register
def _serialize_estimate(estimate: Estimate) -> JsonDocument:
    return {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}


@serialize.register
def _serialize_protected_column_report(report: ProtectedColumnReport) -> JsonDocument:
    return {"column": report.column, "table": report.table, "gaps": report.gaps, "stand_ins": report.stand_ins}


@serialize.register
def _serialize_rate_gap(gap: RateGap) -> JsonDocument:
    return {
        "rate": gap.rate,
        "lower_level": gap.lower_level,
        "lower": gap.lower,
        "higher_level": gap.higher_level,
        "higher": gap.higher,
    }


@serialize.register
def _serialize_gains(gains: Gains) -> JsonDocument:
    return {
        "label": gains.label,
        "deciles": gains.deciles,
        "ks": gains.ks,
        "gini": gains.gini,
        "share": gains.positive_fraction,
    }


@serialize.register
def _serialize_finding(finding: Finding) -> JsonDocument:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "columns": finding.columns,
        "message": finding.message,
        "next_step": finding.next_step,
        "page": finding.page,
        "cost": finding.cost,
        "remedy": finding.remedy,
        "subject": finding.subject,
        "answer": finding.confirmation,
        "is_answered": finding.is_answered,
        "follows": finding.follows,
    }


@serialize.register
def _serialize_issue_cost(cost: IssueCost) -> JsonDocument:
    return {
        "metric": cost.metric,
        "with_fault": cost.with_fault,
        "without_fault": cost.without_fault,
        "skill_with": cost.skill_with,
        "skill_without": cost.skill_without,
    }


@serialize.register
def _serialize_remedy(remedy: Remedy) -> JsonDocument:
    return {"label": remedy.label, "changes": remedy.changes}


@serialize.register
def _serialize_check_outcome(outcome: CheckOutcome) -> JsonDocument:
    return {"code": outcome.code, "status": outcome.status, "detail": outcome.detail}


@serialize.register
def _serialize_holdout_score(score: HoldoutScore) -> JsonDocument:
    return {"metric": score.metric, "cv": score.cv, "cv_error": score.cv_standard_error, "test": score.test}


@serialize.register
def _serialize_remedy_effect(effect: RemedyEffect) -> JsonDocument:
    return {"before": effect.before, "after": effect.after, "gain": effect.gain}


@serialize.register
def _serialize_score_change(change: ScoreChange) -> JsonDocument:
    return {
        "metric": change.metric,
        "then": change.reference,
        "now": change.current,
        "difference": change.difference,
        "is_paired": change.is_paired,
    }


@serialize.register
def _serialize_prediction_drift(drift: PredictionDrift) -> JsonDocument:
    return {
        "shares": drift.shares,
        "psi": drift.psi,
        "chance": drift.p_value,
        "mean": drift.mean,
        "flagged": drift.flagged,
        "flagged_by_folds": drift.flagged_by_folds,
    }


@serialize.register
def _serialize_estimate_pair(pair: EstimatePair) -> JsonDocument:
    return {"then": pair.reference, "now": pair.current}
