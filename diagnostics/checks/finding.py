"""The findings that checks report, and helpers that build their costs and remedies.

A skill score is R², or 2 × ROC AUC − 1: 0 for the constant baseline and 1 for a perfect model.
"""

import json
from dataclasses import dataclass, replace

from diagnostics.analyses.ablation import compute_skill_score
from diagnostics.analyses.context import AnalysisContext
from diagnostics.config.enums import StringEnum
from diagnostics.config.pages import Page
from diagnostics.config.settings import CONSTANT_MODEL, Remedy
from diagnostics.formatting import capitalize_first, format_names, format_number, format_short_names
from diagnostics.metrics import METRICS, Scores
from diagnostics.models.model import Capability

# A change in skill that makes a score materially wrong. A judgement: it equals 0.025 of ROC AUC.
MATERIAL_SKILL_DELTA = 0.05
# A change in skill below this is ignored. A judgement: it equals 0.01 of ROC AUC.
NEGLIGIBLE_SKILL_DELTA = 0.02
SPLIT_ADVICE = "Quote the one that matches the rows that it will meet."


class Severity(StringEnum):
    """Severity of a finding, in descending order."""

    CRITICAL = "critical"
    WARNING = "warning"
    NOTE = "note"


SEVERITIES = tuple(Severity)
SEVERITY_LABELS = {Severity.CRITICAL: "critical", Severity.WARNING: "warning", Severity.NOTE: "note"}


class FindingSubject(StringEnum):
    """Distinguishes findings that share a code. The value is part of `Finding.key`."""

    NONE = ""
    NEAR_DUPLICATES = "near-copies"
    OVERLAPPING_ROWS = "rows"
    RARE_CLASS = "few rows"
    MISLEADING_ACCURACY = "accuracy"
    PROBE = "probe"
    LINEAR_MODEL = "linear"
    SHALLOW_TREE = "tree"
    SIGNAL_ELSEWHERE = "signal elsewhere"
    FOLLOWS_DRIFT = "follows drift"
    CAPPED_TARGET = "cap"
    MISREAD_SCORES = "misread"
    FAILS_ON_TABLE = "fails on the table"
    TEST_SHORTFALL = "score"
    BOUND_VIOLATION = "promise"
    SEEN_IN_TRAINING = "seen in training"
    LEVEL_SHIFT = "level"
    NEW = "New"
    FIXED = "Mended"
    NO_LONGER_RAISED = "No longer raised"
    STILL_ACCEPTED = "Still accepted"
    STILL_OPEN = "Still open"


class CheckNotApplicableError(Exception):
    """Raised by a check that does not apply to this audit. The message is shown to the user as the reason."""


@dataclass(frozen=True)
class IssueCost:
    """The main metric and the skill score, each measured with an issue present and with the issue fixed."""

    metric: str
    with_fault: float
    without_fault: float
    skill_with: float
    skill_without: float

    @classmethod
    def from_scores(
        cls, context: AnalysisContext, scores_with_issue: Scores, scores_without_issue: Scores
    ) -> IssueCost:
        """Build the cost from the means of two sets of per-fold scores."""
        metric_name = context.metric.name
        return cls(
            metric=metric_name,
            with_fault=float(scores_with_issue[metric_name].mean()),
            without_fault=float(scores_without_issue[metric_name].mean()),
            skill_with=float(compute_skill_score(context, scores_with_issue).mean()),
            skill_without=float(compute_skill_score(context, scores_without_issue).mean()),
        )

    @classmethod
    def from_remedy(cls, context: AnalysisContext, remedy: Remedy) -> IssueCost:
        """Cross-validate the model on the same training rows without and with `remedy`, and return the cost."""
        audited_job = context.get_model().start_cv_scoring()
        corrected_job = context.derive_context(remedy.changes).get_model().start_cv_scoring()
        return cls.from_scores(context, audited_job.result().scores, corrected_job.result().scores)

    @property
    def is_negligible(self) -> bool:
        """Whether the issue changes the skill negligibly, and the main metric by less than its margin."""
        margin = METRICS[self.metric].compute_margin(self.with_fault)
        return abs(self.skill_inflation) < NEGLIGIBLE_SKILL_DELTA and abs(self.with_fault - self.without_fault) < margin

    @property
    def skill_inflation(self) -> float:
        """The skill that the issue adds. It is negative if the issue lowers the score."""
        return self.skill_with - self.skill_without

    def format_sentence(self, with_issue_label: str, without_issue_label: str) -> str:
        """Return a sentence such as "The model's ROC AUC is 0.990 with it and 0.870 without."."""
        return f"The model's {self.format_clause(with_issue_label, without_issue_label)}."

    def format_clause(self, with_issue_label: str, without_issue_label: str) -> str:
        """Return a clause such as "ROC AUC is 0.990 with it and 0.870 without". Each label follows its score."""
        with_issue = f"{format_number(self.with_fault)} {with_issue_label}"
        without_issue = f"{format_number(self.without_fault)} {without_issue_label}"
        return f"{METRICS[self.metric].label} is {with_issue} and {without_issue}"


@dataclass(frozen=True)
class ScoreCaveat:
    """The phrases that the verdict uses for a finding that makes the score unreliable."""

    with_issue_label: str  # follows the audited score
    without_issue_label: str  # follows the corrected score
    reason: str  # precedes "quote" and the corrected score, or is a whole sentence if `is_conditional`
    is_conditional: bool = False  # which score is right depends on how the model is used, which only the user knows


