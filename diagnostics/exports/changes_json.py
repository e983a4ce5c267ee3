"""Serialization of a change report to the public JSON document. docs/changes.md lists its keys."""

from diagnostics.analyses.changes.audits import AuditChanges
from diagnostics.analyses.changes.columns import ColumnChanges
from diagnostics.analyses.changes.rows import RowChanges
from diagnostics.analyses.threshold import OperatingPoint
from diagnostics.checks.changes import ChangeReport
from diagnostics.exports.audit_json import serialize_finding, serialize_operating_point
from diagnostics.exports.json_encoding import JsonDocument, to_json_compatible


def serialize_changes(changes: ChangeReport) -> JsonDocument:
    """Return a comparison of an audit with new rows or with another audit as strict JSON values."""
    reference_score = current_score = None
    if changes.rows and changes.rows.outcomes:
        main_score = changes.rows.outcomes.evaluation.scores[0]
        reference_score, current_score = main_score.cv, main_score.test
    elif changes.audits and changes.audits.score:
        reference_score, current_score = changes.audits.score.reference, changes.audits.score.current
    verdict = {
        "answer": changes.answer,
        "message": changes.message,
        "metric": changes.metric,
        "score": current_score,
        "earlier_score": reference_score,
    }
    document: JsonDocument = {
        "then": changes.reference_name,
        "now": changes.current_name,
        "verdict": verdict,
        "findings": list(map(serialize_finding, changes.findings)),
    }
    if changes.rows:
        document |= _serialize_row_changes(changes.rows)
    if changes.audits:
        document |= _serialize_audit_changes(changes.audits)
    return dict(to_json_compatible(document))


def _serialize_column_changes(changes: ColumnChanges | None) -> list[JsonDocument]:
    """Return a JSON object for each column's shift and its effect on the predictions."""
    if not changes:
        return []
    return [
        {
            "column": change.name,
            "change": change.kind,
            "matters": change.is_harmful,
            "psi": change.psi,
            "effect": change.effect and change.effect.mean_prediction_change,
            "share_of_effect": changes.compute_effect_fraction(change),
            "shares": change.bin_fractions,
        }
        for change in changes.columns
    ]


def _serialize_row_changes(changes: RowChanges) -> JsonDocument:
    """Return the JSON keys for a comparison with new rows. "outcomes" is null if the rows have no target values."""
    document = {
        "rows": changes.row_count,
        "seen_rows": changes.seen_row_count,
        "columns": _serialize_column_changes(changes.columns),
        "predictions": changes.prediction_drift,
        "notes": changes.notes,
    }
    if not (outcomes := changes.outcomes):
        return document | {"outcomes": None}
    threshold = outcomes.threshold
    outcomes_document = {
        "rows": outcomes.evaluation.row_count,
        "scores": [
            {"metric": score.metric, "then": score.cv, "now": score.test} for score in outcomes.evaluation.scores
        ],
        "base_rate": outcomes.target_change.mean,
        "overstated": outcomes.prediction_bias,
        "threshold": threshold and _serialize_operating_points(threshold.cut, threshold.test),
        "coverage": outcomes.residuals and outcomes.residuals.test_coverage,
        "periods": outcomes.period_scores,
    }
    return document | {"outcomes": outcomes_document}


def _serialize_audit_changes(changes: AuditChanges) -> JsonDocument:
    """Return the JSON keys for a comparison of two audits."""
    thresholds = changes.thresholds
    return {
        "differences": changes.differences,
        "columns": _serialize_column_changes(changes.columns),
        "score": changes.score,
        "drivers": changes.importance_changes,
        "threshold": thresholds and _serialize_operating_points(thresholds[0].cut, thresholds[1].cut),
    }


def _serialize_operating_points(reference: OperatingPoint | None, current: OperatingPoint | None) -> JsonDocument:
    return {"then": serialize_operating_point(reference), "now": serialize_operating_point(current)}
