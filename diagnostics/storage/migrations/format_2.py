"""Migrate saved-audit format 2, of release 0.2.0, to format 3. Format 2 also versioned each result separately."""

from diagnostics.storage.codec import TabularStorage
from diagnostics.storage.migrations.format_1 import Json, infer_finding_subject
from diagnostics.storage.migrations.renamed_keys import RESULT_CLASSES, rename_keys


def migrate_format_2(audit: Json, storage: TabularStorage) -> Json:
    """Convert the JSON of a format-2 audit to format 3: upgrade each result, and rename the keys."""
    results = [_migrate_result(result) for result in audit["results"]]
    requests = [_migrate_request(request) for request in audit["asked"]]
    return dict(rename_keys(audit, "Record")) | {"results": results, "asked": requests}


def _migrate_request(request: Json) -> Json:
    """Return the name and arguments of a format-2 request in format 3, adding any missing threshold rule."""
    arguments = dict(request["arguments"])
    if request["name"] == "weak_segments":
        arguments.setdefault("rule", {"kind": "manual", "value": 0.5})  # release 0.1.0 had no other
    if "rule" in arguments:
        arguments["rule"] = rename_keys(arguments["rule"], "ThresholdRule")
    return {"name": request["name"], "arguments": arguments}


def _migrate_result(result: Json) -> Json:
    """Upgrade a format-2 result from its own version to the latest, and convert it to format 3."""
    name, value = result["name"], result["value"]
    for upgrade in _RESULT_UPGRADES.get(name, ())[result["version"] - 1 :]:
        value = upgrade(value)
    return _migrate_request(result) | {
        "value": rename_keys(value, RESULT_CLASSES.get(name)),
        "computed_by": result["computed_by"],
        # Release 0.1.0 broke some ties between splits in another way.
        "is_reproducible": result["computed_by"].get("forest-audit") != "0.1.0",
    }


def _add_cluster_intervals(importance: Json) -> Json:
    """Give each feature cluster an infinite interval half-width ("reach"), which release 0.1.0 did not store."""
    return importance | {"clusters": [{"reach": {"float": "inf"}} | cluster for cluster in importance["clusters"]]}


def _add_finding_subjects(findings_result: Json) -> Json:
    """Add the inferred `subject` to each finding of a release-0.1.0 result."""
    return findings_result | {
        "findings": [finding | {"subject": infer_finding_subject(finding)} for finding in findings_result["findings"]]
    }


def _add_corrected_score(findings_result: Json) -> Json:
    """Add the corrected score ("mended_score"). In release 0.1.0 it was that of the costliest critical finding."""
    costs = [
        finding["cost"]
        for finding in findings_result["findings"]
        if finding["severity"] == "critical" and finding["cost"]
    ]
    costliest = min(costs, key=lambda cost: cost["skill_without"], default=None)
    return findings_result | {"mended_score": costliest and costliest["without_fault"]}


def _add_oob_answers(oob_result: Json) -> Json:
    """Add "agree", "disagree" or "cannot tell" to each OOB verdict of a release-0.1.0 result.

    That release stored no interval for the CV score, so the difference is compared with the margin alone.
    """

    def infer_answer(verdict: Json) -> str:
        gap = verdict["difference"]
        is_close = isinstance(gap["difference"], int | float) and abs(gap["difference"]) <= gap["margin"]
        return "disagree" if verdict["cause"] else "agree" if is_close else "cannot tell"

    return oob_result | {
        "verdicts": [verdict | {"answer": infer_answer(verdict)} for verdict in oob_result["verdicts"]]
    }


# By analysis name, the upgrades of its result. The function at index i upgrades version i + 1.
_RESULT_UPGRADES = {
    "findings": (_add_finding_subjects, _add_corrected_score),
    "oob": (_add_oob_answers,),
    "importance": (_add_cluster_intervals,),
}
