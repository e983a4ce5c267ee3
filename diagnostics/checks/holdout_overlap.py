"""Check for rows or subjects that are both in a user-supplied test set and in the training rows."""

from diagnostics.analyses.context import AnalysisContext
from diagnostics.analyses.splits.gaps import find_subject_grouping
from diagnostics.analyses.splits.groupings import is_subject_column_name
from diagnostics.checks.finding import (
    CheckNotApplicableError,
    Finding,
    FindingSubject,
    Severity,
    build_same_subjects_remedy,
)
from diagnostics.config.pages import Page
from diagnostics.config.settings import Remedy
from diagnostics.data.column_roles import ExclusionReason
from diagnostics.data.overlap import is_shared_identifier
from diagnostics.data.splits import extract_label_stems
from diagnostics.formatting import format_count, format_percent, quote_name

CODE = "test-overlap"
TITLE = "The test set overlaps the training rows"
# A column that is named like a subject needs this many distinct values. A judgement.
_MIN_SUBJECT_COUNT = 12
# An overlap of this fraction of the test rows is a warning. A judgement.
_MIN_OVERLAP_FRACTION = 0.01


def run_check(context: AnalysisContext) -> list[Finding]:
    """Detect test rows that duplicate a training row, or that share a group or subject with one.

    It compares values and computes no test score, so it can run before the test set is opened.
    """
    dataset = context.dataset
    if not (dataset.test_file_digest or context.settings.test_column):
        raise CheckNotApplicableError("The test set is drawn here, with duplicates and groups on one side.")
    are_duplicates_dropped = context.settings.split != "random"
    dropped_duplicate_count = dataset.overlap_row_count if are_duplicates_dropped else 0
    supplied_row_count = len(dataset.test) + dataset.group_overlap_row_count + dropped_duplicate_count
    if context.settings.group:
        subject_findings = _check_group_overlap(context, supplied_row_count)
    else:
        subject_findings = _check_subject_overlap(context)
    return _check_row_overlap(context, supplied_row_count, are_duplicates_dropped) + subject_findings


def _check_row_overlap(
    context: AnalysisContext, supplied_row_count: int, are_duplicates_dropped: bool
) -> list[Finding]:
    """Return a finding if any of the `supplied_row_count` test rows duplicates a training row."""
    if not (overlap_count := context.dataset.overlap_row_count):
        return []
    message = (
        f"{format_count(overlap_count, 'test row')} ({format_percent(overlap_count / supplied_row_count)}) "
        f"{'is' if overlap_count == 1 else 'are'} among the training rows too. "
    )
    if are_duplicates_dropped:
        message += "They are left out of the test set here; a score on all of it is inflated."
        remedy = None
    else:
        message += "They inflate the test score."
        remedy = Remedy("Leave them out of the test set", {"split": "auto"})
    next_step = "Find out how they came to be in both, and do not quote a test score that includes them."
    severity = Severity.WARNING if overlap_count >= _MIN_OVERLAP_FRACTION * supplied_row_count else Severity.NOTE
    subject = FindingSubject.OVERLAPPING_ROWS
    return [Finding(CODE, severity, (), message, next_step, Page.DATA, remedy=remedy, subject=subject)]


def _check_group_overlap(context: AnalysisContext, supplied_row_count: int) -> list[Finding]:
    """Return a finding if any of the `supplied_row_count` test rows was dropped because its group has training rows."""
    if not (overlap_count := context.dataset.group_overlap_row_count):
        return []
    group_column = str(context.settings.group)
    message = (
        f"{format_count(overlap_count, 'test row')} ({format_percent(overlap_count / supplied_row_count)}) "
        f"{'belongs' if overlap_count == 1 else 'belong'} to {quote_name(group_column)} groups that have "
        "training rows too. They are left out of the test set here, so that it tests new groups only."
    )
    next_step = "Do not quote a score on the whole test set as one on new groups."
    severity = Severity.WARNING if overlap_count >= _MIN_OVERLAP_FRACTION * supplied_row_count else Severity.NOTE
    return [Finding(CODE, severity, (group_column,), message, next_step, Page.DATA)]


def _check_subject_overlap(context: AnalysisContext) -> list[Finding]:
    """Return a finding for the first subject column whose test values also occur in the training rows."""
    for name, suffix_part_count in _list_subject_columns(context):
        train_labels = extract_label_stems(context.dataset.train[name], suffix_part_count)
        test_labels = extract_label_stems(context.dataset.test[name], suffix_part_count)
        is_in_train = test_labels.isin(train_labels.dropna())
        if not is_in_train.any() or is_in_train.mean() < _MIN_OVERLAP_FRACTION:
            continue
        rows_text = f"{format_count(int(is_in_train.sum()), 'test row')} ({format_percent(is_in_train.mean())})"
        verb = "shares its" if is_in_train.sum() == 1 else "share their"
        finding = Finding(
            CODE,
            Severity.WARNING,
            (name,),
            f"{rows_text} {verb} {quote_name(name)} with a training row, "
            "so the test score is partly one on subjects that the model has met.",
            "Will the model meet new subjects, or only these? If new ones, leave those rows out of the test set.",
            Page.DATA,
            remedy=Remedy("New ones: split by them", {"group": name, "group_stem": suffix_part_count, "split": "auto"}),
            confirmation=build_same_subjects_remedy(context, name, "Only those that it has seen"),
        )
        if name in context.settings.same_subjects:
            return [finding.mark_answered(f"the model will meet only known values of {quote_name(name)}")]
        return [finding]
    return []


def _list_subject_columns(context: AnalysisContext) -> list[tuple[str, int | None]]:
    """Return (column name, suffix_part_count) for each column that may identify subjects, a detected grouping first."""
    dataset = context.dataset
    subject_columns: list[tuple[str, int | None]] = []
    for column in dataset.table.columns:
        if dataset.unusable_columns.get(column.name) == ExclusionReason.IDENTIFIER:
            is_subject_column = is_shared_identifier(dataset.train, dataset.test, column.name, dataset.feature_names)
        else:
            is_subject_column = is_subject_column_name(column.name) and column.distinct >= _MIN_SUBJECT_COUNT
        if is_subject_column and column.name != context.settings.target:
            subject_columns.append((column.name, None))
    can_detect_grouping = dataset.features and not context.settings.time
    if can_detect_grouping and (subject := find_subject_grouping(context)):
        subject_columns.insert(0, (subject[0].column_name, subject[0].suffix_part_count))
    return subject_columns
