"""The content of the report's first page, which can be read on its own."""

from dataclasses import dataclass
from textwrap import shorten

import pandas as pd

from diagnostics.analyses.importance import FeatureImportance
from diagnostics.analyses.refit_mismatch import has_refit_mismatch
from diagnostics.analyses.score_estimates import ScoreBasis
from diagnostics.checks import dominant_features
from diagnostics.checks.finding import Severity
from diagnostics.checks.registry import is_known_to_lack_signal
from diagnostics.checks.verdict import Findings
from diagnostics.config.settings import format_model_label
from diagnostics.core.audit import Audit
from diagnostics.core.holdout_log import HoldoutEventKind
from diagnostics.exports.provenance import describe_test_set_history
from diagnostics.formatting import capitalize_first, format_count, format_number, format_short_names
from diagnostics.metrics import METRICS
from diagnostics.models.model import Capability
from diagnostics.views.findings import FindingCard, QuestionState
from diagnostics.views.holdout_evaluation import format_basis_heading, format_estimate
from diagnostics.views.importance import format_important_feature
from diagnostics.views.view import DisplayTable, View, describe_metric

_MAX_IMPORTANT_FEATURES = 5
_MAX_OPEN_RISKS = 4


@dataclass(frozen=True, eq=False)
class ReportSummary:
    model_description: str
    metric_description: str
    is_test_clean: bool  # if not, its results support nothing on the first page
    test_set_history: list[str]  # empty unless someone has opened a test set
    score_table: DisplayTable | None
    decision_views: list[View]  # those that say how to use the model
    challengers_view: View | None
    important_features: list[str] | None  # None if importance was not run, is not the fitted model's, or may be noise
    open_risks: list[str]
    accepted_risks: list[str]
    analyst_answers: list[str]


def build_report_summary(audit: Audit, views: dict[str, View], cards: list[FindingCard]) -> ReportSummary:
    """Collect the first page's scores, threshold, important features, risks and analyst's answers."""
    open_risks = [
        f"{_format_card_heading(card)}. {shorten(card.finding.message, 260, placeholder=' …')}"
        for card in cards
        if card.kind not in (Severity.NOTE, QuestionState.ANSWERED) and not card.acceptance_reason
    ]
    if (hidden_count := len(open_risks) - _MAX_OPEN_RISKS) > 1:
        open_risks[_MAX_OPEN_RISKS:] = [f"{hidden_count} more, under Findings."]
    all_cards = [card for primary_card in cards for card in (primary_card, *primary_card.secondary_cards)]
    has_importance = "importance" in views and not (
        has_refit_mismatch(audit.context) or is_known_to_lack_signal(audit.context)
    )
    was_test_seen = audit.record.holdout_log.filter_events(HoldoutEventKind.OPENED, HoldoutEventKind.OPENED_IN_COPY)
    return ReportSummary(
        model_description=_describe_audited_model(audit),
        metric_description=describe_metric(audit.context.metric.name),
        is_test_clean=not audit.changes_after_test_opened,
        test_set_history=describe_test_set_history(audit) if was_test_seen else [],
        score_table=_build_score_table(audit) if "verdict" in views else None,
        decision_views=[views[name] for name in _list_decision_analyses(audit) if name in views],
        challengers_view=views.get("challengers"),
        important_features=_list_important_features(audit) if has_importance else None,
        open_risks=open_risks,
        accepted_risks=[
            f"{_format_card_heading(card)}. Reason: {card.acceptance_reason}"
            for card in all_cards
            if card.acceptance_reason
        ],
        analyst_answers=_list_analyst_answers(audit),
    )


def _describe_audited_model(audit: Audit) -> str:
    """Return the name of the audited model, with what identifies it: its source, or its main hyperparameters."""
    dataset, settings = audit.dataset, audit.settings
    if dataset.estimator:
        return dataset.estimator.description
    if dataset.score_columns:
        return f"the one whose predictions are in {format_short_names(settings.model_scores, 3)}"
    details = []
    if audit.context.has_capability(Capability.TREE_SPEC):
        spec = audit.context.get_model_spec()
        details += [format_count(spec.tree_count, "tree")] if spec.is_ensemble else []
        details.append(f"leaves of at least {format_count(spec.min_samples_leaf, 'row')}")
    details += [f"depth at most {settings.max_depth}"] if settings.max_depth else []
    details.append(format_count(len(dataset.features), "column"))
    return f"{format_model_label(settings.model)}, trained by Forest Audit ({', '.join(details)})"


def _list_decision_analyses(audit: Audit) -> list[str]:
    """Return the analyses whose headlines say how to use the model. Routing needs a floor on accuracy."""
    names = audit.runner.list_headline_analysis_names("threshold")
    return [name for name in names if name != "routing" or audit.review.rule.min_accuracy is not None]


def _format_card_heading(card: FindingCard) -> str:
    """Format a finding card as "Severity: title (columns)"."""
    columns = f" ({format_short_names(card.finding.columns, 3)})" if card.finding.columns else ""
    title = dominant_features.INLINE_TITLE if card.finding.code == dominant_features.CODE else card.title
    return f"{capitalize_first(card.kind_label)}: {title}{columns}"


def _build_score_table(audit: Audit) -> DisplayTable:
    """Build a one-row table of the audit's score, the test set's score and the corrected score, if there is one."""
    result: Findings = audit.runner.get_result("verdict")
    cv_heading, test_heading = format_basis_heading(result.score_basis), "Test set"
    if result.has_refit_mismatch:
        cv_heading = "Refits, not your model"
        test_heading = "Your fitted model, on the test file" if result.has_test_file else "A refit, on the test set"
    if result.holdout_evaluation:
        test_score = format_estimate(result.holdout_evaluation.scores[0].test)
        test_heading += "" if result.is_test_clean else ", no longer clean"
    else:
        test_score = "not opened" if len(audit.dataset.test) else "none"
    row = {
        "Metric": capitalize_first(METRICS[result.metric].label),
        cv_heading: format_estimate(result.score),
        test_heading: test_score,
    }
    if result.corrected_score is not None:
        is_cross_validated = result.score_basis == ScoreBasis.CROSS_VALIDATION
        corrected_heading = "With the issues fixed" if is_cross_validated else "The best built-in model"
        row[corrected_heading] = format_number(result.corrected_score)
    return DisplayTable("The score, with its 95% interval", pd.DataFrame([row]))


def _list_important_features(audit: Audit) -> list[str]:
    """Return the names of the top features whose permutation importance has an interval above zero."""
    result: FeatureImportance = audit.runner.get_result("importance")
    significant = [feature for feature in result.important_features if feature.score_drop.low > 0]
    return list(map(format_important_feature, significant[:_MAX_IMPORTANT_FEATURES]))


def _list_analyst_answers(audit: Audit) -> list[str]:
    """Return a line for each column role that the analyst declared in the settings, such as excluded."""
    settings = audit.settings
    answers = {
        "Known at prediction time": settings.known,
        "Left out of the model": settings.exclude,
        "The model will meet only known values of": settings.same_subjects,
        "Protected": settings.protected,
        "Made on rows that the model had not seen": settings.model_scores if settings.scores_held_out else [],
        "Scored on new values of": [settings.group] if settings.group else [],
    }
    return [f"{label}: {format_short_names(columns, 8)}" for label, columns in answers.items() if columns]
