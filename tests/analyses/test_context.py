import numpy as np
import pytest

import diagnostics
from tests.helpers import make_audit, make_signal_frame

ANALYSIS_NAMES = ("models", "depth", "oob", "importance")


@pytest.mark.parametrize("labels", [(2, 4), ("good", "bad"), ("no", " YES")])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_class_label_names_do_not_affect_scores(labels, is_balanced):
    frame = make_signal_frame(200).assign(**({"y": np.arange(200) % 2} if is_balanced else {}))
    expected_scores, relabeled_scores = (
        make_audit(table, trees=5).context.start_cv().result().scores
        for table in (frame, frame.assign(y=np.array(labels)[frame["y"]]))
    )
    np.testing.assert_equal(relabeled_scores, expected_scores)


def test_test_set_values_do_not_affect_results():
    frame = make_signal_frame(300).assign(k=list("pqr") * 100, same=0.0)
    audit = make_audit(frame, "y", split="random", trees=8)
    modified, test_index = frame.copy(), audit.dataset.test.index
    modified.loc[test_index, ["a", "b", "same"]] = np.random.default_rng(0).normal(size=(60, 3)) * 1e39
    modified.loc[test_index, "k"] = "a new level"
    original_json, modified_json = (
        diagnostics.to_json(compared_audit, ANALYSIS_NAMES)
        for compared_audit in (audit, make_audit(modified, "y", split="random", trees=8))
    )
    assert [original_json[key] for key in ANALYSIS_NAMES] == [modified_json[key] for key in ANALYSIS_NAMES]
