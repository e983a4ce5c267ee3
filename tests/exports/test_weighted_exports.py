"""Test scored rows, the exported model and the scripts under weights, an exposure and the deviances."""

import numpy as np
import pytest
from sklearn import metrics

from diagnostics import InputError
from diagnostics.exports.model_export import predict
from tests.analyses.regression_cases import make_claims_frame
from tests.exports.test_model_export import assert_export_matches_score, extract_export, write_csv
from tests.exports.test_outputs import run_reproduction_script
from tests.helpers import make_audit

RATE_SETTINGS = {"exposure": "years", "weight": "w"}
CLASS_SETTINGS = {"weight": "w", "event_above": 0.5}
CASES = {
    "forest": RATE_SETTINGS | {"max_samples": 0.5},
    "extra-trees": RATE_SETTINGS | {"model": "extra-trees", "metric": "deviance_explained"},
    "tree, weight only": {"weight": "w", "model": "tree", "metric": "mae"},
    "poisson boosting": {"exposure": "years", "model": "boosting"},
    "tweedie boosting": RATE_SETTINGS | {"model": "boosting", "metric": "tweedie_deviance"},
    "poisson linear": RATE_SETTINGS | {"model": "linear"},
    "tweedie linear, unweighted": {"model": "linear", "metric": "tweedie_deviance"},
    "forest classifier": CLASS_SETTINGS,
    "linear classifier": CLASS_SETTINGS | {"model": "linear", "metric": "log_loss"},
}


def make_claims_audit(frame=None, **settings):
    return make_audit(make_claims_frame() if frame is None else frame, "claims", trees=8, folds=2, **settings)


def make_new_rows():
    """Return rows without the target, of which the first has an exposure of 0 and the second a very long one."""
    frame = make_claims_frame(60, seed=1).drop(columns="claims")
    frame.loc[:1, "years"] = 0, 500
    return frame


@pytest.mark.parametrize("case", CASES)
def test_export_and_script_reproduce_the_audit(case, tmp_path, capsys):
    audit = make_claims_audit(**CASES[case])
    new_rows = make_new_rows().drop(columns=audit.settings.weight or [])
    assert_export_matches_score(audit, write_csv(new_rows, tmp_path / "new.csv"))
    audit.open_test()
    output, metric = run_reproduction_script(audit, tmp_path, capsys), audit.context.metric.name
    assert float(output[f"CV {metric}"]) == pytest.approx(audit.context.get_fold_scores()[metric].mean())
    if audit.settings.model == "forest":
        oob_score = audit.context.start_oob().result().scores_by_tree_count[metric][-1]
        assert float(output[f"OOB {metric}"]) == pytest.approx(oob_score)


def test_rescoring_script_weights_the_rates(tmp_path, capsys):
    frame = make_claims_frame().assign(expected=lambda rows: rows["years"] * np.exp(rows["risk"] - 0.5))
    audit = make_claims_audit(frame, model_scores=["expected"], **RATE_SETTINGS)
    audit.open_test()
    output, rows = run_reproduction_script(audit, tmp_path, capsys), audit.dataset.test
    assert float(output["All audited rows poisson_deviance"]) == pytest.approx(audit.lift().scores["poisson_deviance"])
    rates = rows[["claims", "expected"]].div(rows["years"], axis=0)
    expected = metrics.mean_poisson_deviance(*rates.to_numpy().T, sample_weight=rows["years"] * rows["w"])
    assert float(output["Test poisson_deviance"]) == pytest.approx(expected)
    scored = audit.score(make_new_rows().assign(expected=0.5)).table
    np.testing.assert_allclose(scored["prediction"][:3], [0, 0.5, 0.5])


def test_predictions_are_counts_with_a_rate_column():
    audit = make_claims_audit(**RATE_SETTINGS)
    scored = audit.score(make_new_rows().assign(w="unknown")).table
    assert list(scored.columns[-4:]) == ["prediction", "low", "high", "rate"]
    assert not scored.loc[0, ["prediction", "low", "high"]].any() and scored["rate"][0] > 0
    for table in (scored, audit.predictions()):
        np.testing.assert_allclose(table["prediction"], table["rate"] * table["years"])
        assert (table["low"] >= 0).all() and table["prediction"].between(table["low"], table["high"]).all()


@pytest.mark.parametrize("exposure", ["absent", -1, np.nan, np.inf])
def test_invalid_exposure_is_an_error(exposure, tmp_path):
    audit, new_rows = make_claims_audit(exposure="years", model="tree"), make_new_rows()
    if exposure == "absent":
        del new_rows["years"]
    else:
        new_rows.loc[4, "years"] = exposure
    path = write_csv(new_rows, tmp_path / "new.csv")
    with pytest.raises(InputError, match="exposure column “years”"):
        audit.score(path)
    with pytest.raises(ValueError, match="'years'"):
        predict.score_file(path, tmp_path / "scored.csv", extract_export(audit, tmp_path))
