import numpy as np
import pandas as pd

from tests.analyses.helpers import get_headline
from tests.helpers import get_public_data_path, make_audit, make_signal_frame


def test_large_insignificant_gain_from_depth_limit_is_reported_as_possible_overfitting():
    wine = (
        pd.read_csv(get_public_data_path("winequality_white.csv"), sep=";")
        .sample(3000, random_state=0)
        .query("4 <= quality <= 8")
    )
    audit = make_audit(wine[:1500], trees=60, task="classification", metric="log_loss")
    result = audit.depth()
    assert not result.get_choice("forest").is_overfitting
    assert result.advice.is_shallower and result.advice.may_help
    headline = get_headline(audit, "depth")
    assert "may overfit" in headline and "which could be chance" in headline


def test_depth_curve_reaches_full_depth_and_recovers_the_true_depth():
    frame = make_signal_frame(1500)
    frame["y"] = ((frame["a"] > 0) & (frame["b"] > 0)) ^ (np.random.default_rng(1).random(1500) < 0.1)
    result = make_audit(frame, model="tree", max_depth=1, trees=3).depth()
    assert result.get_choice("tree").recommended == 2
    curve = result.curves.query("model == 'tree' and metric == 'roc_auc'")
    assert curve["depth"].max() > 10
    assert curve["train"].iloc[-1] == 1
