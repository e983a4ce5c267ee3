import numpy as np
import pytest
from sklearn.metrics import recall_score

from tests.helpers import get_findings_by_code, make_audit, make_signal_frame


def make_protected_group_frame(seed, noise_std, is_regression=False):
    """Return a frame in which group "south" has `noise_std` added to its informative features, and "c" as a proxy."""
    frame, rng = make_signal_frame(2500, seed, is_regression), np.random.default_rng([seed, 1])
    group = rng.choice(["north", "south", "west"], len(frame))
    is_south = group == "south"
    frame[["a", "b"]] += rng.normal(size=(len(frame), 2)) * (noise_std * is_south)[:, None]
    return frame.assign(c=frame["c"] + 2 * is_south, origin=group)


@pytest.mark.parametrize("is_regression", [False, True])
def test_group_with_more_errors_is_reported_with_its_proxy_features(is_regression):
    audit = make_audit(make_protected_group_frame(0, 4, is_regression), "y", protected="origin", keep="origin")
    finding = get_findings_by_code(audit)["unequal-errors"]
    assert (finding.severity, finding.columns) == ("warning", ("origin",))
    (report,) = audit.protected().columns
    assert all("south" in (gap.lower_level, gap.higher_level) for gap in report.error_gaps)
    assert next(iter(report.stand_ins)) == "c"
    assert "“south”" in finding.message
    assert "stand in for it: “c”" in finding.message
    assert "origin" not in audit.dataset.feature_names


def test_group_rates_match_scikit_learn_at_the_selected_threshold():
    audit = make_audit(frame := make_protected_group_frame(0, 4), "y", protected="origin")
    audit.threshold(max_fpr=0.1)
    rows = audit.predictions()
    south = rows[frame["origin"].to_numpy()[rows["row"] - 1] == "south"]
    table = audit.protected().columns[0].table.set_index(["level", "rate"])["mean"]
    assert table["south", "recall"] == pytest.approx(recall_score(south["y"], south["flag"]))
    assert table["south", "overstated"] == pytest.approx((south["probability"] - south["y"]).mean())


def test_groups_with_equal_error_rates_have_no_gaps():
    audits = [
        make_audit(make_protected_group_frame(seed, 0), "y", protected="origin", exclude="c") for seed in range(8)
    ]
    assert not any(audit.protected().columns[0].gaps for audit in audits)
