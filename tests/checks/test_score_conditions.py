"""The two tables behind the verdict: which columns carry the score, and the score under each split."""

import math

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics.analyses import feature_ablation
from diagnostics.analyses.splits.scores import SplitScheme
from diagnostics.views.verdict import format_verdict
from tests.helpers import get_findings_by_code, get_public_data_path, make_audit, make_signal_frame


def audit_public_table(name, target, **settings):
    return make_audit(get_public_data_path(name), target, **settings)


def list_critical_codes(audit):
    return [finding.code for finding in audit.findings().critical_findings]


def test_leaks_that_cover_for_each_other_show_as_a_cliff():
    frame, rng = make_signal_frame(800), np.random.default_rng(1)
    audit = make_audit(frame.assign(**{name: frame["y"] + rng.normal(0, 0.25, 800) for name in ("p", "q")}), "y")
    steps = audit.feature_ablation().steps
    assert set(steps[2].removed) == {"p", "q"}
    assert steps[0].score.mean - steps[1].score.mean < 0.02 < 0.08 < steps[1].score.mean - steps[2].score.mean
    assert steps[2].score.mean == pytest.approx(audit.with_settings(exclude=["p", "q"]).findings().score.mean)


@pytest.mark.parametrize("do_folds_agree", [True, False])
def test_removals_use_one_fold_only_if_large_folds_agree(do_folds_agree, monkeypatch):
    monkeypatch.setattr(feature_ablation, "_MIN_SINGLE_FOLD_ROW_COUNT", 100)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 4)), columns=list("abcd"))
    noise = 0 if do_folds_agree else np.random.default_rng(1).normal(0, 3, 2000)
    audit = make_audit(frame.assign(y=frame @ [1, 0.8, 0.6, 0.5] + noise > 0), "y", model="linear")
    first, step, *_ = audit.feature_ablation().steps
    assert (first.score.mean, first.single_fold_row_count) == (audit.findings().score.mean, None)
    assert step.single_fold_row_count == (len(audit.dataset.folds[0].validation) if do_folds_agree else None)
    assert step.score.low < audit.with_settings(exclude=list(step.removed)).findings().score.mean < step.score.high


def test_each_split_delivers_a_score_within_the_interval_of_its_row():
    frame, rng = make_signal_frame(900, is_regression=True), np.random.default_rng(1)
    patients = rng.integers(0, 60, 900)
    frame = frame.assign(patient=[f"P{number}" for number in patients], day=pd.date_range("2020-01-01", periods=900))
    audit = make_audit(frame.assign(y=frame["y"] + rng.normal(0, 2, 60)[patients]), "y", folds=3)
    rows = audit.split_scores().scores
    assert {SplitScheme.RANDOM, SplitScheme.GROUP, SplitScheme.TIME} <= {row.choice.scheme for row in rows}
    for row in rows:
        score = audit.with_settings(**row.choice.setting_changes).findings().score.mean
        # Another split draws another test set, so it trains on rows that the estimate may not use.
        assert score == row.score.mean if row.is_current else row.score.low <= score <= row.score.high
    assert len(diagnostics.to_json(audit)["split_scores"]) == len(rows)
    assert SplitScheme.TIME in {row.choice.scheme for row in audit.with_settings(group="patient").split_scores().scores}


@pytest.mark.parametrize(
    ("name", "target"), [("yacht", "resistance"), ("laptop_price", "Price_euros"), ("travel_claims", "Claim")]
)
def test_lone_cause_or_ordinary_category_is_not_critical(name, target):
    assert list_critical_codes(audit_public_table(f"more-traps/{name}.csv.gz", target)) == []


def test_data_findings_do_not_depend_on_the_model():
    assert list_critical_codes(audit_public_table("penguins.csv", "species", model="tree")) == []


@pytest.mark.parametrize(
    ("name", "target", "column"), [("sba_loans", "Default", "ChgOffPrinGr"), ("hr_terminated", "Termd", "EmpStatusID")]
)
def test_near_perfect_column_is_a_leak_although_others_cover_for_it(name, target, column):
    audit = audit_public_table(f"more-traps/{name}.csv.gz", target)
    assert list_critical_codes(audit) == ["target-leak"] and column in audit.findings().critical_findings[0].columns


def test_sorted_integer_period_is_a_time_column():
    assert get_findings_by_code(audit_public_table("more-traps/pc_prices.csv.gz", "price"))["time-order"].columns == (
        "trend",
    )


def test_subdivision_of_the_target_is_no_subject():
    frame, rng = make_signal_frame(900), np.random.default_rng(1)
    subtypes = [f"{label}{number}" for label, number in zip(frame["y"], rng.geometric(0.2, 900), strict=True)]
    audit = make_audit(frame.assign(subtype=["s" + subtype for subtype in subtypes]), "y", exclude=["subtype"])
    assert "repeated-subjects" not in get_findings_by_code(audit)


def test_promised_score_leads_after_the_fix():
    audit = audit_public_table("titanic3.csv", "survived")
    result = audit.findings()
    fixed = audit.with_settings(**(result.mend_all or result.critical_findings[0].remedy).changes)
    verdict = format_verdict(fixed.findings(), fixed.settings)
    assert fixed.findings().honest_score == pytest.approx(result.honest_score)
    assert f"{result.honest_score:.3f}" in verdict.split(". ")[0]


def test_oversampling_of_too_few_rows_leaves_no_score_to_quote():
    audit = audit_public_table("more-traps/fraud_smote.csv.gz", "Class")
    assert math.isnan(audit.findings().honest_score) and list_critical_codes(audit) == ["duplicate-rows"]
    assert "there is no score to quote" in diagnostics.to_json(audit)["verdict"]["message"]
