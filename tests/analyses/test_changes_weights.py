"""Comparisons under a weight column, an exposure column and a deviance."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance, roc_auc_score

import diagnostics
from diagnostics.analyses.changes.out_of_range import find_out_of_range_values
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.analyses.changes.shifts import bin_column, detect_shift
from diagnostics.errors import InputError
from diagnostics.views.changes import build_changes_view
from tests.analyses.loans import get_column_change
from tests.helpers import make_audit, make_signal_frame

SAMPLING_DESIGNS = {
    "uniform": lambda frame: np.full(len(frame), 0.3),
    "by outcome": lambda frame: np.where(frame["y"] == 1, 0.8, 0.2),
    "by feature": lambda frame: np.where(frame["a"] > 0.5, 0.1, 0.5),
    "by label": lambda frame: np.where(frame["region"] == "west", 0.9, 0.15),
}


def make_survey_frame(design, seed, population_size=8000):
    """Sample one fixed population by `design`. The column w is the inverse of each row's sampling probability."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(population_size, 2)), columns=["a", "b"])
    frame["region"] = rng.choice(["east", "north", "west"], population_size, p=[0.6, 0.3, 0.1])
    log_odds = 1.5 * frame["a"] + frame["b"] + (frame["region"] == "north") - 2
    frame["y"] = (rng.random(population_size) < expit(log_odds)).astype(int)
    probabilities = SAMPLING_DESIGNS[design](frame)
    return frame.assign(w=1 / probabilities)[rng.random(population_size) < probabilities].reset_index(drop=True)


