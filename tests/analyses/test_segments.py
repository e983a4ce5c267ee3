import numpy as np
import pytest

from tests.analyses.helpers import make_rare_event_frame
from tests.helpers import make_audit, make_signal_frame


def test_overall_error_is_counted_at_the_selected_threshold():
    audit = make_audit(make_rare_event_frame(), min_samples_leaf=20)
    point = audit.threshold(min_recall=0.7).cut
    assert audit.weak_segments().overall_error == pytest.approx((point.fp + point.fn) / point.row_count)


@pytest.mark.parametrize("is_regression", [False, True])
def test_simulated_high_error_segment_is_found(is_regression):
    rng = np.random.default_rng(1)
    frame = make_signal_frame(4000).assign(k=rng.choice(list("pqrs"), 4000))
    is_noisy, noise = (frame["k"] == "q") & (frame["c"] > 0), rng.normal(size=4000)
    y = frame["a"] + noise * np.where(is_noisy, 4, 0.2)
    segment = make_audit(frame.assign(y=y if is_regression else y > 0), "y").weak_segments().segments[0]
    is_in_segment = np.all([condition.selects(frame) for condition in segment.conditions], axis=0)
    assert (is_in_segment & is_noisy).sum() / (is_in_segment | is_noisy).sum() > 0.75


@pytest.mark.parametrize("seed", range(6))
def test_no_segment_is_found_for_a_random_target(seed):
    noise = np.random.default_rng([seed, 9]).normal(size=1200)
    audit = make_audit(make_signal_frame(1200, seed).assign(y=noise if seed % 2 else noise > 0), trees=10)
    assert audit.weak_segments().segments == ()
