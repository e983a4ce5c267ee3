import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors

from benchmarks import fault_injection
from diagnostics.checks import duplicate_rows
from tests.checks.helpers import apply_first_remedy, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


def test_duplicates_are_critical_only_under_a_shuffled_split():
    finding, fixed_audit = apply_first_remedy(
        duplicate_rows,
        fault_injection.inject_duplicate_rows(make_signal_frame(), np.random.default_rng(0), 1.0),
        split="random",
    )
    (remaining_finding,) = fixed_audit.context.get_result(duplicate_rows.run_check)
    assert (finding.severity, remaining_finding.severity) == ("critical", "warning")
    assert remaining_finding.cost.with_fault > remaining_finding.cost.without_fault + 0.05


@pytest.mark.parametrize(
    ("duplicate_fraction", "metric", "is_inflated"), [(1.0, "roc_auc", True), (0.08, "log_loss", False)]
)
def test_oob_score_is_mentioned_only_if_duplicates_inflate_it(duplicate_fraction, metric, is_inflated):
    frame = fault_injection.inject_duplicate_rows(make_signal_frame(), np.random.default_rng(0), duplicate_fraction)
    context = make_audit(frame, "y", metric=metric).context
    finding = context.get_result(duplicate_rows.run_check)[0]
    oob_score = context.start_oob().result().scores_by_tree_count[metric][-1]
    assert (context.metric.sign * (oob_score - finding.cost.without_fault) > 0) == is_inflated
    assert ("also fool" in finding.message) == is_inflated


def test_unique_rows_give_no_finding():
    assert run_check_on_frame(duplicate_rows, make_signal_frame()) == []


def test_smote_rows_are_critical_and_remedy_keeps_the_original_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(440, 6))).add_prefix("x").assign(y=(np.arange(440) < 40).astype(int))
    minority_rows = frame[:40].to_numpy()
    start_indices = rng.integers(0, 40, 360)
    neighbor_indices = NearestNeighbors().fit(minority_rows).kneighbors(return_distance=False)
    end_indices = neighbor_indices[start_indices, rng.integers(0, 5, 360)]
    starts, ends = minority_rows[start_indices], minority_rows[end_indices]
    synthetic_rows = pd.DataFrame(starts + rng.random((360, 1)) * (ends - starts), columns=frame.columns)
    finding, fixed_audit = apply_first_remedy(
        duplicate_rows, pd.concat([frame, synthetic_rows], ignore_index=True).round(4)
    )
    assert finding.severity == "critical"
    assert finding.cost.with_fault > 0.85
    assert finding.cost.without_fault < 0.65
    assert fixed_audit.dataset.near_duplicate_count == pytest.approx(360, abs=8)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("changed_value_count", [1, 2])
def test_rows_repeated_with_one_or_two_changed_values_are_critical(is_regression, changed_value_count):
    rng = np.random.default_rng(0)
    frame = (
        make_signal_frame(is_regression=is_regression).assign(e=rng.normal(size=600), f=rng.normal(size=600)).round(3)
    )
    edited = frame.copy()
    for row in range(600):
        edited.loc[row, rng.choice(list("abcdef"), changed_value_count, replace=False)] += 0.01
    finding, fixed_audit = apply_first_remedy(duplicate_rows, pd.concat([frame, edited], ignore_index=True))
    assert (finding.severity, fixed_audit.dataset.near_duplicate_count) == ("critical", pytest.approx(600, abs=5))
