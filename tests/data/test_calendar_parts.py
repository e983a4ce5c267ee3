"""Calendar features: which parts a date column gives, and on which clock."""

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics.data.calendar_parts import (
    CalendarPart,
    build_part_labels,
    extract_part,
    format_part_value,
    select_calendar_parts,
)
from tests.helpers import make_audit, make_orders_frame

HOUR, WEEKDAY, DAY_OF_MONTH, TIME_OF_YEAR = CalendarPart


@pytest.mark.parametrize(
    ("frequency", "count", "expected"),
    [
        ("min", 600, ()),  # ten hours, none of which recurs
        ("h", 24 * 5, (HOUR,)),
        ("h", 24 * 30, (HOUR, WEEKDAY)),
        ("D", 365, (WEEKDAY, DAY_OF_MONTH)),
        ("D", 730, (WEEKDAY, DAY_OF_MONTH, TIME_OF_YEAR)),
        ("W", 150, (DAY_OF_MONTH, TIME_OF_YEAR)),
        ("ME", 60, (TIME_OF_YEAR,)),  # the weekday and the day differ only between cycles
        ("YS", 30, ()),
        ("D", 0, ()),
    ],
)
def test_only_parts_that_vary_and_recur_are_selected(frequency, count, expected):
    assert select_calendar_parts(pd.Series(pd.date_range("2021-01-01", periods=count, freq=frequency))) == expected


def test_time_of_year_is_the_same_in_a_leap_year_and_formats_as_its_date():
    dates = pd.Series(pd.date_range("2023-01-01", "2024-12-31"))
    labels = [format_part_value(TIME_OF_YEAR, value) for value in extract_part(TIME_OF_YEAR, dates)]
    assert labels == [f"{date.day} {date:%b}" for date in dates]


def get_encoded_hours(audit, rows):
    dataset = audit.dataset
    hour_index = [feature.calendar_part for feature in dataset.matrix.features].index(HOUR)
    return dataset.build_model_input(dataset.get_input_rows(rows))[:, hour_index]


ZONED_FORMATS = {
    "iso": lambda dates: dates.map(pd.Timestamp.isoformat),
    "abbreviation": lambda dates: dates.dt.strftime("%Y-%m-%d %H:%M:%S %Z"),
    "name": lambda dates: dates.dt.strftime("%Y-%m-%d %H:%M America/New_York"),
    "twelve hours": lambda dates: dates.dt.strftime("%m/%d/%Y %I:%M %p %z"),
    "e-mail": lambda dates: dates.dt.strftime("%a, %d %b %Y %H:%M:%S %z"),
    "dtype": lambda dates: dates,
}


@pytest.mark.parametrize("format_name", ZONED_FORMATS)
def test_hour_is_the_written_one_across_daylight_saving_time(format_name, tmp_path):
    frame = make_orders_frame(400)
    local_dates = frame["placed"].dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    source = frame.assign(placed=ZONED_FORMATS[format_name](local_dates))
    train, test = source[:300], source[300:]
    if format_name != "dtype":
        train.to_csv(train := tmp_path / "train.csv", index=False)
    diagnostics.save(make_audit(train, "y", test_file=test), tmp_path / "a.forestaudit")
    audit = diagnostics.load(tmp_path / "a.forestaudit")
    for rows in (audit.dataset.train, audit.dataset.test):
        np.testing.assert_array_equal(get_encoded_hours(audit, rows), local_dates.dt.hour[rows.index])
    assert abs(audit.table.frame["placed"] - frame["placed"]).max() <= pd.Timedelta(hours=1)  # still in UTC


def test_new_rows_are_predicted_by_their_written_hour():
    frame = make_orders_frame(class_count=0)
    audit = make_audit(frame.assign(placed=frame["placed"].dt.strftime("%Y-%m-%dT%H:%M+09:00")))
    new_rows = frame[:2].assign(placed=["2023-06-07T20:00+09:00", "2023-06-07T11:00+00:00"], shop="shop 1")
    evening, same_instant_in_the_morning = audit.score(new_rows).table["prediction"]
    assert evening > same_instant_in_the_morning + 1


def test_time_column_is_a_feature_unless_it_is_excluded_or_the_encoding_is_ordinal():
    frame = make_orders_frame(300)
    assert "placed" in make_audit(frame, time="placed").dataset.feature_names
    assert "placed" not in make_audit(frame, time="placed", exclude=["placed"]).dataset.feature_names
    assert "placed" not in make_audit(frame, time="placed", feature_encoding="ordinal").dataset.feature_names


def test_calendar_parts_do_not_crowd_out_a_strong_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=800).repeat(4), "site": list("abcd") * 800})
    frame["y"] = np.tile([10, 100, 30, 60], 800) + rng.normal(0, 2, len(frame))
    assert make_audit(frame, time="day").context.get_fold_scores()["r2"].mean() > 0.98


def test_day_of_month_label_is_not_a_bare_number():
    dates = pd.Series(pd.to_datetime(["2024-03-17", "2024-04-02"]))
    assert list(build_part_labels(DAY_OF_MONTH, dates)) == ["day 17", "day 2"]
