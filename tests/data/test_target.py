"""Defining the target: the event, the rows to drop, and the positive fraction in deployment."""

import numpy as np
import pandas as pd
import pytest

from diagnostics import InputError
from tests.helpers import make_audit, make_signal_frame


def make_loans_frame():
    frame = make_signal_frame(900)
    status = np.where(frame["y"] == 1, "Charged Off", "Fully Paid").astype(object)
    status[:100], status[100:103] = "Current", "Default"
    return frame.assign(issued=pd.date_range("2020-01-01", periods=900), y=status)[[*"abcd", "issued", "y"]]


def test_event_and_drop_rows_match_pandas_preprocessing():
    frame = make_loans_frame()
    audit = make_audit(
        frame, event=["charged off", "Default"], drop_rows={"y": "Current", "a": "2..", "issued": "..2020-04"}
    )
    filtered = frame[(frame["y"] != "Current") & (frame["a"] < 2) & (frame["issued"] >= "2020-05-01")]
    assert audit.findings().score == make_audit(filtered.assign(y=filtered["y"] != "Fully Paid")).findings().score
    assert "Left out 100 rows where “y” is “Current”." in audit.dataset.notes


@pytest.mark.parametrize(("setting", "compare"), [("event_above", np.greater), ("event_below", np.less)])
def test_event_threshold_binarizes_numeric_target(setting, compare):
    frame = make_signal_frame(is_regression=True).round({"y": 0})
    dataset = make_audit(frame, **{setting: 0}).dataset
    assert list(dataset.y) == list(compare(dataset.train["y"], 0))
    assert list(dataset.test_y) == list(compare(dataset.test["y"], 0))


def test_event_below_replaces_event_above():
    settings = make_audit(make_signal_frame(is_regression=True), event_above=1).with_settings(event_below=0).settings
    assert (settings.event_above, settings.event_below) == (None, 0)


def test_class_smaller_than_fold_count_raises_error_with_remedy():
    with pytest.raises(InputError) as error_info:
        make_audit(make_loans_frame())
    _, remedy_changes = error_info.value.suggested_remedy
    assert (error_info.value.option, remedy_changes) == ("event", {"drop_rows": [("y", "Default")]})
    assert len(make_audit(make_loans_frame(), **remedy_changes).dataset.classes) == 3


@pytest.mark.parametrize(
    ("settings", "option", "message"),
    [
        ({"event": "Charged Of"}, "event", "No row has “Charged Of”"),
        ({"event_above": 3}, "event", "needs numbers"),
        ({"event": "Default", "drop_rows": {"a": "tall"}}, "drop_rows", "such as 10..20"),
        ({"event": "Default", "drop_rows": {"y": "Default"}}, "event", "in no row"),
    ],
)
def test_invalid_event_or_selector_raises_error_naming_option(settings, option, message):
    with pytest.raises(InputError, match=message) as error_info:
        make_audit(make_loans_frame(), **settings)
    assert error_info.value.option == option


def test_positive_share_recovers_population_metrics_from_undersampled_table():
    rng = np.random.default_rng(0)
    y = rng.random(200_000) < 0.02
    population = pd.DataFrame({"p": 1 / (1 + np.exp(0.7 - 1.5 * y - rng.normal(size=len(y)))), "y": y})
    sampled = population[y | (rng.random(len(y)) < 0.04)]
    population_audit, corrected_audit, uncorrected_audit = (
        make_audit(frame, model_scores="p", test_size=0, positive_share=positive_fraction)
        for frame, positive_fraction in ((population, None), (sampled, y.mean()), (sampled, None))
    )
    expected, actual = (audit.threshold(manual=0.6).cut for audit in (population_audit, corrected_audit))
    assert uncorrected_audit.threshold(manual=0.6).cut.precision.mean > 5 * expected.precision.mean
    for rate in ("precision", "flagged"):
        assert getattr(actual, rate).low < getattr(expected, rate).mean < getattr(actual, rate).high
    assert actual.per_thousand == pytest.approx(expected.per_thousand, rel=0.06)
    assert corrected_audit.threshold(costs=(1, 20)).cut.value == pytest.approx(
        population_audit.threshold(costs=(1, 20)).cut.value, abs=0.05
    )
    assert (
        population_audit.threshold(manual=corrected_audit.threshold(min_precision=0.15).cut.value).cut.precision.mean
        >= 0.15
    )
    assert corrected_audit.gains().deciles["lift"][0] == pytest.approx(
        population_audit.gains().deciles["lift"][0], rel=0.06
    )
    assert corrected_audit.reliability().calibration_error == pytest.approx(
        population_audit.reliability().calibration_error, abs=0.02
    )