def make_claims_frame(seed, row_count=4000, max_years=1.0, rate_factor=1.0, slope=0.9):
    """Return Poisson claim counts y, whose rate per year depends on a."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    frame["years"] = rng.uniform(0.05, max_years, row_count)
    rates = 0.3 * rate_factor * np.exp(slope * frame["a"].clip(-2, 2))
    return frame.assign(premium=rates * frame["years"], y=rng.poisson(rates * frame["years"]))


def list_codes(changes):
    return [finding.code for finding in changes.findings]


@pytest.fixture(scope="module")
def survey_audit():
    return make_audit(make_survey_frame("by outcome", 0), "y", positive="1", weight="w", min_samples_leaf=20)


@pytest.fixture(scope="module")
def claims_audit():
    return make_audit(make_claims_frame(0).drop(columns="premium"), exposure="years")


def compare_claims(audit, seed=1, **options):
    return diagnostics.compare(audit, make_claims_frame(seed, **options).drop(columns="premium"))


def test_weighted_outcomes_match_sklearn(survey_audit):
    new_rows = make_survey_frame("by feature", 1)
    changes, scored = diagnostics.compare(survey_audit, new_rows), survey_audit.score(new_rows).table
    outcomes, drift, weights = changes.rows.outcomes, changes.rows.prediction_drift, new_rows["w"]
    expected_auc = roc_auc_score(new_rows["y"], scored["probability"], sample_weight=weights)
    expected_bias = np.average(scored["probability"] - new_rows["y"], weights=weights)
    assert outcomes.evaluation.scores[0].test.mean == pytest.approx(expected_auc)
    assert outcomes.target_change.mean.current.mean == pytest.approx(np.average(new_rows["y"], weights=weights))
    assert outcomes.prediction_bias.current.mean == pytest.approx(expected_bias)
    assert drift.flagged.current.mean == pytest.approx(np.average(scored["flag"], weights=weights))


@pytest.mark.parametrize("has_outcomes", [True, False])
@pytest.mark.parametrize("design", SAMPLING_DESIGNS)
def test_another_sampling_design_is_no_change(survey_audit, design, has_outcomes):
    new_rows = make_survey_frame(design, 2)
    changes = diagnostics.compare(survey_audit, new_rows if has_outcomes else new_rows.drop(columns="y"))
    assert list_codes(changes) == []


def test_a_change_in_the_weights_alone_is_a_shift(survey_audit):
    new_rows = make_survey_frame("by outcome", 3)
    changes = diagnostics.compare(survey_audit, new_rows.assign(w=new_rows["w"] * np.where(new_rows["a"] > 0, 4, 1)))
    change = get_column_change(changes, "a")
    assert (changes.answer, change.kind) == ("changed", "shifted") and change.effect.prediction_drift > 0.03


def test_a_data_issue_is_found_under_another_design(survey_audit):
    new_rows = make_survey_frame("by label", 4)
    changes = diagnostics.compare(survey_audit, new_rows.assign(a=new_rows["a"] * 10))
    assert [(change.name, change.kind) for change in changes.rows.columns.columns if change.has_changed] == [
        ("a", "rescaled")
    ]


def test_false_alarms_stay_below_alpha_when_a_tail_is_undersampled():
    rng = np.random.default_rng(0)

    def draw_sample(tail_probability):
        values = rng.normal(size=2000)
        probabilities = np.where(values > 1, tail_probability, 1.0)
        return ColumnSample(pd.Series(values), 1 / probabilities).select_rows(rng.random(2000) < probabilities)

    kinds = [detect_shift(draw_sample(1), draw_sample(0.1), None, 0.05).kind for _ in range(100)]
    assert kinds.count("unchanged") >= 95


@pytest.mark.parametrize("kind", ["shifted", "stuck", "blank", "new labels"])
def test_integer_weights_match_repeated_rows(kind):
    rng = np.random.default_rng(0)
    reference, current = (pd.Series(rng.integers(0, 6, 1500), dtype=float) for _ in range(2))
    current = {
        "shifted": current.clip(2),
        "stuck": current * 0,
        "blank": current.mask(current > 3),
        "new labels": current.replace(5, 6),
    }[kind]
    weighted = [ColumnSample(values, rng.integers(1, 5, 1500)) for values in (reference, current)]
    repeated = [ColumnSample(sample.values.repeat(sample.weights).reset_index(drop=True)) for sample in weighted]
    actual, expected = (detect_shift(*samples, None, 0.01) for samples in (weighted, repeated))
    assert (actual.kind, actual.description) == (kind, expected.description)
    assert actual.bins.fractions == pytest.approx(expected.bins.fractions)


def test_bins_do_not_depend_on_the_scale_of_the_weights():
    rng = np.random.default_rng(0)
    values, weights = pd.Series(rng.normal(size=1000)), rng.lognormal(size=1000)
    bins = bin_column(ColumnSample(values, weights), ColumnSample(values, weights * 1e-6))
    assert bins.counts[0] == pytest.approx(bins.counts[1])
    assert bins.fractions[0, :-1] == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("weight", "expected_message"), [(np.nan, "missing"), (-1.0, "negative"), (0.0, "0 in every row"), (None, "lacks")]
)
def test_outcomes_need_valid_weights(survey_audit, weight, expected_message):
    new_rows = make_survey_frame("uniform", 1, 1000)
    with pytest.raises(InputError, match=expected_message) as error:
        diagnostics.compare(survey_audit, new_rows.drop(columns="w") if weight is None else new_rows.assign(w=weight))
    assert "weight column “w”" in str(error.value)


def test_outcomes_need_the_exposure(claims_audit):
    with pytest.raises(InputError, match="lacks the exposure column “years”"):
        diagnostics.compare(claims_audit, make_claims_frame(1).drop(columns="years"))


def test_rows_of_weight_zero_are_excluded_and_counted(survey_audit):
    new_rows = make_survey_frame("uniform", 1)
    new_rows.loc[:499, ["w", "a"]] = 0, 99
    changes, scored = diagnostics.compare(survey_audit, new_rows), survey_audit.score(new_rows)
    assert (changes.rows.outcomes.evaluation.row_count, list_codes(changes)) == (len(new_rows) - 500, [])
    assert "The comparison leaves out 500 rows whose weight is 0." in changes.rows.notes
    assert len(scored.table) == len(new_rows) and not any(change.has_changed for change in scored.changes.columns)


@pytest.mark.parametrize("has_blank_column", [True, False])
def test_unlabeled_rows_without_weights_are_compared_unweighted(survey_audit, has_blank_column):
    new_rows = make_survey_frame("by outcome", 5).drop(columns=["y", "w"])
    new_rows = new_rows.assign(w=np.nan) if has_blank_column else new_rows
    changes, scored = diagnostics.compare(survey_audit, new_rows), survey_audit.score(new_rows)
    assert list_codes(changes) == [] and not any(change.has_changed for change in scored.changes.columns)
    for notes in (changes.rows.notes, scored.notes):
        assert any("“w”, so the audited rows are not weighted" in note for note in notes)


def test_rates_and_deviance_match_sklearn():
    audit, new_rows = make_audit(make_claims_frame(0), exposure="years", model_scores="premium"), make_claims_frame(1)
    changes, years = diagnostics.compare(audit, new_rows), new_rows["years"]
    scores = {score.metric: score.test.mean for score in changes.rows.outcomes.evaluation.scores}
    rates = new_rows["y"] / years, new_rows["premium"] / years
    assert scores["poisson_deviance"] == pytest.approx(mean_poisson_deviance(*rates, sample_weight=years))
    verdict = diagnostics.to_json(changes)["verdict"]
    assert verdict["metric"] == "deviance_explained"
    assert verdict["score"]["mean"] == pytest.approx(d2_tweedie_score(*rates, sample_weight=years, power=1))
    assert changes.rows.outcomes.target_change.mean.current.mean == pytest.approx(new_rows["y"].sum() / years.sum())
    with pytest.raises(InputError, match="lacks the exposure column"):
        diagnostics.compare(audit, new_rows.drop(columns=["y", "years"]))


def test_longer_exposures_are_no_change(claims_audit):
    changes = compare_claims(claims_audit, max_years=3)
    assert {"score-fell", "changed-base-rate", "changed-outcomes", "changed-input"}.isdisjoint(list_codes(changes))
    assert "“y” per unit of “years”" in [metric.label for metric in build_changes_view(changes).key_metrics]


def test_a_higher_rate_is_a_base_rate_change(claims_audit):
    changes = compare_claims(claims_audit, rate_factor=1.5)
    finding = next(finding for finding in changes.findings if finding.code == "changed-base-rate")
    assert finding.severity == "warning" and finding.message.startswith("“y” per unit of “years” is 0.6")
    assert "changed-relation" not in list_codes(changes) and "Poisson deviance" not in changes.message


def test_a_lost_relation_is_a_drop_in_deviance_explained(claims_audit):
    changes = compare_claims(claims_audit, slope=0, rate_factor=1.4)
    assert {"score-fell", "changed-relation"} <= set(list_codes(changes)) and "D²" in changes.message


def test_audits_of_other_rows_are_compared_by_deviance_explained(claims_audit):
    changes = diagnostics.compare(claims_audit, claims_audit.again(make_claims_frame(1).drop(columns="premium")))
    assert changes.metric == "deviance_explained" and "score-fell" not in list_codes(changes)


def test_audits_of_two_sampling_designs_show_no_shift(survey_audit):
    changes = diagnostics.compare(survey_audit, survey_audit.again(make_survey_frame("by label", 1)))
    assert {"changed-input", "changed-base-rate", "score-fell"}.isdisjoint(list_codes(changes))


def test_audits_with_other_weight_settings_are_not_compared(survey_audit):
    unweighted_audit = make_audit(
        make_survey_frame("by outcome", 0), "y", positive="1", exclude=["w"], min_samples_leaf=20
    )
    changes = diagnostics.compare(survey_audit, unweighted_audit)
    assert (changes.answer, changes.audits.score) == ("cannot tell", None)
    assert "the weight column is none, against w before, so their scores cannot be compared" in changes.message


def test_later_dates_are_no_change_and_a_missing_time_column_is_named():
    frame = make_signal_frame(2400).assign(day=pd.date_range("2015-01-01", periods=2400))
    audit, new_rows = make_audit(frame[:1600], "y", time="day", min_samples_leaf=10), frame[1600:]
    assert "day" in audit.dataset.feature_names
    assert not any("day" in finding.columns for finding in diagnostics.compare(audit, new_rows).findings)
    scored = audit.score(new_rows)
    assert not any(change.has_changed for change in scored.changes.columns)
    assert not scored.unfamiliar.set_index("column").loc["day"].any()
    changes = diagnostics.compare(audit, new_rows.drop(columns="day"))
    assert any(finding.message.startswith("“day” is absent") for finding in changes.findings)
    with pytest.raises(InputError, match="lack columns that the model needs: “day”"):
        audit.score(new_rows.drop(columns="day"))


@pytest.mark.filterwarnings("error")
def test_infinite_values_give_no_range_and_no_warning():
    values = pd.Series(np.r_[np.linspace(1, 2, 990), np.full(10, np.inf)])
    current = values.mask(values.index < 50, 999)
    is_out_of_range = find_out_of_range_values(ColumnSample(values), ColumnSample(current))
    assert is_out_of_range.tolist() == (current == 999).tolist()
