"""Check for drift: a time column along which forward splits score much worse than shuffled splits."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.gaps import measure_time_gap
from diagnostics.analyses.splits.scores import SplitChoice, SplitScheme
from diagnostics.analyses.splits.time_columns import list_likely_time_columns
from diagnostics.checks.finding import (
    MATERIAL_SKILL_DELTA,
    SPLIT_ADVICE,
    CheckNotApplicableError,
    Finding,
    ScoreCaveat,
    Severity,
    build_same_subjects_remedy,
    compute_split_cost,
)
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.formatting import quote_name

CODE = "time-order"
TITLE = "The data drifts over time"
_MIN_CRITICAL_SKILL_LOSS = 3 * MATERIAL_SKILL_DELTA  # a judgement


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect the time column along which forward folds lose the most skill, if that loss is material."""
    if context.settings.time:
        raise CheckNotApplicableError(f"Splits already run forward along {quote_name(context.settings.time)}.")
    if not (gaps := {name: measure_time_gap(context, name) for name in list_likely_time_columns(context)}):
        raise CheckNotApplicableError("The table has no date column that could order its rows.")
    if not (losses := {name: gap.skill_loss for name, gap in gaps.items() if gap.is_material}):
        return []
    name = max(losses, key=losses.__getitem__)
    remedy = Remedy("Later rows: split forward in time", SplitChoice(SplitScheme.TIME, name).setting_changes)
    cost, quoted_name = compute_split_cost(context, remedy), quote_name(name)
    cost_text = cost.format_sentence("on shuffled rows", "when it trains on earlier rows and is scored on later ones")
    finding = Finding(
        CODE,
        Severity.CRITICAL if losses[name] >= _MIN_CRITICAL_SKILL_LOSS else Severity.WARNING,
        (name,),
        f"The past predicts the future poorly along {quoted_name}. {cost_text}",
        f"If the model will predict later rows, make {quoted_name} the time column.",
        Page.OOB_VS_CV,
        cost,
        remedy,
        caveat=ScoreCaveat("on shuffled rows", f"going forward along {quoted_name}", SPLIT_ADVICE, is_conditional=True),
        confirmation=build_same_subjects_remedy(context, name, "Only rows of this period"),
    )
    if name in context.settings.same_subjects:
        return [finding.mark_answered(f"the model will meet only the period of {quoted_name} that it has seen")]
    return [finding]
