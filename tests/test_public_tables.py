"""Audits of public tables, compared with their published results."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import diagnostics
from benchmarks import traps
from diagnostics.checks.verdict import CheckStatus
from diagnostics.core.catalogue import CORE_STEPS
from diagnostics.trees.importance import append_probes
from tests.helpers import get_model_score, get_public_data_path, make_audit

# File name: (row count, column count, target column).
TABLES = {
    "spambase.csv": (4601, 58, "spam"),
    "german_credit.csv": (1000, 21, "class"),
    "titanic.csv": (891, 12, "Survived"),
    "titanic3.csv": (1309, 14, "survived"),
    "breast_cancer_kaggle.csv": (569, 32, "diagnosis"),
    "mushrooms.csv": (8124, 23, "class"),
    "parkinsons_updrs.csv": (5875, 22, "total_UPDRS"),
    "winequality_white.csv": (4898, 12, "quality"),
    "bike_day.csv": (731, 16, "cnt"),
    "telco_churn.csv": (7043, 21, "Churn"),
    "bank_additional.csv": (4119, 21, "y"),
    "adult.csv": (32561, 15, "target"),
    "house_prices.csv": (1460, 81, "SalePrice"),
    "penguins.csv": (344, 8, "species"),
    "lending_club_2500.csv": (2500, 15, "Interest.Rate"),
    "seoul_bike.csv": (8760, 14, "Rented Bike Count"),
    "air_quality.csv": (9357, 15, "C6H6(GT)"),
    "air_quality.xlsx": (9357, 15, "C6H6(GT)"),
    "worldbank_gdp_title_rows.csv": (248, 60, "2014"),
    "acute_inflammations_utf16.data": (120, 8, "column 8"),
}


def make_public_audit(name, **settings):
    return make_audit(get_public_data_path(name), TABLES[name][2], **settings)


@cache
def get_small_audit(name):
    """Return an audit with few trees, folds and rows, shared by the tests that do not depend on its scores."""
    return make_public_audit(name, trees=4, folds=2, sample_rows=2000)


def list_findings_with_code(audit, code):
    return [finding for finding in audit.findings().findings if finding.code == code]


@pytest.mark.parametrize("name", TABLES)
def test_table_has_expected_shape_and_audits_without_errors(name):
    audit = get_small_audit(name)
    assert audit.table.frame.shape == TABLES[name][:2]
    assert all(audit.runner.build_view(request).headline for request in audit.runner.build_primary_requests(CORE_STEPS))
    assert [check for check in audit.findings().checks if check.status == CheckStatus.ERROR] == []


@pytest.mark.parametrize(
    ("name", "column", "expected_profile"),
    [
        ("titanic.csv", "Age", {"missing": 177}),
        ("telco_churn.csv", "TotalCharges", {"kind": "number", "missing": 11}),
        ("house_prices.csv", "Alley", {"kind": "category", "missing": 0}),
        ("house_prices.csv", "LotFrontage", {"kind": "number", "missing": 259}),
        ("lending_club_2500.csv", "Interest.Rate", {"kind": "number", "min": 5.42}),
        ("seoul_bike.csv", "Date", {"min": "2017-12-01", "max": "2018-11-30"}),
        ("seoul_bike.csv", "Temperature(°C)", {"kind": "number"}),
        ("air_quality.csv", "C6H6(GT)", {"min": -200, "max": 63.7}),
        ("acute_inflammations_utf16.data", "column 1", {"min": 35.5}),
    ],
)
def test_column_profile_matches_expected_values(name, column, expected_profile):
    profile = diagnostics.read(get_public_data_path(name)).get_column(column)
    assert {field: getattr(profile, field) for field in expected_profile} == expected_profile


def test_adult_question_marks_are_read_as_missing():
    assert sum(column.missing for column in diagnostics.read(get_public_data_path("adult.csv")).columns) == 4262


def test_ragged_file_is_rejected_with_line_numbers():
    with pytest.raises(diagnostics.InputError, match="lines 15, 39, 101"):
        diagnostics.read(get_public_data_path("titanic3_ragged.csv"))


@pytest.fixture(scope="module")
def spambase():
    return make_public_audit("spambase.csv", split="random", trees=200)


def test_spambase_model_scores_match_published_values(spambase):
    published = {
        "constant": (0.606, 0.5),
        "tree": (0.916, 0.913),
        "bagging": (0.940, 0.978),
        "forest": (0.953, 0.986),
        "extra-trees": (0.957, 0.987),
    }
    result = spambase.models()
    for model, scores in published.items():
        assert [get_model_score(result.scores, model, metric) for metric in ("accuracy", "roc_auc")] == pytest.approx(
            scores, abs=0.001
        )
    oob = spambase.context.start_oob().result().scores_by_tree_count
    assert (oob["accuracy"][-1], oob["roc_auc"][-1]) == pytest.approx((0.953, 0.986), abs=0.001)
    folds = result.folds.query("metric == 'roc_auc'").pivot_table("score", "fold", "model")
    assert (folds["forest"] > folds[["tree", "bagging"]].max(axis=1)).all()
    assert get_model_score(result.differences, "extra-trees", "roc_auc", "outcome") == "equivalent"


def test_spambase_scores_by_max_features_match_published_values(spambase):
    candidates = spambase.tuning().cells.query("min_samples_leaf == 1").set_index("max_features")
    assert list(candidates["score"][[1, 2, 4, 7, 15]]) == pytest.approx(
        [0.9881, 0.9886, 0.9873, 0.9855, 0.9842], abs=0.0005
    )


def test_spambase_threshold_rates_match_published_values(spambase):
    audit = spambase.with_settings(max_features=1, trees=500)
    for threshold, false_positive_count, recall in ((0.5, 52, 0.932), (0.6, 31, 0.888), (0.7, 19, 0.828)):
        operating_point = audit.threshold(manual=threshold).cut
        assert operating_point.fp + operating_point.tn == 2230
        assert operating_point.fp == pytest.approx(false_positive_count, abs=2)
        assert operating_point.recall.mean == pytest.approx(recall, abs=0.003)


def test_spambase_correlated_features_form_one_cluster(spambase):
    (correlated,) = [cluster for cluster in spambase.importance().clusters if "word_freq_857" in cluster.columns]
    assert set(correlated.columns) == {"word_freq_857", "word_freq_415"}
    assert correlated.together > correlated.apart


def test_german_credit_probe_ranks_high_by_mdi_and_low_by_permutation():
    audit = make_public_audit("german_credit.csv", trees=200)
    result = audit.importance()
    probe, top_feature = result.get_feature_row("random_id"), result.get_feature_row("checking_status")
    assert probe["mdi_rank"] in (2, 3)
    assert probe["permutation_rank"] >= 9
    assert top_feature["permutation_rank"] == 1
    assert audit.findings().critical_findings == []


@pytest.mark.parametrize(
    "name", ["titanic.csv", "breast_cancer_kaggle.csv", "mushrooms.csv", "telco_churn.csv", "penguins.csv"]
)
def test_clean_table_has_no_critical_finding_or_leak(name):
    audit = make_public_audit(name, trees=30)
    assert (audit.findings().critical_findings, list_findings_with_code(audit, "target-leak")) == ([], [])


def test_duplicated_feature_loses_permutation_importance_as_in_scikit_learn():
    frame = pd.read_csv(get_public_data_path("german_credit.csv"))
    original_audit = make_audit(frame, "class", trees=100)
    duplicated_audit = make_audit(frame.assign(copy=frame["checking_status"]), "class", trees=100)
    importance = duplicated_audit.importance().get_feature_row("checking_status")
    assert importance["permutation"] < original_audit.importance().get_feature_row("checking_status")["permutation"] / 3
    assert importance["beats_noise"]
    matrix = append_probes(duplicated_audit.dataset.matrix, 42)
    rng = np.random.default_rng(0)
    score_drops = []
    for train, validation in matrix.folds:
        forest = RandomForestClassifier(100, random_state=0).fit(matrix.x[train], matrix.y[train])
        x = matrix.x[validation]
        tables = [x, *(np.column_stack([rng.permutation(x[:, 0]), x[:, 1:]]) for _ in range(20))]
        baseline_score, *permuted_scores = (
            roc_auc_score(matrix.y[validation], forest.predict_proba(table)[:, 1]) for table in tables
        )
        score_drops.append(baseline_score - np.mean(permuted_scores))
    assert importance["permutation"] == pytest.approx(np.mean(score_drops), abs=0.005)


def test_titanic_identifier_columns_are_detected():
    assert {("PassengerId",), ("Name",)} <= {
        finding.columns for finding in list_findings_with_code(get_small_audit("titanic.csv"), "identifier")
    }


def test_titanic_boat_column_is_a_leak():
    (leak,) = make_public_audit("titanic3.csv", trees=50).findings().critical_findings
    assert (leak.code, leak.columns) == ("target-leak", ("boat",))
    as_published = make_public_audit("titanic3.csv", trees=50, split="random", test_size=0, keep=["name", "ticket"])
    leak = list_findings_with_code(as_published, "target-leak")[0]
    np.testing.assert_allclose([leak.cost.with_fault, leak.cost.without_fault], [0.99, 0.87], atol=0.02)


def test_parkinsons_patients_are_repeated_subjects():
    (subjects,) = (
        make_public_audit("parkinsons_updrs.csv", exclude=["motor_UPDRS"], trees=10).findings().critical_findings
    )
    assert (subjects.code, subjects.columns) == ("repeated-subjects", ("subject#",))
    assert subjects.cost.without_fault < 0 < 0.8 < subjects.cost.with_fault


def test_wine_duplicates_inflate_the_shuffled_score():
    audit = make_public_audit("winequality_white.csv", trees=60)
    (duplicates,) = list_findings_with_code(audit, "duplicate-rows")
    assert duplicates.severity == "warning"
    np.testing.assert_allclose([duplicates.cost.with_fault, duplicates.cost.without_fault], [0.53, 0.39], atol=0.03)
    with pytest.raises(diagnostics.InputError, match="“9” has"):
        audit.with_settings(task="classification")


def test_bike_table_has_a_sum_leak_and_drift():
    audit = make_public_audit("bike_day.csv", trees=50)
    (leak,) = list_findings_with_code(audit, "target-leak")
    assert (leak.severity, leak.columns) == ("critical", ("casual", "registered"))
    (drift,) = audit.with_settings(**leak.remedy.changes).findings().critical_findings
    assert (drift.code, drift.columns, drift.cost.with_fault) == (
        "time-order",
        ("dteday",),
        pytest.approx(0.88, abs=0.02),
    )
    assert drift.cost.without_fault < 0
    forward = audit.with_settings(**leak.remedy.changes).with_settings(**drift.remedy.changes)
    assert list_findings_with_code(forward, "oob-disagrees")
    assert forward.findings().score.mean < 0


@pytest.mark.parametrize(("name", "column"), [("bank_additional.csv", "pdays"), ("air_quality.csv", "C6H6(GT)")])
def test_sentinel_values_are_detected(name, column):
    assert column in list_findings_with_code(get_small_audit(name), "sentinel-values")[0].columns


def test_heavy_tailed_target_gives_no_oob_disagreement():
    assert list_findings_with_code(make_public_audit("worldbank_gdp_title_rows.csv", trees=30), "oob-disagrees") == []


def test_duplicate_check_suggests_no_remedy_under_the_auto_split():
    assert not [
        finding
        for finding in list_findings_with_code(get_small_audit("acute_inflammations_utf16.data"), "duplicate-rows")
        if finding.remedy
    ]


@pytest.mark.parametrize("name", ["heart_failure", "aer_creditcard", "parkinsons_voice", "eeg_eye", "iris", "glass"])
def test_benchmark_case_is_detected_or_gives_no_false_positive(name):
    cases = pd.read_csv(get_public_data_path("traps/answers.tsv"), sep="\t", keep_default_na=False)
    (case,) = cases[cases["name"] == name].itertuples()
    assert traps.evaluate_case(get_public_data_path("traps"), case, trees=30)["outcome"] in (
        "found",
        "asked",
        "named",
        "quiet",
    )
