"""Sequential application of the critical findings' remedies, since one issue can mask or cause the next."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.execution import CheckResult, execute_check
from diagnostics.checks.finding import Finding, Severity
from diagnostics.checks.verdict import CheckOutcome, CheckStatus
from diagnostics.config.settings import Remedy
from diagnostics.formatting import format_count

_AFTER_REMEDIES_PREFIX = "With the other issues fixed: "


class Remediation:
    """Accumulates the critical findings of successive checks, and the context with their remedies applied."""

    def __init__(self, audited_context: AnalysisContext) -> None:
        self._audited_context = audited_context
        self.context = audited_context  # with every remedy so far applied
        self.critical_findings: list[Finding] = []
        self._applied_changes: dict[str, Any] = {}

    @property
    def corrected_score(self) -> float | None:
        """The main metric after the last critical finding is fixed, or None if no such score was measured."""
        last_cost = self.critical_findings[-1].cost if self.critical_findings else None
        return last_cost.without_fault if last_cost else None

    @property
    def combined_remedy(self) -> Remedy | None:
        """One remedy for all critical findings, or None if fewer than two have a remedy."""
        remedy_count = sum(1 for finding in self.critical_findings if finding.remedy)
        label = "Fix both issues" if remedy_count == 2 else f"Fix all {format_count(remedy_count, 'issue')}"
        return Remedy(label, self._applied_changes) if remedy_count > 1 else None

    def find_and_fix_issues(self, check: ModuleType) -> CheckResult:
        """Run `check` on the corrected context and apply each critical finding's remedy, until none is left."""
        confirmed = self.confirm_findings(check, include_new_findings=True)
        critical_findings = []
        while finding := self._find_next_critical_finding(check):
            is_uncorrected = self.context is self._audited_context
            critical_findings.append(finding if is_uncorrected else self._prefix_changed_message(finding, check))
            self.critical_findings.append(finding)
            if finding.remedy and not self.context.get_settings_error(finding.remedy.changes):
                self._applied_changes |= finding.remedy.changes
                self.context = self.context.derive_context(finding.remedy.changes)
        critical_keys = {finding.key for finding in critical_findings}
        other_findings = [finding for finding in confirmed.findings if finding.key not in critical_keys]
        return CheckResult(confirmed.outcome, (*critical_findings, *other_findings))

    def confirm_findings(self, check: ModuleType, include_new_findings: bool = False) -> CheckResult:
        """Return the findings of `check` on the audited model, marking those that the remedies remove as secondary.

        With `include_new_findings`, also return findings that appear only after the remedies, if they have a score
        caveat or are answered.
        """
        audited = self._audited_context.get_result(execute_check, check)
        if self.context is self._audited_context or not (audited.findings or include_new_findings):
            return audited
        corrected = self.context.get_result(execute_check, check)
        if not corrected.is_complete:
            return replace(audited, outcome=corrected.outcome)
        remaining_by_key = {finding.key: self._prefix_changed_message(finding, check) for finding in corrected.findings}
        findings = [remaining_by_key.get(finding.key) or self._mark_secondary(finding) for finding in audited.findings]
        if include_new_findings:
            relevant = [finding for finding in remaining_by_key.values() if finding.caveat or finding.is_answered]
            findings += [finding for finding in relevant if finding not in findings]
        outcome = CheckOutcome(check.CODE, CheckStatus.FOUND) if findings else audited.outcome
        return CheckResult(outcome, tuple(findings))

    def _find_next_critical_finding(self, check: ModuleType) -> Finding | None:
        """Return the first primary critical finding of `check` on the corrected context that is not yet recorded."""
        recorded_keys = {finding.key for finding in self.critical_findings}
        for finding in self.context.get_result(execute_check, check).findings:
            if finding.severity == Severity.CRITICAL and not finding.follows and finding.key not in recorded_keys:
                return finding
        return None

    def _prefix_changed_message(self, finding: Finding, check: ModuleType) -> Finding:
        """Prefix the message to say that remedies were applied, unless `check` gave the same message without them."""
        audited_findings = self._audited_context.get_result(execute_check, check).findings
        is_unchanged = any(finding.message == audited.message for audited in audited_findings)
        return finding if is_unchanged else replace(finding, message=_AFTER_REMEDIES_PREFIX + finding.message)

    def _mark_secondary(self, finding: Finding) -> Finding:
        """Return `finding` marked as caused by the critical finding that changes the skill most."""
        cause = max(self.critical_findings, key=lambda other: abs(other.cost.skill_inflation) if other.cost else 0)
        return finding.mark_caused_by(cause)
