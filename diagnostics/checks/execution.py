"""Execution of a single check, with its exceptions converted to a status."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass, replace
from types import ModuleType

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.checks.finding import CheckNotApplicableError, Finding, Severity
from diagnostics.checks.verdict import CheckOutcome, CheckStatus
from diagnostics.errors import UnsupportedDiagnosticError, describe_error
from diagnostics.runtime.jobs import JobCancelledError


@dataclass(frozen=True)
class CheckResult:
    """The status of one check and the findings that it reported."""

    outcome: CheckOutcome
    findings: tuple[Finding, ...] = ()

    @classmethod
    def from_skip_reason(cls, check: ModuleType, reason: str) -> CheckResult:
        """Return the result of a `check` that does not apply, with `reason` as its detail."""
        return cls(CheckOutcome(check.CODE, CheckStatus.NOT_APPLICABLE, reason))

    @property
    def is_complete(self) -> bool:
        return self.outcome.status != CheckStatus.ERROR


def execute_check(context: AnalysisContext, check: ModuleType, *arguments: Hashable) -> CheckResult:
    """Call `check.run_check(context, *arguments)`, and report any exception but a cancellation as a status."""
    try:
        if getattr(check, "DESCRIBES_MODEL", False) and has_refit_mismatch(context):
            raise CheckNotApplicableError("It would describe the refits, and not your fitted model.")
        findings = check.run_check(context, *arguments)
    except (CheckNotApplicableError, UnsupportedDiagnosticError) as reason:
        return CheckResult.from_skip_reason(check, str(reason))
    except JobCancelledError:
        raise
    except Exception as error:  # a failing check must neither stop the other checks nor count as passed
        logging.getLogger(__name__).debug("The %s check failed", check.CODE, exc_info=True)
        return CheckResult(CheckOutcome(check.CODE, CheckStatus.ERROR, describe_error(error)))
    outcome = CheckOutcome(check.CODE, CheckStatus.FOUND if findings else CheckStatus.PASSED)
    return CheckResult(outcome, tuple(_downgrade_negligible_warning(context, finding) for finding in findings))


def _downgrade_negligible_warning(context: AnalysisContext, finding: Finding) -> Finding:
    """Return `finding` as a note if it is a warning with a negligible cost, and otherwise unchanged."""
    if not (finding.severity == Severity.WARNING and finding.cost and finding.cost.is_negligible):
        return finding
    if context.settings.target in finding.columns:
        return finding  # an issue in the target corrupts the predictions regardless of the score
    if context.get_model().selects_own_inputs and set(finding.columns) & set(context.dataset.unusable_columns):
        return finding  # only the owner of a user model can remove an unusable column from its inputs
    return replace(finding, severity=Severity.NOTE, caveat=None)
