import numpy as np

from diagnostics.analyses.uncertainty import ComparisonOutcome, compare_paired_scores
from diagnostics.checks import better_model, simpler_model
from diagnostics.checks.finding import FindingSubject
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


def test_shallow_tree_is_reported_on_a_threshold_rule():
    frame = make_signal_frame(2000)
    finding, fixed_audit = apply_first_remedy(simpler_model, frame.assign(y=(frame["a"].abs() > 1) * 1))
    assert finding.subject == FindingSubject.SHALLOW_TREE
    assert "depth 2" in finding.message
    assert (fixed_audit.settings.model, fixed_audit.settings.max_depth) == ("tree", 2)


def test_nonlinear_target_gives_no_finding():
    frame = make_signal_frame(1500)
    assert run_check_on_frame(simpler_model, frame.assign(y=np.sin(3 * frame["a"]) + frame["b"] * frame["c"])) == []


def test_linear_advantage_that_repeated_cv_does_not_confirm_is_not_reported():
    audit = make_audit(make_signal_frame(60, 1, is_regression=True))
    context = audit.context
    single_cv_difference = compare_paired_scores(
        context.get_fold_scores("linear")["r2"],
        context.get_fold_scores()["r2"],
        context.metric,
        context.matrix.validation_train_ratio,
    )
    assert single_cv_difference.outcome == ComparisonOutcome.BETTER
    assert audit.models().get_difference("linear").outcome == ComparisonOutcome.UNDECIDED
    assert FindingSubject.LINEAR_MODEL not in [finding.subject for finding in simpler_model.run_check(context)]
    assert better_model.run_check(context) == []
