"""Check for serial correlation: adjacent rows so similar that shuffled folds inflate the score."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.gaps import measure_block_gap
from diagnostics.analyses.splits.neighbors import MIN_NEIGHBOR_SIMILARITY, compute_neighbor_similarity
from diagnostics.checks import repeated_subjects, time_order
from diagnostics.checks.execution import execute_check
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    SPLIT_ADVICE,
    CheckNotApplicableError,
    Finding,
    ScoreCaveat,
    Severity,
    compute_split_cost,
)
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.data.splits import DEPENDENT_SPLITS
from diagnostics.formatting import format_percent

CODE = "row-order"
TITLE = "Neighbouring rows are alike"
# Many files are sorted harmlessly, by location or batch, so the finding is critical only if blocks lose this much skill
# and this fraction of the skill. Judgements.
_MIN_CRITICAL_SKILL_LOSS = 6 * MATERIAL_SKILL_DELTA
_MIN_CRITICAL_LOSS_FRACTION = 0.7


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect adjacent rows that are unusually similar, where contiguous folds score worse than shuffled folds."""
    if context.dataset.split in DEPENDENT_SPLITS:
        raise CheckNotApplicableError("The splits already keep related rows together.")
    similarity = context.get_result(compute_neighbor_similarity)
    if similarity < MIN_NEIGHBOR_SIMILARITY or not (gap := measure_block_gap(context)).is_material:
        return []
    remedy = Remedy("Split into blocks of rows", {"split": "blocks"})
    cost, score_labels = compute_split_cost(context, remedy), ("on shuffled rows", "on blocks of neighbouring rows")
    is_critical = gap.skill_loss >= max(_MIN_CRITICAL_SKILL_LOSS, _MIN_CRITICAL_LOSS_FRACTION * gap.control_skill)
    finding = Finding(
        CODE,
        Severity.CRITICAL if is_critical else Severity.WARNING,
        (),
        f"Rows that follow each other in the file are {format_percent(round(similarity, 2))} closer than chance, "
        f"as when a file runs in order of time, place or subject. {cost.format_sentence(*score_labels)}",
        "If the model will meet new periods, places or subjects, split into blocks, or by a column that names them.",
        Page.OOB_VS_CV,
        cost,
        remedy,
        caveat=ScoreCaveat(*score_labels, SPLIT_ADVICE, is_conditional=True),
    )
    results = (context.get_result(execute_check, check) for check in (repeated_subjects, time_order))
    causes = [cause for result in results for cause in result.findings]
    return [finding.mark_caused_by(causes[0]) if causes else finding]
