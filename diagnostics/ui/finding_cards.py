"""Render findings as cards, with controls to apply a remedy, open the related page or accept the risk."""

import streamlit as st

from diagnostics.checks.acceptance import Acceptance
from diagnostics.checks.finding import Finding, Severity
from diagnostics.checks.verdict import Findings
from diagnostics.config.pages import PAGE_TITLES
from diagnostics.config.settings import Remedy, Settings
from diagnostics.formatting import format_count, format_short_names
from diagnostics.ui import widgets
from diagnostics.ui.page import ResultsPage, render_page_link
from diagnostics.ui.session import make_callback
from diagnostics.ui.workspace import Workspace
from diagnostics.ui.workspace_review import update_review
from diagnostics.views.findings import (
    FindingCard,
    QuestionState,
    build_finding_cards,
    describe_lapsed_acceptances,
    format_audit_summary,
)
from diagnostics.views.markup import render_macro

_MAX_SUBJECT_COLUMN_COUNT = 3  # columns named in the label of an applied remedy; a judgement


def render_finding_cards(page: ResultsPage, findings: Findings) -> None:
    """Render a notice for each lapsed acceptance, then a card with controls for each finding."""
    accepted, target = page.audit.review.accepted, page.audit.settings.target
    lapsed_acceptances = {} if page.is_provisional else describe_lapsed_acceptances(findings, accepted, target)
    for acceptance, message in lapsed_acceptances.items():
        with st.container(horizontal=True, vertical_alignment="center"):
            widgets.render_alert(message, "info")
            key = f"forget:{acceptance.target}:{acceptance.finding_key}"
            st.button("Forget it", key, on_click=make_callback(_remove_acceptance, acceptance), type="tertiary")
    cards = build_finding_cards(findings, accepted, target)
    for card in cards:
        if not card.is_collapsed:
            _render_interactive_card(page, card)
    if collapsed_cards := [card for card in cards if card.is_collapsed]:
        with st.expander(format_count(len(collapsed_cards), "note"), key="folded notes"):
            for card in collapsed_cards:
                _render_interactive_card(page, card)


def render_read_only_cards(finding_cards: list[FindingCard]) -> None:
    """Render cards without controls, for findings that no setting can fix. Collapsed ones go in an expander."""
    for card in finding_cards:
        if not card.is_collapsed:
            st.html(render_macro("card", card))
    if collapsed_cards := [card for card in finding_cards if card.is_collapsed]:
        with st.expander(format_count(len(collapsed_cards), "note")):
            for card in collapsed_cards:
                st.html(render_macro("card", card))


def _render_interactive_card(page: ResultsPage, card: FindingCard) -> None:
    """Render one finding's card, followed by its remedy buttons, page link and acceptance control."""
    finding = card.finding
    with st.container(gap="xsmall"):
        st.html(render_macro("card", card))
        with st.container(horizontal=True, vertical_alignment="center"):
            if not page.audit.context.is_estimator_missing:
                _render_remedy_buttons(page, card)
            elif finding.remedy or finding.confirmation:
                widgets.render_notes(["To act on this, open the audit with your model again."])
            render_page_link(finding.page, f"See {PAGE_TITLES[finding.page]}")
            if isinstance(card.kind, Severity) and not page.is_provisional:
                _render_acceptance_control(page, card)


def _render_remedy_buttons(page: ResultsPage, card: FindingCard) -> None:
    """Render the buttons that apply to a finding: apply its remedy, answer its question, or retract the answer."""
    finding, settings = card.finding, page.audit.settings
    feature_names = [name for name in finding.columns if name != settings.target]
    subject = format_short_names(feature_names, _MAX_SUBJECT_COLUMN_COUNT)
    if finding.remedy:
        button_type = "secondary" if card.kind == QuestionState.OPEN else "primary"
        page.render_remedy_button(finding.remedy, finding.key, subject, button_type)
    if finding.confirmation:
        page.render_remedy_button(finding.confirmation, f"answer:{finding.key}", subject, "secondary")
    if finding.is_answered:
        retraction = _build_retraction_remedy(settings, finding)
        page.render_remedy_button(retraction, f"retract:{finding.key}", subject, "tertiary")


def _build_retraction_remedy(settings: Settings, finding: Finding) -> Remedy:
    """Build the remedy that removes from `settings` the user's answer about the columns of `finding`."""
    if set(finding.columns) & set(settings.model_scores):
        return Remedy("Take the answer back", {"scores_held_out": False})
    columns_by_setting = {"known": settings.known, "same_subjects": settings.same_subjects}
    changes = {
        setting_name: [column for column in columns if column not in finding.columns]
        for setting_name, columns in columns_by_setting.items()
    }
    return Remedy("Take the answer back", changes)


def _render_acceptance_control(page: ResultsPage, card: FindingCard) -> None:
    """Render a popover in which the user enters or clears the reason for accepting a finding as a known risk."""
    finding, target = card.finding, page.audit.settings.target

    def accept_finding(workspace: Workspace, reason: str) -> None:
        """Record the acceptance, unless the target has changed since the control was rendered."""
        if (audit := workspace.last_valid_audit) and audit.settings.target == target:
            audit.accept(finding, reason)

    label = "Change or withdraw the acceptance" if card.acceptance_reason else "Accept as a known risk"
    with st.popover(label, type="tertiary"):
        help_text = "It goes in the report, and the finding keeps its severity. Clear it to take it back."
        widgets.render_control(
            st.text_input,
            "Reason",
            card.acceptance_reason or "",
            accept_finding,
            f"accept {finding.key}",
            help=help_text,
        )


def _remove_acceptance(workspace: Workspace, acceptance: Acceptance) -> None:
    """Remove `acceptance` from the review of the workspace's audit."""
    if audit := workspace.last_valid_audit:
        update_review(workspace, accepted=tuple(other for other in audit.review.accepted if other != acceptance))


def render_last_applied_remedy(workspace: Workspace, current_findings: Findings | None) -> None:
    """Confirm the last applied remedy, with the summaries before and after it if both exist, and an undo button."""
    if not (applied_remedies := workspace.ui_state.applied_remedies):
        return
    remedy = applied_remedies[-1]
    message = f"Applied: {remedy.label}."
    if remedy.summary_before and current_findings:
        message += f" Before: {remedy.summary_before}. After: {format_audit_summary(current_findings)}."
    widgets.render_alert(message, "done")
    widgets.render_undo_button(remedy)
