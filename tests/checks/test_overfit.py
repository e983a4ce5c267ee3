from benchmarks import fault_injection
from diagnostics.checks import overfit
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_signal_frame


def test_unpruned_tree_on_noisy_labels_overfits_and_remedy_improves_the_score():
    finding, fixed_audit = apply_first_remedy(overfit, make_signal_frame(1500), model="tree")
    assert fixed_audit.context.start_cv().result().scores["roc_auc"].mean() > finding.cost.with_fault + 0.05
    assert fixed_audit.context.get_result(overfit.run_check) == []


def test_perfect_training_score_alone_gives_no_finding():
    assert run_check_on_frame(overfit, fault_injection.make_clean_table("breast cancer", 0), trees=50) == []
