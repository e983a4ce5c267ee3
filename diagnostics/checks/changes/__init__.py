"""Checks that compare an audit with new rows or with an earlier audit, and the report that they produce."""

from dataclasses import dataclass

from diagnostics.analyses.changes.audits import AuditChanges
from diagnostics.analyses.changes.rows import RowChanges
from diagnostics.checks import refit_mismatch
from diagnostics.checks.finding import SEVERITIES, Finding, Severity
from diagnostics.config.enums import StringEnum
from diagnostics.config.pages import Page

# The score holds if the current data rules out a drop of this many of the metric's margins. A judgement.
MAX_DROP_IN_MARGINS = 5
CHANGED_INPUT_CODE = "changed-input"
CANNOT_SCORE_CODE = "cannot-score"
CHANGED_OUTCOMES_CODE = "changed-outcomes"
SCORE_DROP_CODE = "score-fell"
CHANGED_BASE_RATE_CODE = "changed-base-rate"
CHANGED_RELATION_CODE = "changed-relation"
CHANGED_PREDICTIONS_CODE = "changed-predictions"
CHANGE_TITLES = {
    refit_mismatch.CODE: refit_mismatch.TITLE,
    CHANGED_INPUT_CODE: "An input has changed",
    CANNOT_SCORE_CODE: "The model cannot score the new rows",
    CHANGED_OUTCOMES_CODE: "The outcomes look recoded",
    SCORE_DROP_CODE: "The score has fallen",
    "score-rose": "The score has risen",
    "promise-broken": "The promise is broken",
    CHANGED_BASE_RATE_CODE: "The base rate has changed",
    CHANGED_RELATION_CODE: "The relation to the target has changed",
    "changed-calibration": "The predictions are off in level",
    CHANGED_PREDICTIONS_CODE: "The predictions have moved",
    "new-columns": "There are new columns",
    "changed-drivers": "The important columns have changed",
}


class ChangeAnswer(StringEnum):
    """Whether the audited result still holds on the current data."""

    HOLDS = "holds"
    CHANGED = "changed"
    INCONCLUSIVE = "cannot tell"


@dataclass(frozen=True, eq=False)
class ChangeReport:
    """The result of a comparison. `rows` is set for new rows, and `audits` for two audits."""

    answer: ChangeAnswer
    message: str
    findings: tuple[Finding, ...]  # sorted by severity
    reference_name: str  # the names of the two files
    current_name: str
    metric: str
    rows: RowChanges | None = None
    audits: AuditChanges | None = None
    refit_caution: str | None = None  # set if a reopened audit's refits differ from its stored results

    def meets_severity(self, min_severity: str) -> bool:
        """Return whether any finding is at least as severe as `min_severity`."""
        return any(finding.meets_severity(min_severity) for finding in self.findings)


def build_change_finding(
    code: str, severity: Severity, columns: tuple[str, ...], summary: str, next_step: str, details: str = ""
) -> Finding:
    """Build a finding whose message is the sentence `summary`, which has no period, and then `details`."""
    message = f"{summary}. {details}".rstrip()
    return Finding(code, severity, columns, message, next_step, Page.CHANGES, summary=summary)


def sort_by_severity(findings: list[Finding]) -> tuple[Finding, ...]:
    """Sort `findings` with the most severe first. The sort is stable."""
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
