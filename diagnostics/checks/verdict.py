"""The combined result of all checks."""

import math
from dataclasses import dataclass

from diagnostics.analyses.baseline import BaselineComparison
from diagnostics.analyses.feature_ablation import MAX_STEP_COUNT
from diagnostics.analyses.holdout_evaluation import HoldoutEvaluation
from diagnostics.analyses.score_estimates import ScoreBasis
from diagnostics.analyses.uncertainty import Estimate
from diagnostics.checks import holdout_disagreement, no_signal, refit_mismatch, repeated_subjects
from diagnostics.checks.finding import SEVERITIES, Finding, FindingSubject, Severity
from diagnostics.config.enums import StringEnum
from diagnostics.config.settings import Remedy


class CheckStatus(StringEnum):
    """Result of running one check."""

    FOUND = "found"
    PASSED = "passed"
    NOT_APPLICABLE = "did not apply"
    ERROR = "could not run"


@dataclass(frozen=True)
class CheckOutcome:
    """The status of one check. `detail` is the reason if the check did not apply or failed."""

    code: str
    status: CheckStatus
    detail: str = ""


@dataclass(frozen=True)
class Findings:
    """The audited model's score, with the findings and the status of every check."""

    model: str
    metric: str
    score: Estimate
    findings: tuple[Finding, ...]  # sorted by priority
    checks: tuple[CheckOutcome, ...]
    has_verdict: bool = True  # False while a finding that changes the score to quote can still be added
    corrected_score: float | None = None  # the score with every critical finding fixed
    mend_all: Remedy | None = None  # the remedies of several critical findings, combined
    baseline: BaselineComparison | None = None  # compared with the corrected model, if there is one
    question: Finding | None = None  # from the dominant-features check; it is no issue, and --fail-on ignores it
    holdout_evaluation: HoldoutEvaluation | None = None
    assumed_columns: tuple[str, ...] = ()  # they carry the score, and are assumed to be known at prediction time
    score_basis: ScoreBasis = ScoreBasis.CROSS_VALIDATION  # how `score` was estimated
    has_test_file: bool = False  # a fitted estimator predicts a test file itself, without a refit
    accuracy: BaselineComparison | None = None  # with many classes, of the same model as `baseline`
    is_test_clean: bool = True  # False if settings were changed after the test set was seen

    def __repr__(self) -> str:
        codes = [finding.code for finding in self.findings]
        return f"<Findings of {self.model}: {self.metric} {self.honest_score:.3g}, findings {codes}>"

    @property
    def is_complete(self) -> bool:
        """Whether no check failed with an error."""
        return all(check.status != CheckStatus.ERROR for check in self.checks)

    @property
    def primary_findings(self) -> list[Finding]:
        """The findings that are not caused by another finding."""
        return [finding for finding in self.findings if not finding.follows]

    @property
    def critical_findings(self) -> list[Finding]:
        return [finding for finding in self.primary_findings if finding.severity == Severity.CRITICAL]

    @property
    def has_no_signal(self) -> bool:
        """Whether no model is shown to beat the constant baseline."""
        return any(finding.code == no_signal.CODE and not finding.subject for finding in self.primary_findings)

    @property
    def test_score(self) -> float | None:
        """The main metric on the test set, or None if the test set has not been evaluated."""
        return self.holdout_evaluation.scores[0].test.mean if self.holdout_evaluation else None

    @property
    def has_test_shortfall(self) -> bool:
        """Whether the test score is significantly worse than the cross-validated score."""
        return any(
            (finding.code, finding.subject) == (holdout_disagreement.CODE, FindingSubject.TEST_SHORTFALL)
            for finding in self.findings
        )

    @property
    def is_test_seen_in_training(self) -> bool:
        """Whether the fitted estimator seems to have been trained on the test file."""
        return any(finding.subject == FindingSubject.SEEN_IN_TRAINING for finding in self.findings)

    @property
    def has_refit_mismatch(self) -> bool:
        """Whether refits fail to reproduce the user's fitted estimator."""
        return any(finding.code == refit_mismatch.CODE for finding in self.findings)

    @property
    def unmeasured_finding(self) -> Finding | None:
        """A critical finding that inflates the score by an amount that cannot be measured."""
        return next((finding for finding in self.critical_findings if finding.caveat and not finding.cost), None)

    @property
    def honest_score(self) -> float:
        """The score to report: the corrected score, else a significantly worse test score, else the audited score.

        The corrected score takes precedence because the test score of an uncorrected model has the same issues.
        Under a refit mismatch only an evaluated test file describes the model; without one, the result is NaN.
        The result is also NaN if a critical issue's cost cannot be measured.
        """
        if self.has_refit_mismatch:
            return self.test_score if self.has_test_file and self.test_score is not None else math.nan
        if self.unmeasured_finding:
            return math.nan
        if self.corrected_score is not None:
            return self.corrected_score
        return self.test_score if self.test_score is not None and self.has_test_shortfall else self.score.mean

    @property
    def rests_on(self) -> list[str]:
        """The columns that the score is conditional on: subject identifiers, then possible leaks and dominant ones."""
        subject_findings = [finding for finding in self.primary_findings if finding.code == repeated_subjects.CODE]
        unanswered = [finding for finding in (*subject_findings, self.question) if finding and not finding.is_answered]
        names = [*(name for finding in unanswered for name in finding.columns), *self.assumed_columns]
        return list(dict.fromkeys(names))[:MAX_STEP_COUNT]

    def meets_severity(self, min_severity: str) -> bool:
        """Return whether any finding is at least as severe as `min_severity`."""
        return any(finding.meets_severity(min_severity) for finding in self.findings)


def sort_by_priority(findings: list[Finding]) -> tuple[Finding, ...]:
    """Sort `findings` with the most important first."""
    return tuple(sorted(findings, key=_get_priority_key))


def _get_priority_key(finding: Finding) -> tuple[bool, bool, int, bool, bool, float]:
    """Return the sort key of `finding`. A more important finding has a smaller key."""
    skill_change = abs(finding.cost.skill_inflation) if finding.cost else 0
    return (
        finding.code != refit_mismatch.CODE,  # a refit mismatch first
        bool(finding.follows),  # primary findings before secondary findings
        SEVERITIES.index(finding.severity),
        not finding.caveat,  # findings that make the score unreliable first
        finding.code != no_signal.CODE,
        -skill_change,
    )
