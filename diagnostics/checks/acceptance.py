"""Findings that the analyst has accepted as known risks, and when an acceptance stops applying."""

from dataclasses import dataclass

from diagnostics.checks.finding import SEVERITY_LABELS, Finding, Severity
from diagnostics.formatting import quote_name


@dataclass(frozen=True)
class Acceptance:
    """The analyst's decision to accept one finding, for one target column."""

    target: str
    # The next four fields describe the finding at the time of acceptance.
    finding_key: str
    code: str
    columns: tuple[str, ...]
    severity: Severity
    reason: str

    @classmethod
    def from_finding(cls, finding: Finding, target: str, reason: str) -> Acceptance:
        return cls(target, finding.key, finding.code, finding.columns, finding.severity, reason)

    def matches_finding(self, finding: Finding, target: str) -> bool:
        """Return whether this acceptance is for the same issue and target column, at any severity."""
        return (self.target, self.finding_key) == (target, finding.key)

    def covers_finding(self, finding: Finding, target: str) -> bool:
        """Return whether this acceptance matches `finding` and the finding has not become critical since.

        A change between note and warning is ignored, because the random seed can cause that.
        """
        has_become_critical = finding.severity == Severity.CRITICAL and self.severity != Severity.CRITICAL
        return self.matches_finding(finding, target) and not has_become_critical

    def get_lapse_reason(self, findings: tuple[Finding, ...], target: str) -> str | None:
        """Return why this acceptance applies to none of `findings`, or None if it still applies."""
        if any(self.covers_finding(finding, target) for finding in findings):
            return None
        if self.target != target:
            return f"it was given for the target {quote_name(self.target)}"
        if any(self.matches_finding(finding, target) for finding in findings):
            return f"it was given for a {SEVERITY_LABELS[self.severity]}, and the finding is now critical"
        return "that finding is no longer raised"
