"""Check that a saved audit's results belong to its settings. This detects an edit, but not a deliberate forgery."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diagnostics.config.settings import get_setting_display_name
from diagnostics.core.holdout_log import HoldoutEventKind
from diagnostics.core.record import Record
from diagnostics.data.sentinels import mask_sentinels
from diagnostics.data.splits import SplitKind
from diagnostics.data.target import encode_new_targets
from diagnostics.errors import InputError

_FIRST_FORMAT_WITH_CHECKSUM = 3
_ADVICE = "Open the original file, and change a setting with a flag or with_settings, which computes the results again."


def compute_checksum(encoded_audit: dict[str, Any], members: Mapping[str, bytes]) -> str:
    """Return the SHA-256 of the tables and of the audit's JSON without its review, on which no result depends."""
    digest = hashlib.sha256(json.dumps(encoded_audit | {"review": None}, sort_keys=True).encode())
    for name in sorted(name for name in members if name.startswith("tables/")):
        digest.update(members[name])
    return digest.hexdigest()


def validate_integrity(manifest: dict[str, Any], members: Mapping[str, bytes], record: Record) -> None:
    """Raise InputError if the file was edited. Without a checksum, compare the settings with the plan and results."""
    if manifest["format_version"] >= _FIRST_FORMAT_WITH_CHECKSUM:
        if manifest["checksum"] != compute_checksum(manifest["audit"], members):
            raise InputError(f"This saved audit was edited, so its results may not belong to its settings. {_ADVICE}")
        return
    for name, is_consistent in (*_compare_with_plan(record), *_compare_with_results(record)):
        if not is_consistent:
            raise InputError(
                "This saved audit was edited: its results were computed with another value for "
                f"{get_setting_display_name(name)}. {_ADVICE}"
            )


def _compare_with_plan(record: Record) -> Iterator[tuple[str, bool]]:
    """Yield (setting name, is_consistent) for each setting that can be checked against the stored Plan."""
    plan, settings, table = record.plan, record.settings, record.table
    target_values = mask_sentinels(table.frame, settings)[settings.target].iloc[plan.train_indices]
    yield "target", bool(plan.classes) or target_values.dtype != "category"
    yield "target", np.array_equal(encode_new_targets(target_values, plan.classes, settings, table)[1], plan.y)
    yield "folds", len(plan.folds) == settings.folds or (bool(settings.time) and len(plan.folds) < settings.folds)
    yield "exclude", set(settings.exclude).isdisjoint(plan.feature_names)
    yield "time", bool(settings.time) == (plan.split == SplitKind.TIME)
    yield "group", bool(settings.time) or bool(settings.group) == (plan.split == SplitKind.GROUP)
    yield "model_scores", bool(settings.model_scores) == bool(plan.score_columns)
    draw_events = [
        event
        for event in record.holdout_log.filter_events(HoldoutEventKind.DRAWN, HoldoutEventKind.REDRAWN)
        if event.test_key == plan.test_set_digest
    ]
    if (
        draw_events
        and plan.split == SplitKind.SHUFFLED
        and len(plan.test_indices)
        and not (table.test_file or settings.test_column)
    ):
        yield "seed", draw_events[0].evaluation_config.settings.seed == settings.seed


def _compare_with_results(record: Record) -> Iterator[tuple[str, bool]]:
    """Yield (setting name, is_consistent) for each setting that can be checked against a stored result."""
    settings, is_built_in = record.settings, not record.plan.has_user_model
    for (name, _), result in record.results.items():
        if name in ("models", "depth", "oob"):
            yield "metric", settings.metric in (None, result.value.metric)
            yield "model", not is_built_in or result.value.audited_model_name == settings.model
        if name == "oob" and is_built_in:
            yield "trees", all(verdict.tree_count == settings.trees for verdict in result.value.verdicts)
        if name == "depth" and is_built_in and result.value.advice:
            yield "max_depth", result.value.advice.current_depth == settings.max_depth
