"""Check for groups of rows, such as one patient's visits, where the score drops on unseen groups."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.gaps import find_subject_grouping
from diagnostics.analyses.splits.groupings import MIN_SUBJECT_COUNT
from diagnostics.analyses.splits.scores import SplitChoice, SplitScheme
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

CODE = "repeated-subjects"
TITLE = "Rows come in groups"
_MIN_CRITICAL_SKILL_LOSS = 2 * MATERIAL_SKILL_DELTA  # a judgement


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect groups whose rows are alike. That is critical for individuals, whom a model seldom meets again."""
    if context.settings.time:
        raise CheckNotApplicableError(
            "Under a forward split, meeting known subjects again later is what the score measures."
        )
    if not (subject := find_subject_grouping(context)):
        return []
    grouping, gap = subject
    name = grouping.column_name
    choice = SplitChoice(SplitScheme.GROUP, name, grouping.suffix_part_count)
    remedy = Remedy("New ones: split by them", choice.setting_changes)
    cost = compute_split_cost(context, remedy)
    are_individuals = grouping.is_subject_identifier or grouping.group_count >= MIN_SUBJECT_COUNT
    is_critical = gap.skill_loss >= _MIN_CRITICAL_SKILL_LOSS and are_individuals and not grouping.is_location
    stem_text = ", without the end of each label (as S01_3 is S01)," if grouping.suffix_part_count else ""
    groups_text = f"{quote_name(name)} groups"
    finding = Finding(
        CODE,
        Severity.CRITICAL if is_critical else Severity.WARNING,
        (name,),
        f"{quote_name(name)}{stem_text} puts the training rows in {grouping.group_count:,} groups, and the model "
        f"recognises the groups that it has seen. {cost.format_sentence('in those', 'in new ones')}",
        "Will the model meet new groups, or only these? If new ones, split by them.",
        Page.OOB_VS_CV,
        cost,
        remedy,
        caveat=ScoreCaveat(f"in {groups_text} that it has seen", "in new ones", SPLIT_ADVICE, is_conditional=True),
        confirmation=build_same_subjects_remedy(context, name, "Only those that it has seen"),
    )
    if name in context.settings.same_subjects:
        return [finding.mark_answered(f"the model will meet only {groups_text} that it has seen")]
    return [finding]
