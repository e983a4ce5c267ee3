"""The two tables on the Findings page: which columns carry the score, and which rows the model will meet."""

import streamlit as st

from diagnostics.analyses.feature_ablation import AblationStep, FeatureAblation
from diagnostics.analyses.splits.scores import SplitScores
from diagnostics.config.settings import Remedy
from diagnostics.formatting import capitalize_first, format_short_names
from diagnostics.metrics import METRICS
from diagnostics.ui import widgets
from diagnostics.ui.page import ResultsPage, render_errors_inline
from diagnostics.ui.workspace import Workspace
from diagnostics.views.feature_ablation import describe_remaining_score
from diagnostics.views.holdout_evaluation import format_estimate
from diagnostics.views.split_scores import describe_split_rows

_TITLES = {"feature_ablation": "Which columns carry the score?", "split_scores": "Which rows will the model meet?"}
_MARKED_COLUMNS_KEY = "not known at prediction time"  # stored with the workspace


def render_score_conditions(page: ResultsPage) -> None:
    """Render both tables. A reopened audit that lacks one offers it, since it needs refits."""
    runner, renderers = page.audit.runner, {"feature_ablation": _render_ablation, "split_scores": _render_splits}
    included_names = [name for name in _TITLES if runner.is_included_in_outputs(name)]
    offered_titles = {name: title for name, title in _TITLES.items() if name not in included_names}
    for name in filter(None, [*included_names, page.select_follow_up_analysis(offered_titles)]):
        if page.runner.is_cancelled and not runner.can_resolve_without_fit(runner.build_request(name)):
            continue
        st.subheader(_TITLES[name], anchor=False)
        with render_errors_inline():
            renderers[name](page)


def _render_ablation(page: ResultsPage) -> None:
    with st.container():
        result, view = page.poll_view("feature_ablation")
    if not view:
        return
    widgets.render_notes([view.headline])
    chart_container, checklist_container = st.columns([3, 2], gap="medium")
    with chart_container:
        widgets.render_charts(view.charts)
    if not page.audit.context.is_estimator_missing:
        with checklist_container:
            _render_checklist(page, result)
    widgets.render_view_details(view)


def _render_checklist(page: ResultsPage, result: FeatureAblation) -> None:
    """Render the columns to mark as unknown, the score that is left without them, and the button that applies that."""
    feature_names = page.audit.context.get_model().feature_columns
    stored_names = page.workspace.ui_state.selections.get(_MARKED_COLUMNS_KEY, [])
    marked_names = [name for name in stored_names if name in feature_names]

    def set_marked_names(workspace: Workspace, names: list[str]) -> None:
        workspace.set_selection(_MARKED_COLUMNS_KEY, names)

    # A multiselect, because a checkbox's label would render a column's name as Markdown.
    options = list(dict.fromkeys([*result.steps[-1].removed, *feature_names]))
    label = "Not known at prediction time"
    widgets.render_control(
        st.multiselect, label, marked_names, set_marked_names, options=options, placeholder="Pick columns"
    )
    if not marked_names:
        return
    step: AblationStep | None = page.poll_request(
        page.audit.runner.build_request("score_without", columns=tuple(marked_names))
    )
    if step:
        widgets.render_alert(describe_remaining_score(step, result.metric), "info")
        label = "Leave it out" if len(marked_names) == 1 else "Leave them out"
        remedy = Remedy(label, page.audit.settings.build_exclusion_changes(marked_names))
        page.render_remedy_button(remedy, "marked columns", format_short_names(marked_names, 3))


def _render_splits(page: ResultsPage) -> None:
    result: SplitScores
    with st.container():
        result, view = page.poll_view("split_scores")
    if not view:
        return
    widgets.render_notes([view.headline])
    for index, row in enumerate(result.scores if len(result.scores) > 1 else ()):
        rows_container, score_container, button_container = st.columns([3, 3, 2], vertical_alignment="center")
        rows_container.text(capitalize_first(describe_split_rows(row.choice)))
        score_container.text(f"{METRICS[result.metric].label} {format_estimate(row.score)}")
        with button_container:
            if row.is_current:
                st.text("The current split")
            elif not page.audit.context.is_estimator_missing:
                remedy = Remedy("Split this way", row.choice.setting_changes)
                page.render_remedy_button(remedy, f"split {index}", describe_split_rows(row.choice), "secondary")
    widgets.render_notes(view.method_notes if len(result.scores) > 1 else ())
