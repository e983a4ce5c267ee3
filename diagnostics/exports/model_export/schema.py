"""The content of model.json: everything that predict.py needs and that comes from the user's table."""

import numpy as np

from diagnostics.analyses.intervals import fit_held_out_intervals
from diagnostics.core.audit import Audit
from diagnostics.data.encoding import Feature
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.exports.model_export.parsing_rules import build_parsing_rules
from diagnostics.exports.model_export.predict import Rules
from diagnostics.metrics import Array


def build_schema(audit: Audit) -> Rules:
    """Return the file format, the output rules, and each input column's rules in the order of the model features."""
    table, dataset = audit.table, audit.dataset
    label_means = dataset.matrix.fit_label_means(ALL_ROWS) if audit.context.get_model().target_encoding else {}
    columns = []
    for column_index, feature in enumerate(dataset.features):
        feature_indices = np.flatnonzero(dataset.matrix.column_indices == column_index).tolist()
        encoding_rules = _build_encoding_rules(feature, [label_means.get(index) for index in feature_indices])
        columns.append(build_parsing_rules(feature, table, audit.settings) | encoding_rules)
    separator = table.reading.separator or ","
    return {
        "target": audit.settings.target,
        "classes": dataset.classes,
        **_build_output_rules(audit),
        "encoding": table.reading.encoding or "utf-8",
        "separator": separator if len(separator) == 1 else ",",
        "is_unquoted_na_missing": "NA" not in table.options.not_missing,
        "columns": columns,
        "exposure": _build_exposure_rules(audit),
    }


def _build_output_rules(audit: Audit) -> Rules:
    """Return a classifier's threshold under the current rule, which must be met, or a regression's interval."""
    if audit.dataset.classes:
        selection = audit.runner.get_result("threshold")
        is_routing = audit.review.rule.min_accuracy is not None
        return {
            "flagged_class": selection.label,
            "threshold": float(selection.cut.value),
            "routing_threshold": audit.runner.get_result("routing").cut.value if is_routing else None,
        }
    level = audit.review.interval_level
    intervals = fit_held_out_intervals(audit.runner.get_result("held_out"), level)
    interval_rules = intervals and {
        "knots": intervals.knots.tolist(),
        "lows": intervals.lows.tolist(),
        "highs": intervals.highs.tolist(),
        "limits": intervals.limits,
        "is_whole": intervals.is_whole,
    }
    return {"interval_level": level, "intervals": interval_rules}


def _build_exposure_rules(audit: Audit) -> Rules | None:
    """Return the rules that parse the exposure column as plain numbers, or None if the audit has no exposure."""
    if not (name := audit.settings.exposure):
        return None
    parsing_rules = build_parsing_rules(audit.dataset.get_feature(name), audit.table, audit.settings)
    return parsing_rules | {"rank_values": None}


def _build_encoding_rules(feature: Feature, label_means: list[Array | None]) -> Rules:
    """Return the rules of `predict.encode_values`. `label_means` has each model feature's target encoding, or None."""
    if feature.categories is None:
        return {"rank_values": _list_rank_values(feature), "calendar_parts": list(map(str, feature.calendar_parts))}
    # The last two entries are for an unseen label and a missing value.
    codes: list[int | None] = list(range(feature.label_code_count))
    if not feature.is_target_encoded:
        codes[-2:] = None, None
    return {"lookup_tables": [codes if means is None else means.tolist() for means in label_means]}


def _list_rank_values(feature: Feature) -> list[float] | None:
    """Return the sorted training values of a column that is coded by rank, with dates as microseconds since 1970."""
    if (values := feature.rank_values) is None:
        return None
    return list((values.astype("datetime64[us]").astype(np.int64) if values.dtype.kind == "M" else values).tolist())
