"""The keys of saved-audit format 2 and store format 1 that have since been renamed, by their class in release 0.2.0."""

from typing import Any

_RENAMED_KEYS = {
    "Table": {"as_given": "raw_frame", "spellings": "original_strings"},
    "Column": {
        "infinite": "infinite_count",
        "strays": "unparsed_count",
        "short_times": "short_time_unit",
        "guess": "ambiguity_note",
        "guess_matters": "is_ambiguity_significant",
    },
    "Reading": {
        "total_rows": "total_row_indices",
        "encoding_guess": "encoding_note",
        "quotes_its_text": "has_quoted_strings",
    },
    "TestFile": {"rows": "row_count", "lacks": "missing_columns", "as_given": "raw_frame"},
    "Plan": {
        "positive": "positive_index",
        "unfit": "unusable_columns",
        "left_out": "excluded_columns",
        "train_rows": "train_indices",
        "kept_together": "split_group_ids",
        "copies": "duplicate_ids",
        "test_rows": "test_indices",
        "test_units": "test_group_ids",
        "near_copies": "near_duplicate_count",
        "unscorable_test_rows": "unscorable_test_row_count",
        "test_source": "test_file_digest",
        "rows_in_both": "overlap_row_count",
        "in_known_groups": "group_overlap_row_count",
        "scores": "score_columns",
    },
    "Scale": {"rounded": "is_rounded"},
    "Feature": {"levels": "categories", "knots": "rank_values"},
    "ScoreColumns": {"are_probabilities": "has_probabilities"},
    "EstimatorFacts": {
        "text": "description",
        "needs": "required_columns",
        "ignores": "ignored_columns",
        "spellings": "input_name_by_column",
        "only_ranks": "is_ranking_only",
        "trees": "ensemble_kind",
        "bootstraps": "has_bootstrap",
        "depth": "max_depth",
        "predicts_labels": "is_label_only",
        "takes_positions": "has_positional_inputs",
        "wrapper": "wrapper_name",
    },
    "ThresholdRule": {"confident": "requires_confidence"},
    "Acceptance": {"key": "finding_key"},
    "Event": {"choices": "evaluation_config"},
    "Choices": {"test_file": "test_file_digest"},
    "Screen": {
        "name": "file_name",
        "options": "read_options",
        "chosen": "setting_values",
        "chosen_by_columns": "setting_values_by_columns_key",
        "picks": "selections",
        "mends": "applied_remedies",
        "offer": "settings_suggestion",
    },
    "Mend": {"before": "summary_before", "page": "page_id"},
    "Offer": {"name": "audit_name", "choices": "evaluation_config", "decided": "resolved_settings"},
    "Shelf": {"recent": "entries", "openings": "test_evaluations", "moved": "token_redirects"},
    "Recent": {
        "notes": "notes_preview",
        "seen": "last_visited_at",
        "choices": "evaluation_config",
        "estimator": "estimator_description",
        "decided": "resolved_settings",
    },
    "OpenedTest": {"rows": "row_count", "basis": "score_basis"},
    "BesideCv": {"cv_error": "cv_standard_error"},
    "Comparison": {"audited": "audited_model_name", "repeats": "repeat_count"},
    "Ensemble": {"trees": "tree_count", "vote_score": "ensemble_score"},
    "DepthCurves": {"audited": "audited_model_name", "sampled_rows": "sampled_row_count"},
    "DepthChoice": {"against_best": "difference_from_best", "against_full": "difference_from_full"},
    "DepthAdvice": {"in_force": "current_depth"},
    "Node": {"parent": "parent_index", "step": "branch_condition", "rows": "row_count", "outcome": "value"},
    "Condition": {"missing": "includes_missing"},
    "Stability": {
        "classifies": "is_classification",
        "changes": "prediction_changes",
        "first_splits": "root_splits",
        "top_changed": "top_split_change_rate",
        "rows": "row_count",
    },
    "OobAgreement": {"audited": "audited_model_name"},
    "OobVerdict": {"trees": "tree_count", "mean_votes": "mean_vote_count"},
    "Importance": {
        "probes": "probe_names",
        "permuted_rows": "permuted_row_count",
        "held_out_rows": "held_out_row_count",
        "shap_rows": "shap_row_count",
        "shap_in_log_odds": "is_shap_log_odds",
    },
    "Cluster": {"strength": "min_association", "evidence": "t_statistic", "reach": "half_width"},
    "Trimming": {
        "dropped": "dropped_columns",
        "kept": "kept_column_count",
        "before": "score_before",
        "after": "score_after",
    },
    "Explanations": {
        "shap": "shap_values",
        "codes": "encoded_features",
        "held_out_rows": "held_out_row_count",
        "in_log_odds": "is_log_odds",
    },
    "WeakSegments": {"rows": "row_count", "error": "overall_error"},
    "Segment": {"rule": "conditions", "rows": "row_count", "elsewhere": "complement_error"},
    "Tuning": {
        "why_not_oob": "oob_skip_reason",
        "in_force": "current_candidate_index",
        "depth_first": "pending_depth_advice",
    },
    "Findings": {
        "mended_score": "corrected_score",
        "guess": "baseline",
        "test": "holdout_evaluation",
        "basis": "score_basis",
    },
    "Finding": {"doubt": "caveat", "answer": "confirmation"},
    "Doubt": {"with_fault": "with_issue_label", "without_fault": "without_issue_label"},
    "Guess": {"lead": "model_advantage"},
    "Predictions": {
        "positive": "positive_class_index",
        "why_not_oob": "oob_skip_reason",
        "unscored": "unscored_row_count",
    },
    "ColumnChanges": {"together": "combined_effect", "by_stand_in": "is_measured_by_surrogate"},
    "ColumnChange": {
        "words": "description",
        "shares": "bin_fractions",
        "failure": "failure_message",
        "follows_base_rate": "is_explained_by_base_rate",
    },
    "Effect": {
        "moved": "mean_prediction_change",
        "drift": "prediction_drift",
        "spread": "prediction_spread",
        "before": "score_before",
        "after": "score_after",
        "loss": "skill_drop",
        "is_clear": "is_significant",
        "touched": "affected_fraction",
    },
}
# The class of the object, or of the list of objects, under each old key.
_CHILD_CLASSES = {
    "Table": {"columns": "Column", "reading": "Reading", "test_file": "TestFile"},
    "Plan": {"scale": "Scale", "features": "Feature", "scores": "ScoreColumns", "estimator": "EstimatorFacts"},
    "Review": {"rule": "ThresholdRule", "accepted": "Acceptance"},
    "Event": {"choices": "Choices"},
    "Choices": {"rule": "ThresholdRule", "settings": "Settings"},
    "Mend": {"settings_before": "Settings"},
    "Screen": {"chosen": "Settings", "mends": "Mend", "offer": "Offer"},
    "Offer": {"choices": "Choices"},
    "Shelf": {"recent": "Recent"},
    "Recent": {"choices": "Choices"},
    "OpenedTest": {"scores": "BesideCv"},
    "DepthCurves": {"choices": "DepthChoice", "advice": "DepthAdvice"},
    "SmallTree": {"nodes": "Node"},
    "Node": {"step": "Condition", "rule": "Condition"},
    "OobAgreement": {"verdicts": "OobVerdict"},
    "Importance": {"clusters": "Cluster"},
    "WeakSegments": {"segments": "Segment"},
    "Segment": {"rule": "Condition"},
    "Tuning": {"depth_first": "DepthAdvice"},
    "Findings": {"findings": "Finding", "guess": "Guess", "question": "Finding", "test": "OpenedTest"},
    "Finding": {"doubt": "Doubt"},
    "ColumnChanges": {"columns": "ColumnChange", "together": "Effect"},
    "ColumnChange": {"effect": "Effect"},
    "Record": {"settings": "Settings", "table": "Table", "plan": "Plan", "review": "Review", "test_log": "Event"},
}
# Keys that were removed since. "weak_spot" was never set in a stored result.
_REMOVED_KEYS = {"Findings": "may_ask", "ColumnChange": "weak_spot"}
# Keys that were added since, with the value that keeps the behaviour of release 0.2.0.
_ADDED_VALUES = {"Settings": {"feature_encoding": "ordinal"}}
# The class of each analysis's result.
RESULT_CLASSES = {
    "test_scores": "OpenedTest",
    "models": "Comparison",
    "ensemble": "Ensemble",
    "depth": "DepthCurves",
    "small_tree": "SmallTree",
    "stability": "Stability",
    "oob": "OobAgreement",
    "importance": "Importance",
    "trimming": "Trimming",
    "explanations": "Explanations",
    "weak_segments": "WeakSegments",
    "tuning": "Tuning",
    "findings": "Findings",
    "held_out": "Predictions",
    "test": "Predictions",
    "test_changes": "ColumnChanges",
}


def rename_keys(value: Any, class_name: str | None) -> Any:
    """Recursively update the keys in `value`: a JSON object, or a list of them, of release 0.2.0's `class_name`."""
    if class_name is None or value is None:
        return value
    if isinstance(value, list):
        return [rename_keys(item, class_name) for item in value]
    new_keys, child_classes = _RENAMED_KEYS.get(class_name, {}), _CHILD_CLASSES.get(class_name, {})
    renamed = {new_keys.get(key, key): rename_keys(item, child_classes.get(key)) for key, item in value.items()}
    if class_name == "Settings" and renamed.get("min_samples_leaf") == 1:
        renamed["min_samples_leaf"] = None  # the default was stored as its value
    renamed.pop(_REMOVED_KEYS.get(class_name, ""), None)
    if class_name == "Plan" and len(renamed["classes"]) > 2:
        renamed["default_metric"] = "log_loss"
    return renamed and _ADDED_VALUES.get(class_name, {}) | renamed
