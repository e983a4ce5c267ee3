"""Migrate store format 1, of release 0.2.0, to format 2. A workspace's Record is versioned as a saved audit is."""

from diagnostics.storage.migrations.format_1 import Json
from diagnostics.storage.migrations.renamed_keys import rename_keys

# Format 1 stored the selected follow-up analysis by its label, under the key "PAGE question".
_ANALYSIS_NAMES_BY_LABEL = {
    "Can the audited model do without the weak columns?": "trimming",
    "Why does the ensemble win?": "ensemble",
    "What does the tree say?": "small_tree",
    "Would larger leaves help?": "leaf_curve",
    "Would more rows help?": "learning_curve",
    "Would pruning help?": "pruning",
    "How stable is it?": "stability",
    "What are the gains and lift?": "gains",
    "Can the probabilities be quoted?": "reliability",
    "Does it work equally for everyone?": "rates_by",
    "How does it do at the ends of the range?": "range",
}
_FOLLOW_UP_KEYS = ("Importance question", "Models question", "Overfitting question", "Threshold question")


def migrate_workspace_1(manifest: Json) -> Json:
    """Convert a workspace manifest from store format 1 to 2, by renaming the keys and identifiers of its UI state."""
    ui_state = rename_keys(manifest["screen"], "Screen")
    for remedy in ui_state.get("applied_remedies", ()):
        remedy["page_id"] = remedy.get("page_id") or None  # format 1 stored "" for no page
    for columns_key, values in ui_state.get("setting_values_by_columns_key", {}).items():
        ui_state["setting_values_by_columns_key"][columns_key] = rename_keys(values, "Settings")
    selections = ui_state.get("selections", {})
    for key in selections.keys() & _FOLLOW_UP_KEYS:
        selections[key] = _ANALYSIS_NAMES_BY_LABEL.get(selections[key])
    return manifest | {"version": 2, "screen": ui_state}


def migrate_history_1(history: Json) -> Json:
    """Convert a browser's audit history from store format 1, where it had no version key, to format 2."""
    events = {digest: rename_keys(events, "Event") for digest, events in history["openings"].items()}
    return {"version": 2, "history": rename_keys(history | {"openings": events}, "Shelf")}
