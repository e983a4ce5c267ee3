"""New rows must get the same scores however their file is formatted."""

import numpy as np
import pandas as pd
import pytest

from diagnostics import InputError
from diagnostics.core.derivation import copy_audit
from diagnostics.data.second_file import NewRows
from tests.helpers import make_audit


def make_reference_frame():
    """Return a training table with non-ASCII labels, units, zero-padded codes, booleans and day-first dates."""
    rng = np.random.default_rng(0)
    town, mass, code = rng.choice(["Łódź", "Gdańsk"], 400), rng.integers(40, 99, 400), rng.integers(1, 4, 400)
    day, member = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 365, 400), "D"), rng.random(400) < 0.5
    risk = (town == "Łódź") + mass / 40 + code / 2 + day.month / 6 + member + rng.normal(0, 0.3, 400)
    columns = {"Town": town, "Mass": [f"{kg} kg" for kg in mass], "Code": [f"0{n}" for n in code], "Member": member}
    return pd.DataFrame(columns | {"Day": day.strftime("%d/%m/%Y"), "y": (risk > 4.7).astype(int)})


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    make_reference_frame().to_csv(path := tmp_path_factory.mktemp("first") / "t.csv", index=False, encoding="cp1250")
    return make_audit(path, "y", encoding="cp1250")


def make_ambiguous_date_rows():
    """Return six reference rows whose dates are valid both day-first and month-first."""
    frame = make_reference_frame()
    return frame[frame["Day"].str[:2] <= "12"].head(6)


REFORMATTERS = {
    "unchanged": lambda rows: rows,
    "headers in another case": lambda rows: rows.rename(columns=str.upper),
    "codes without their zeros": lambda rows: rows.assign(Code=rows["Code"].astype(int)),
    "booleans as integers": lambda rows: rows.assign(Member=rows["Member"].astype(int)),
    "no unit": lambda rows: rows.assign(Mass=rows["Mass"].str.removesuffix(" kg")),
}


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8"])
@pytest.mark.parametrize("variant", REFORMATTERS)
def test_reformatted_rows_get_same_scores(audit, tmp_path, variant, encoding):
    REFORMATTERS[variant](make_ambiguous_date_rows()).to_csv(tmp_path / "n.csv", index=False, encoding=encoding)
    expected = audit.score(make_reference_frame()).table["probability"][make_ambiguous_date_rows().index]
    scored = audit.score(tmp_path / "n.csv")
    assert list(scored.table["probability"]) == list(expected)
    assert not scored.unfamiliar[["unseen", "unreadable", "missing"]].to_numpy().any()


def test_unit_mismatch_and_ambiguous_date_order_raise_errors(audit):
    with pytest.raises(InputError, match="“Mass” in lb, and the model learned it in kg"):
        audit.score(make_ambiguous_date_rows().assign(Mass="150 lb"))
    iso_date_audit = make_audit(
        make_reference_frame().assign(Day=lambda rows: pd.to_datetime(rows["Day"], dayfirst=True))
    )
    with pytest.raises(InputError, match="--date-order") as error_info:
        iso_date_audit.score(make_ambiguous_date_rows())
    assert error_info.value.option == "date_order"
    assert len(iso_date_audit.score(make_ambiguous_date_rows(), date_order="day-first").table) == 6


def test_headline_reports_flagged_count_and_infeasible_rule_raises_error(audit):
    audit_copy = copy_audit(audit)
    audit_copy.threshold(manual=0.4)
    request = audit_copy.runner.build_request("scored_rows", new=NewRows(make_reference_frame(), "n"))
    scored = audit_copy.runner.resolve_request(request)
    flagged_count = (scored.table["probability"] >= 0.4).sum()
    assert (scored.flagged, scored.threshold.cut.value) == (flagged_count, 0.4)
    headline = audit_copy.runner.build_view(request).headline
    assert f"flagged the {flagged_count} " in headline
    assert f"“{scored.threshold.label}” is 0.4 or more" in headline
    noise_audit = make_audit(make_reference_frame().assign(y=np.arange(400) % 5 == 0)[["Town", "y"]])
    assert noise_audit.threshold(min_precision=0.99).cut is None
    with pytest.raises(InputError, match="cannot be met"):
        noise_audit.score(make_ambiguous_date_rows())


def test_missing_column_is_required_only_if_it_is_a_feature(audit):
    new = NewRows(make_ambiguous_date_rows().drop(columns="Code"), "n")
    assert len(audit.with_settings(exclude=["Code"]).ask("scored_rows", new=new).table) == 6
    with pytest.raises(InputError, match=r"lack columns.*“Code”"):
        audit.ask("scored_rows", new=new)


def test_short_times_and_percentages_use_reference_scale():
    minutes = np.arange(200) % 35 + 25
    frame = pd.DataFrame(
        {
            "race": [f"{minute}:10" for minute in minutes],
            "rate": [f"{minute / 4}%" for minute in minutes],
            "y": minutes < 40,
        }
    )
    audit = make_audit(frame.drop(columns="rate"))
    for other_times in (["1:02:03"], ["61:00"], ["12:00"]):
        assert audit.score(pd.DataFrame({"race": ["55:10", *other_times]})).table["probability"][0] == 0
    with pytest.raises(InputError, match="as fractions"):
        make_audit(frame).score(pd.DataFrame({"race": ["55:10"], "rate": [0.085]}))
