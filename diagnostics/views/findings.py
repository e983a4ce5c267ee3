"""The view of the audit's verdict, and the cards that display its findings."""

from dataclasses import dataclass, replace

import pandas as pd

from diagnostics.analyses import refit_mismatch
from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.score_estimates import ScoreBasis
from diagnostics.checks.acceptance import Acceptance
from diagnostics.checks.finding import SEVERITY_LABELS, Finding, FindingSubject, Severity
from diagnostics.checks.registry import CHECK_TITLES
from diagnostics.checks.verdict import CheckStatus, Findings
from diagnostics.config.enums import StringEnum
from diagnostics.formatting import (
    capitalize_first,
    format_count,
    format_names,
    format_number,
    format_percent,
    format_short_names,
    quote_name,
    strip_cli_flags,
)
from diagnostics.metrics import METRICS
from diagnostics.views.verdict import (
    format_verdict,
    get_conditional_finding,
    get_open_question,
    get_quotable_accuracy,
    list_findings_with_caveats,
)
from diagnostics.views.view import DisplayTable, KeyMetric, View, filter_messages, format_interval

_CHECK_STATUS_LABELS = {
    CheckStatus.FOUND: "found",
    CheckStatus.PASSED: "not found",
    CheckStatus.NOT_APPLICABLE: "did not apply",
    CheckStatus.ERROR: "could not run",
}


class QuestionState(StringEnum):
    """Whether the analyst has answered the question on a card."""

    OPEN = "question"
    ANSWERED = "answered"


_QUESTION_STATE_LABELS = {QuestionState.OPEN: "question", QuestionState.ANSWERED: "answered"}


@dataclass(frozen=True)
class FindingCard:
    """A finding prepared for display, with the cards of the findings that it explains."""

    finding: Finding
    kind: Severity | QuestionState
    title: str
    acceptance_reason: str | None
    secondary_cards: tuple[FindingCard, ...] = ()

    @property
    def kind_label(self) -> str:
        return SEVERITY_LABELS[self.kind] if isinstance(self.kind, Severity) else _QUESTION_STATE_LABELS[self.kind]

    @property
    def is_collapsed(self) -> bool:
        """Whether the card is initially hidden: true for a note, unless the analyst has accepted it."""
        return self.kind == Severity.NOTE and not self.acceptance_reason


def build_finding_card(finding: Finding, acceptances: tuple[Acceptance, ...], target: str) -> FindingCard:
    """Return the card of `finding`, with the reason of the first acceptance that covers it."""
    reason = next((acceptance.reason for acceptance in acceptances if acceptance.covers_finding(finding, target)), None)
    kind = QuestionState.ANSWERED if finding.is_answered else finding.severity
    return FindingCard(finding, kind, CHECK_TITLES[finding.code], reason)


def build_finding_cards(result: Findings, acceptances: tuple[Acceptance, ...], target: str) -> list[FindingCard]:
    """Return a card for each primary finding, with its secondary findings nested in it.

    The card of the verdict's question is inserted after the findings that must be resolved before it.
    """
    cards = []
    unassigned = [finding for finding in result.findings if finding.follows]
    for finding in result.primary_findings:
        secondary_findings = [other for other in unassigned if other.follows == finding.code]
        unassigned = [other for other in unassigned if other not in secondary_findings]
        secondary_cards = tuple(build_finding_card(other, acceptances, target) for other in secondary_findings)
        cards.append(replace(build_finding_card(finding, acceptances, target), secondary_cards=secondary_cards))
    if question := result.question:
        state = QuestionState.ANSWERED if question.is_answered else QuestionState.OPEN
        index = max(len(result.critical_findings), len(list_findings_with_caveats(result)))
        cards.insert(index, FindingCard(question, state, CHECK_TITLES[question.code], None))
    return cards


def describe_lapsed_acceptances(
    result: Findings, acceptances: tuple[Acceptance, ...], target: str
) -> dict[Acceptance, str]:
    """Map each acceptance that no longer applies to a message that explains why."""
    completed_codes = {check.code for check in result.checks if check.status != CheckStatus.ERROR}
    messages = {}
    for acceptance in acceptances:
        if acceptance.code in completed_codes and (reason := acceptance.get_lapse_reason(result.findings, target)):
            columns = f" ({format_names(acceptance.columns, 3)})" if acceptance.columns else ""
            messages[acceptance] = (
                f"The acceptance of {quote_name(CHECK_TITLES[acceptance.code])}{columns} has lapsed: {reason}. "
                f"Its reason was {quote_name(acceptance.reason)}."
            )
    return messages


def get_reliability_warning(result: Findings) -> str | None:
    """Return the warning that a refit mismatch or critical findings put on the other results, or None."""
    if result.has_refit_mismatch:
        return refit_mismatch.REFIT_MISMATCH_CAUTION
    if result.critical_findings and all(
        finding.subject == FindingSubject.BOUND_VIOLATION for finding in result.critical_findings
    ):
        return result.critical_findings[0].message
    issue_titles = [
        CHECK_TITLES[finding.code] + (f" ({format_short_names(finding.columns, 3)})" if finding.columns else "")
        for finding in result.critical_findings
    ]
    if not issue_titles:
        return None
    return f"These numbers are unreliable until Findings is dealt with. {'. '.join(issue_titles)}."


