"""Check for columns that leak the target."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.checks.finding import (
    Finding,
    ScoreCaveat,
    Severity,
    build_availability_caveat,
    build_exclusion_remedy,
    build_known_columns_remedy,
    compute_exclusion_cost,
    describe_known_columns,
)
from diagnostics.checks.leaks import LeakEvidence, derived_target, exact_separation, strong_predictors
from diagnostics.config.pages import Page
from diagnostics.formatting import format_names, format_short_names

CODE = "target-leak"
TITLE = "A column gives the target away"

# In order of precedence: each pass of the search stops at the first detector that has conclusive evidence.
_LEAK_DETECTORS = (
    derived_target.find_formula_leaks,
    exact_separation.find_perfect_split_leaks,
    exact_separation.find_mode_value_leaks,
    exact_separation.find_mode_indicator_leaks,
    strong_predictors.find_strong_predictor_leaks,
    exact_separation.find_missingness_leaks,
    derived_target.find_class_rule_leaks,
    exact_separation.find_non_mode_value_leaks,
)
_MAX_EVIDENCE_SENTENCE_COUNT = 4  # keeps the message readable


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect target leakage in the columns that the model uses, by running the detectors in `leaks` repeatedly.

    Conclusive evidence is critical and other evidence is a warning. Columns declared known at prediction time get a
    separate, answered finding.
    """
    conclusive_evidence, inconclusive_evidence = _collect_leak_evidence(context)
    findings = []
    for severity, evidence_list in (
        (Severity.CRITICAL, conclusive_evidence),
        (Severity.WARNING, inconclusive_evidence),
    ):
        evidence_by_column = {name: evidence for evidence in evidence_list for name in evidence.columns}
        for is_declared_known in (False, True):
            selected = {
                name: evidence
                for name, evidence in evidence_by_column.items()
                if (name in context.settings.known) == is_declared_known and context.get_model().depends_on_column(name)
            }
            if selected:
                findings.append(_build_leak_finding(context, selected, severity, is_declared_known))
    return findings


def _collect_leak_evidence(context: AnalysisContext) -> tuple[list[LeakEvidence], list[LeakEvidence]]:
    """Return the conclusive evidence of leaks, and the inconclusive evidence that remains without those columns.

    One leak can mask another, so the search restarts without the columns of each conclusive result.
    """
    skipped_columns = (*context.dataset.unusable_columns, context.settings.time)
    columns = [name for name in context.dataset.feature_names if name not in skipped_columns]
    conclusive: list[LeakEvidence] = []
    while True:
        inconclusive: list[LeakEvidence] = []
        for find_leaks in _LEAK_DETECTORS:
            evidence_list = find_leaks(context, columns)
            new_conclusive = [
                evidence
                for evidence in evidence_list
                if evidence.is_conclusive or (conclusive and evidence.is_near_perfect)
            ]
            if new_conclusive:
                break
            inconclusive += evidence_list
        else:
            return conclusive, inconclusive
        conclusive += new_conclusive
        leaking_columns = {name for evidence in new_conclusive for name in evidence.columns}
        columns = [name for name in columns if name not in leaking_columns]


def _build_leak_finding(
    context: AnalysisContext, evidence_by_column: dict[str, LeakEvidence], severity: Severity, is_declared_known: bool
) -> Finding:
    """Build one finding for the leaking columns, with the score of a refit without them.

    It is marked as answered if the analyst has declared the columns known at prediction time.
    """
    columns = list(evidence_by_column)
    pronoun, subject_and_verb = ("it", "It looks") if len(columns) == 1 else ("them", "They look")
    if all(evidence.is_target_derived for evidence in evidence_by_column.values()):
        reason = f"The target looks made from {pronoun}:"
    else:
        reason = f"{subject_and_verb} recorded with the outcome or after it:"
    critical_caveat = ScoreCaveat(f"with {format_short_names(columns)}", "without", reason)
    cost = compute_exclusion_cost(context, columns)
    distinct_messages = dict.fromkeys(evidence.message for evidence in evidence_by_column.values())
    sentences = list(distinct_messages)[:_MAX_EVIDENCE_SENTENCE_COUNT]
    if context.get_model().selects_own_inputs:
        sentences.append(f"Your model uses {pronoun}.")
    sentences.append(cost.format_sentence(f"with {pronoun}", "without"))
    finding = Finding(
        CODE,
        severity,
        tuple(columns),
        " ".join(sentences),
        f"Ask when the values of {format_names(columns)} are known. "
        f"If only with the outcome or after it, leave {pronoun} out.",
        Page.IMPORTANCE,
        cost,
        build_exclusion_remedy(context, columns),
        caveat=critical_caveat if severity == Severity.CRITICAL else build_availability_caveat(columns),
        confirmation=build_known_columns_remedy(context, columns),
    )
    return finding.mark_answered(describe_known_columns(columns)) if is_declared_known else finding
