"""The JSON keys for many classes, challengers, the bias by column, and the score under other conditions."""

from diagnostics.analyses.bias.profile import BiasProfile
from diagnostics.analyses.challengers.comparison import ChallengerComparison, ChallengerResult
from diagnostics.analyses.challengers.scores import PairedScore
from diagnostics.analyses.confusion import ConfusionMatrix
from diagnostics.analyses.feature_ablation import FeatureAblation
from diagnostics.analyses.periods import PeriodScores
from diagnostics.analyses.routing import Routing, RoutingPoint
from diagnostics.analyses.splits.scores import SplitScores
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.core.audit import Audit
from diagnostics.exports.json_encoding import JsonDocument
from diagnostics.exports.serializers import serialize


def serialize_classes(audit: Audit) -> JsonDocument:
    """Return the keys for the confusion matrix and the routing rule, or none unless there are many classes."""
    if not audit.runner.is_applicable("confusion_matrix"):
        return {}
    result: ConfusionMatrix = audit.runner.get_result("confusion_matrix")
    has_rule = audit.review.rule.min_accuracy is not None
    document = {
        "confusion_matrix": result.table,
        "per_class": result.per_class,
        "routing": _serialize_routing(audit.runner.get_result("routing")) if has_rule else None,
    }
    if result.test:
        document |= {"test_confusion_matrix": result.test.table, "test_per_class": result.test.per_class}
    return document


def _serialize_routing(result: Routing) -> JsonDocument:
    return _serialize_routing_point(result.cut) | {
        "min_accuracy": result.min_accuracy,
        "status": "ok" if result.cut else "cannot be met",
        "promise": result.promise,
        "plain": result.plain and _serialize_routing_point(result.plain),
        "test": result.test and _serialize_routing_point(result.test),
    }


def _serialize_routing_point(point: RoutingPoint | None) -> JsonDocument:
    if point is None:
        return dict.fromkeys(("value", "coverage", "accuracy", "intervals"))
    rates = {"coverage": point.coverage, "accuracy": point.accuracy}
    intervals = {name: [rate.low, rate.high] for name, rate in rates.items()}
    return {"value": point.value, **{name: rate.mean for name, rate in rates.items()}, "intervals": intervals}


def serialize_challengers(audit: Audit) -> JsonDocument:
    if not audit.runner.is_applicable("challengers"):
        return {}
    result: ChallengerComparison = audit.runner.get_result("challengers")
    return {"challengers": list(map(_serialize_challenger, result.challengers))}


def _serialize_challenger(challenger: ChallengerResult) -> JsonDocument:
    return {
        "model": challenger.model,
        **_serialize_paired_score(challenger.score),
        "test": challenger.test and _serialize_paired_score(challenger.test),
        "looks_too_good": challenger.is_implausible,
        "flagged": challenger.swap_set.flagged_fraction,
        "swap_set": challenger.swap_set.table,
    }


def _serialize_paired_score(paired: PairedScore) -> JsonDocument:
    scores = {"metric": paired.metric, "score": paired.score.mean, "audited_score": paired.audited_score}
    return scores | serialize(paired.difference)


def serialize_periods(audit: Audit) -> JsonDocument:
    if not audit.runner.is_applicable("periods"):
        return {}
    result: PeriodScores = audit.runner.get_result("periods")
    return {"periods": result.table.assign(metric=result.metric)}


def serialize_bias(audit: Audit) -> JsonDocument:
    """Return the "bias" key for the last viewed column, or else for the column with the largest bias."""
    if not audit.runner.is_applicable("bias"):
        return {}
    result: BiasProfile = audit.runner.resolve_request(audit.runner.build_reported_request("bias"))
    profile = {"column": result.column, "label": result.label, "levels": result.table}
    return {"bias": profile | {"biased_columns": result.biased_columns}}


def serialize_score_conditions(audit: Audit) -> JsonDocument:
    """Return the keys for the score without the most important columns, and under each split."""
    document: JsonDocument = {}
    if audit.runner.is_included_in_outputs("feature_ablation"):
        ablation: FeatureAblation = audit.runner.get_result("feature_ablation")
        document["feature_ablation"] = [
            {"removed": step.removed, **_serialize_score(step.score), "single_fold_rows": step.single_fold_row_count}
            for step in ablation.steps
        ]
    if audit.runner.is_included_in_outputs("split_scores"):
        splits: SplitScores = audit.runner.get_result("split_scores")
        document["split_scores"] = [
            {
                "split": row.choice.scheme,
                "column": row.choice.column,
                **_serialize_score(row.score),
                "is_current": row.is_current,
                "changes": row.choice.setting_changes,
            }
            for row in splits.scores
        ]
    return document


def _serialize_score(score: Estimate) -> JsonDocument:
    return {"score": score.mean, "low": score.low, "high": score.high}