def _build_key_metrics(result: Findings) -> list[KeyMetric]:
    """Return the scores displayed under the verdict: the audit's score, the test set's and the baseline's."""
    if result.has_refit_mismatch:
        return _build_refit_mismatch_metrics(result)
    key_metrics = _build_main_score_metrics(result)
    if result.holdout_evaluation and result.honest_score != result.test_score:
        test_score = result.holdout_evaluation.scores[0].test
        detail = f"95% interval {format_interval(test_score)}" if result.is_test_clean else "no longer a clean test"
        if result.corrected_score is not None:
            detail = "has the same issues: do not quote"
        key_metrics.append(KeyMetric("Test set", format_number(test_score.mean), detail))
    if result.baseline:
        key_metrics.append(KeyMetric("Baseline", format_number(result.baseline.score), "without using any column"))
    if accuracy := get_quotable_accuracy(result):
        detail = f"the baseline has {format_percent(accuracy.score)}"
        key_metrics.append(KeyMetric("Accuracy", format_percent(accuracy.model_score), detail))
    return key_metrics


def _build_refit_mismatch_metrics(result: Findings) -> list[KeyMetric]:
    """Return the fitted model's score on the test file, if evaluated, and the refits' score marked as unusable."""
    refit_metric = KeyMetric("Refits, not your model", format_number(result.score.mean), "do not quote")
    if not (result.holdout_evaluation and result.has_test_file):
        return [refit_metric]
    test_score = result.holdout_evaluation.scores[0].test
    title = f"{capitalize_first(METRICS[result.metric].label)} on the test file"
    return [KeyMetric(title, format_number(test_score.mean), format_interval(test_score)), refit_metric]


def _build_main_score_metrics(result: Findings) -> list[KeyMetric]:
    """Return the audit's score with its interval, or the scores with and without an issue that may inflate it."""
    label, score = METRICS[result.metric].label, format_number(result.score.mean)
    conditional = get_conditional_finding(result)
    if not conditional and (result.corrected_score is not None or result.has_test_shortfall):
        if result.corrected_score is None:
            source = "on the test set"
        elif result.score_basis == ScoreBasis.CROSS_VALIDATION:
            source = "an estimate, once fixed"
        else:
            source = "the best built-in model's"
        return [
            KeyMetric(f"Corrected {label}", format_number(result.honest_score), source),
            KeyMetric("Apparent", score, "do not quote"),
        ]
    title = capitalize_first(label)
    unresolved = conditional or next(iter(list_findings_with_caveats(result)), get_open_question(result))
    if unresolved and unresolved.cost and unresolved.caveat:
        return [
            KeyMetric(title, format_number(unresolved.cost.with_fault), unresolved.caveat.with_issue_label),
            KeyMetric(title, format_number(unresolved.cost.without_fault), unresolved.caveat.without_issue_label),
        ]
    return [KeyMetric(title, score, f"95% interval {format_interval(result.score)}")]


def _describe_surrogate_model(result: Findings, context: AnalysisContext) -> str:
    """Return a note if the data checks use a surrogate for the audited model, or else ""."""
    if not (context.needs_surrogate and context.dataset.features):
        return ""
    note = "The checks of the data search with the built-in forest, as a surrogate for your model."
    if result.score_basis == ScoreBasis.CROSS_VALIDATION:
        note += " Each cost that they quote comes from refitting yours, unless it says otherwise."
    return note


def build_findings_view(result: Findings, context: AnalysisContext) -> View:
    """Build the view of the verdict, its key scores and the status of every check."""
    checks = pd.DataFrame(
        {
            "Looked for": CHECK_TITLES[check.code],
            "Outcome": _CHECK_STATUS_LABELS[check.status],
            "Why": strip_cli_flags(check.detail),
        }
        for check in result.checks
    )
    return View(
        title="Findings",
        headline=format_verdict(result, context.settings),
        tables=(DisplayTable("Every check", checks, is_collapsed=True),),
        key_metrics=tuple(_build_key_metrics(result)),
        action=result.mend_all,
        warnings=tuple(
            f"The check {quote_name(CHECK_TITLES[check.code])} could not run, so that issue is not ruled out. "
            f"{check.detail}"
            for check in result.checks
            if check.status == CheckStatus.ERROR
        ),
        notes=filter_messages(_describe_surrogate_model(result, context)),
        method_notes=(
            "Critical means that the score shown is materially wrong. A warning needs a decision, or is an issue "
            "that the defaults have dealt with here but that would mislead elsewhere. A note is worth knowing.",
            "The corrected score has every issue fixed, and is estimated on this audit's training rows. A fix that "
            "changes the rows or the splits draws another test set, so its result will differ a little, and on a few "
            "hundred rows more than a little.",
            "The checks see only the table. It cannot say when a column gets its value or whom the model will meet, "
            "so where the score hangs on that, the verdict asks.",
        ),
    )


def format_audit_summary(result: Findings) -> str:
    """Return a phrase with the score and the number of critical findings, for comparing audits."""
    label = METRICS[result.metric].label
    critical_count_text = format_count(len(result.critical_findings), "critical finding")
    return f"{label} {format_number(result.score.mean)} with {critical_count_text}"