@dataclass(frozen=True)
class Finding:
    """One issue that a check detected, with its evidence and the recommended action."""

    code: str
    severity: Severity
    columns: tuple[str, ...]
    message: str
    next_step: str
    page: Page  # the page that shows its chart
    cost: IssueCost | None = None
    remedy: Remedy | None = None
    # Distinguishes one check's findings when their columns are the same or vary with the seed.
    subject: FindingSubject = FindingSubject.NONE
    caveat: ScoreCaveat | None = None
    # The settings by which the analyst declares that this is no issue, when the data cannot decide that.
    confirmation: Remedy | None = None
    is_answered: bool = False
    follows: str = ""  # the code of the finding whose remedy also removes this finding
    summary: str = ""  # of a comparison's finding: the sentence that the conclusion quotes, without its period

    @property
    def key(self) -> str:
        """An identifier of the issue that is stable when its numbers, message or severity change."""
        return json.dumps([self.code, self.subject or sorted(self.columns)])

    def meets_severity(self, min_severity: str) -> bool:
        """Return whether this finding is at least as severe as `min_severity`."""
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(Severity(min_severity))

    def cap_severity(self, max_severity: Severity) -> Finding:
        """Return this finding with its severity lowered to `max_severity` if it is more severe."""
        return replace(self, severity=max_severity) if self.meets_severity(max_severity) else self

    def mark_caused_by(self, cause: Finding) -> Finding:
        """Return a copy that is secondary to `cause` and has no remedy of its own.

        Another symptom of the same issue is capped at the severity of `cause`. A side effect becomes a note.
        """
        is_symptom = bool(self.caveat or self.follows)
        capped = self.cap_severity(cause.severity if is_symptom else Severity.NOTE)
        return replace(capped, follows=cause.code, caveat=None, remedy=None, confirmation=None)

    def mark_answered(self, answer_text: str) -> Finding:
        """Return a copy that is only a note, and records the analyst's `answer_text` in place of the remedy."""
        note = replace(self, severity=Severity.NOTE, next_step=f"The analyst has answered that {answer_text}.")
        return replace(note, remedy=None, caveat=None, confirmation=None, is_answered=True)


def mark_measured_on_surrogate(finding: Finding) -> Finding:
    """Return `finding` capped at a warning, without its caveat, and with any cost attributed to the surrogate model.

    A cost measured on the built-in model is not conclusive about the score of the user's model.
    """
    disclaimer = " That is measured on a built-in model, as a surrogate for yours." if finding.cost else ""
    return replace(finding.cap_severity(Severity.WARNING), message=finding.message + disclaimer, caveat=None)


def require_capability(context: AnalysisContext, capability: Capability) -> None:
    """Raise CheckNotApplicableError unless the audited model has `capability`."""
    if not context.has_capability(capability):
        reason = context.get_model().describe_missing_capability(capability)
        raise CheckNotApplicableError(f"{capitalize_first(reason)}.")


def build_exclusion_remedy(context: AnalysisContext, columns: list[str], is_tuned: bool = False) -> Remedy | None:
    """Return the remedy that excludes `columns`, or None if no feature would remain.

    With `is_tuned`, the remedy also marks the audit as tuned.
    """
    if set(context.get_model().feature_columns) <= set(columns):
        return None
    changes = context.settings.build_exclusion_changes(columns)
    label = "Leave it out" if len(columns) == 1 else "Leave them out"
    return Remedy(label, changes | ({"tuned": True} if is_tuned else {}))


def compute_split_cost(context: AnalysisContext, remedy: Remedy) -> IssueCost:
    """Compare the scores under the current split and the split of `remedy`.

    Raises CheckNotApplicableError if the split of `remedy` is invalid for this dataset.
    """
    if error_message := context.get_settings_error(remedy.changes):
        raise CheckNotApplicableError(f"The split that would show it cannot be made. {error_message}")
    return IssueCost.from_remedy(context, remedy)


def compute_exclusion_cost(context: AnalysisContext, columns: list[str]) -> IssueCost:
    """Compare the scores with and without `columns`. If they cannot be excluded, compare with the constant baseline."""
    remedy = build_exclusion_remedy(context, columns)
    if remedy and not context.get_settings_error(remedy.changes):
        return IssueCost.from_remedy(context, remedy)
    return IssueCost.from_scores(context, context.get_fold_scores(), context.get_fold_scores(CONSTANT_MODEL))


def build_known_columns_remedy(context: AnalysisContext, columns: list[str]) -> Remedy:
    """Return the settings change that declares `columns` available at prediction time."""
    label = "It is known at prediction time" if len(columns) == 1 else "They are known at prediction time"
    return Remedy(label, {"known": [*context.settings.known, *columns]})


def build_same_subjects_remedy(context: AnalysisContext, column_name: str, label: str) -> Remedy:
    """Return the settings change that declares that new rows have only known values of `column_name`."""
    return Remedy(label, {"same_subjects": [*context.settings.same_subjects, column_name]})


def build_availability_caveat(columns: list[str]) -> ScoreCaveat:
    """Return the caveat for `columns` that may be leaks, which only the analyst can tell."""
    advice = f"Check that {'it is' if len(columns) == 1 else 'they are'} known at prediction time."
    return ScoreCaveat(f"with {format_short_names(columns, 2)}", "without", advice, is_conditional=True)


def describe_known_columns(columns: list[str]) -> str:
    return f"{format_names(columns)} {'is' if len(columns) == 1 else 'are'} known at prediction time"


def format_skill_as_score(context: AnalysisContext, skill_score: float) -> str:
    """Format a single column's skill score as the equivalent ROC AUC, or as R² on the target's ranks."""
    if context.task.is_classification:
        return f"ROC AUC {(skill_score + 1) / 2:.2f}"
    return f"R² {skill_score:.2f} on ranks"
