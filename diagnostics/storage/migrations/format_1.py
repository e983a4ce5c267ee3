"""Migrate saved-audit format 1, of release 0.1.0, to format 2."""

import json
from typing import Any

import numpy as np

from diagnostics.metrics import Array
from diagnostics.storage.codec import TabularStorage
from diagnostics.storage.migrations.format_1_plan import build_format_1_plan

Json = dict[str, Any]

# The constants of data/target_scale.py as of release 0.2.0. They are part of format 2, and must not change.
_MIN_STABLE_STD, _MAX_STABLE_STD, _MAX_STABLE_MEAN_TO_STD = 1e-4, 1e15, 1e5
_MIN_RELATIVE_STEP, _MAX_RELATIVE_STEP = 2.0**-20, 2.0**-12
_MAX_STEP_COUNT = 1e140
_SQRT_MAX_EXACT_SUM = 2.0**25

_FORMAT_1_PARAMETERS = {
    "importance": ["model"],
    "leaf_curve": ["model"],
    "learning_curve": ["model"],
    "small_tree": ["depth"],
    "explanations": ["label"],
    "partner": ["label", "feature"],
}


def migrate_format_1(audit: Json, storage: TabularStorage) -> Json:
    """Convert the JSON of a format-1 audit to format 2, rebuilding the Plan that format 1 did not store."""
    table = {"name": audit["file"], "frame": audit["data"], "options": audit["read_options"]}
    results = [_migrate_result(result, audit["versions"]) for result in audit["results"]]
    plan = build_format_1_plan(
        storage.read_table(audit["data"]), audit["columns"], audit["settings"], audit["test_key"]
    )
    return {
        "table": table | {key: audit[key] for key in ("sha256", "columns", "reading")},
        "plan": plan | {"scale": {} if plan["classes"] else compute_format_2_scale(plan["y"])},
        "settings": audit["settings"],
        "review": audit["review"] | {"accepted": _migrate_acceptances(audit)},
        "test_log": [_migrate_holdout_event(event, audit) for event in audit["test_events"]],
        "results": results,
        "asked": _infer_viewed_requests(results),
    }


def _migrate_result(result: Json, versions: Json) -> Json:
    """Convert a format-1 result to format 2: name its arguments, and attach the package `versions`."""
    return {
        "name": "held_out" if result["name"] == "threshold" else result["name"],
        "arguments": dict(zip(_FORMAT_1_PARAMETERS.get(result["name"], []), result["arguments"], strict=True)),
        "version": 1,
        "computed_by": versions,
        "value": result["value"],
    }


def _infer_viewed_requests(results: list[Json]) -> list[Json]:
    """Return the viewed requests implied by `results`, since release 0.1.0 computed a result only when it was viewed.

    A "partner" result was computed for a dependence plot.
    """
    return [
        {"name": "dependence" if result["name"] == "partner" else result["name"], "arguments": result["arguments"]}
        for result in results
        if result["name"] not in ("held_out", "test")
    ]


def _migrate_holdout_event(event: Json, audit: Json) -> Json:
    """Convert a format-1 holdout event to format 2.

    Format 1 recorded no read options or interval level in an event, so those of `audit` are used.
    """
    evaluation_config = {
        "settings": event["settings"],
        "read_options": audit["read_options"],
        "rule": event["rule"],
        "interval_level": audit["review"]["interval_level"],
    }
    return {"kind": event["kind"], "time": event["time"], "test_key": event["test_key"], "choices": evaluation_config}


def _migrate_acceptances(audit: Json) -> list[Json]:
    """Convert the accepted findings of a format-1 audit to format 2, with one acceptance for each matching finding.

    Format 1 keyed them by "code|severity|page|columns", which two findings could share.
    """
    findings = [
        stored for result in audit["results"] if result["name"] == "findings" for stored in result["value"]["findings"]
    ]
    acceptances = []
    for old_key, reason in audit["review"]["accepted"].items():
        code, severity, _, *columns = old_key.split("|")
        matches = [
            stored
            for stored in findings
            if "|".join((stored["code"], stored["severity"], stored["page"], *stored["columns"])) == old_key
        ]
        for finding in matches or [{"code": code, "columns": columns, "message": ""}]:
            key = json.dumps([code, infer_finding_subject(finding) or sorted(finding["columns"])])
            attributes = {"key": key, "code": code, "columns": finding["columns"], "severity": severity}
            acceptances.append({"target": audit["settings"]["target"], **attributes, "reason": reason})
    return acceptances


def infer_finding_subject(finding: Json) -> str:
    """Infer the `subject` of a release-0.1.0 finding from its code and message. Most codes have none, and give ""."""
    message = finding["message"]
    return {
        "mdi-bias": "probe",
        "imbalance": "few rows" if message.startswith("The class") else "accuracy",
        "simpler-model-ties": "tree" if message.startswith("A tree") else "linear",
    }.get(finding["code"], "")


def compute_format_2_scale(y: Array) -> Json:
    """Return the TargetScale, as JSON, that release 0.2.0 used for the regression target `y`. Only refits use it."""
    std = y.std()
    is_stable = not std or (_MIN_STABLE_STD < std < _MAX_STABLE_STD and abs(y.mean()) < _MAX_STABLE_MEAN_TO_STD * std)
    if (y % 1 == 0).all() and is_stable:
        return {}
    center = float(np.quantile(y, 0.5, method="lower"))
    distances = np.abs(y - center)
    typical_distance = float(np.median(distances[distances > 0])) if distances.any() else 1.0
    exact_squares_step = np.hypot.reduce(distances) / _SQRT_MAX_EXACT_SUM
    step = np.clip(exact_squares_step, _MIN_RELATIVE_STEP * typical_distance, _MAX_RELATIVE_STEP * typical_distance)
    step = max(step, distances.max() / _MAX_STEP_COUNT)
    return {"offset": center, "factor": float(2 ** np.floor(np.log2(step))), "rounded": True}
