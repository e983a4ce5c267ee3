"""A cause is named only when its repair, applied to the new rows, restores the score or the predictions."""

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics.data.samples import scored_churn
from tests.analyses.loans import get_column_change, list_change_codes, make_loans_frame
from tests.helpers import get_public_data_path, make_audit

TEMPERATURE = "Temperature(°C)"


@pytest.fixture(scope="module")
def audit():
    return make_audit(make_loans_frame(3000, 0), trees=30, min_samples_leaf=10)


@pytest.fixture(scope="module")
def bike_audit_and_autumn():
    frame = diagnostics.read(get_public_data_path("seoul_bike.csv"), date_order="day-first").frame
    is_autumn = frame["Date"] >= "2018-09-01"
    return make_audit(frame[~is_autumn], "Rented Bike Count", time="Date", min_samples_leaf=3), frame[is_autumn]


def get_score(evaluation):
    return evaluation.scores[0].test.mean


def test_fahrenheit_in_a_later_season_is_named_with_the_score_in_celsius(bike_audit_and_autumn):
    audit, autumn = bike_audit_and_autumn
    expected = get_score(diagnostics.compare(audit, autumn).rows.outcomes.evaluation)
    changes = diagnostics.compare(audit, autumn.assign(**{TEMPERATURE: autumn[TEMPERATURE] * 1.8 + 32}))
    assert get_score(changes.rows.outcomes.repaired_evaluation) == pytest.approx(expected, abs=0.002)
    assert f"“{TEMPERATURE}” looks rescaled: it fits Fahrenheit" in changes.message
    assert changes.message.endswith("Fix it at the source, and compare again.")


@pytest.mark.parametrize("dropped_columns", [[], ["Rented Bike Count"]])
def test_later_season_gets_no_repair_and_no_data_issue(bike_audit_and_autumn, dropped_columns):
    audit, autumn = bike_audit_and_autumn
    changes = diagnostics.compare(audit, autumn.drop(columns=dropped_columns))
    assert not [change.name for change in changes.rows.columns.columns if change.repair or change.is_data_issue]
    assert "because" not in " ".join(finding.message for finding in changes.findings)


@pytest.mark.parametrize("dropped_columns", [[], ["y"]])
def test_hours_in_minutes_are_rescaled_and_not_stuck(dropped_columns):
    def make_hours_frame(seed):
        frame = make_loans_frame(1500, seed)
        is_typical = np.random.default_rng(seed + 10).random(len(frame)) < 0.45
        return frame.assign(hours=frame["income"].round().mask(is_typical, 40)).drop(columns="income")

    new_rows = make_hours_frame(1).drop(columns=dropped_columns)
    changes = diagnostics.compare(make_audit(make_hours_frame(0), "y"), new_rows.assign(hours=new_rows["hours"] * 60))
    assert "“hours” looks rescaled: its values are about 60 times as large" in changes.message


def test_renamed_labels_are_mapped_back_by_the_score(audit):
    new_rows = make_loans_frame(1500, 1)
    expected = get_score(diagnostics.compare(audit, new_rows).rows.outcomes.evaluation)
    changes = diagnostics.compare(audit, new_rows.replace({"grade": {"good": "C", "poor": "A", "fair": "B"}}))
    assert dict(get_column_change(changes, "grade").repair.labels) == {"C": "good", "A": "poor", "B": "fair"}
    assert get_score(changes.rows.outcomes.repaired_evaluation) == pytest.approx(expected)


def test_real_doubling_is_not_a_change_of_unit(audit):
    new_rows = make_loans_frame(1500, 1)
    new_rows = new_rows.assign(income=new_rows["income"] * 2, y=(new_rows.index % 50 == 0).astype(int))
    assert get_column_change(diagnostics.compare(audit, new_rows), "income").repair is None


def test_later_date_is_never_the_cause():
    reference_frame, new_rows = (
        make_loans_frame(1500, seed, income_effect_sign=sign).assign(day=pd.date_range(start, periods=1500))
        for seed, sign, start in ((0, 1, "2010-01-01"), (1, -1, "2020-01-01"))
    )
    changes = diagnostics.compare(make_audit(reference_frame, "y"), new_rows)
    assert str(get_column_change(changes, "day")) == "“day” has moved on with the calendar"
    assert "day" not in changes.message and "changed-input" not in list_change_codes(changes)


def test_frozen_score_column_is_not_called_retrained():
    reference_frame, new_rows = (scored_churn(1500, seed).filter(regex="churn") for seed in (1, 2))
    audit = make_audit(reference_frame, "churned", model_scores=reference_frame.columns.drop("churned")[0])
    message = diagnostics.compare(audit, audit.again(new_rows)).message
    assert "on “DataFrame”" in message and "etrained" not in message
