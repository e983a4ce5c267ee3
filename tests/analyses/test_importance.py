import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

from benchmarks.guarantees import measure_noise_floor_pass_rates
from tests.analyses.helpers import get_headline, make_random_label_frame
from tests.helpers import get_public_data_path, make_audit, make_signal_frame


def test_headline_groups_correlated_features_and_reports_ties():
    frame = make_signal_frame(1500).assign(
        c=lambda frame: frame["a"] + frame["c"] / 9, d=lambda frame: frame["a"] + frame["d"] / 9
    )
    audit = make_audit(frame, trees=40)
    assert set(audit.importance().important_features[0].columns) == set("acd")
    assert re.search(r"relies most on “[acd]” \(with 2 correlated columns", get_headline(audit, "importance"))
    equal_effects = make_signal_frame(1500, is_regression=True).assign(
        y=lambda frame: frame["a"] + frame["b"] + frame["c"]
    )
    equal_audit = make_audit(equal_effects)
    first, second, *_ = equal_audit.importance().important_features
    assert not first.is_more_important_than(second)
    assert "no clear leader" in get_headline(equal_audit, "importance")


def test_headline_omits_a_significantly_less_important_feature():
    frame = make_signal_frame(1500, is_regression=True).assign(y=lambda frame: frame["a"] + frame["b"] + frame["c"] / 2)
    audit = make_audit(frame)
    first, _, third, *_ = audit.importance().important_features
    assert third.columns == ("c",) and first.is_more_important_than(third)
    assert re.search(r"most on “[ab]” and “[ab]”, with no clear leader", get_headline(audit, "importance"))


def test_headline_omits_mdi_bias_when_mdi_ranks_the_probe_low():
    audit = make_audit(get_public_data_path("mushrooms.csv"), "class", sample_rows=3000)
    probe = audit.importance().get_feature_row("random_id")
    assert probe["mdi_rank"] >= probe["permutation_rank"]
    assert "MDI" not in get_headline(audit, "importance")


def test_probe_outranks_a_binary_feature_by_mdi_but_not_by_permutation():
    rng = np.random.default_rng(3)
    frame = make_signal_frame(1500).assign(flag=rng.integers(0, 2, 1500))
    frame["y"] = (rng.random(1500) < 0.3 + 0.3 * frame["flag"]).astype(int)
    result = make_audit(frame, "y", trees=40).importance()
    flag, probe = result.get_feature_row("flag"), result.get_feature_row("random_id")
    assert probe["mdi"] > flag["mdi"]
    assert (flag["permutation_rank"], flag["beats_noise"], probe["beats_noise"]) == (1, True, False)


def test_probe_is_renamed_when_a_column_has_its_name():
    table = make_audit(make_signal_frame().rename(columns={"a": "random_id"})).importance().table.set_index("feature")
    assert table.loc["random_id", ["probe", "beats_noise"]].tolist() == [False, True]
    assert table.loc["random_id (probe)", "probe"]


@pytest.mark.parametrize("is_regression", [False, True])
def test_noise_test_rejects_noise_and_accepts_signal(is_regression):
    noise_pass_rate, signal_pass_rate = measure_noise_floor_pass_rates(range(5), is_regression)
    assert noise_pass_rate <= 0.05
    assert signal_pass_rate >= 0.9


def test_duplicate_rows_count_as_one_observation():
    columns = make_audit(pd.concat([make_random_label_frame(150)] * 8), split="auto").importance().table_without_probes
    assert not columns["beats_noise"].any()


def test_correlated_features_are_permuted_jointly_and_trimming_matches_a_refit():
    frame = make_signal_frame(2500)
    audit = make_audit(frame.assign(twin=frame["a"] * 2), "y", trees=40, min_samples_leaf=20)
    (cluster,) = audit.importance().clusters
    assert cluster.columns == ("a", "twin")
    assert cluster.together > 1.2 * cluster.apart
    assert audit.trimming().dropped_columns in (("c", "d"), ("d", "c"))
    matrix = audit.dataset.build_matrix_without(["c", "d"])
    forest = RandomForestClassifier(40, min_samples_leaf=20, random_state=0)
    refitted = cross_val_score(forest, matrix.x, matrix.y, cv=matrix.folds, scoring="roc_auc")
    assert audit.trimming().score_after == pytest.approx(refitted.mean())
