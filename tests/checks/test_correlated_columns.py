import numpy as np

from diagnostics.checks import correlated_columns
from tests.checks.helpers import run_check_on_frame
from tests.helpers import make_signal_frame


def test_correlated_numeric_and_categorical_features_are_reported():
    category_codes = np.random.default_rng(0).integers(0, 5, 600)
    frame = make_signal_frame().assign(
        exp_a=lambda rows: np.exp(rows["a"]),
        k=np.array(list("pqrst"))[category_codes],
        recoded=np.array(list("xzvyw"))[category_codes],
    )
    assert set(run_check_on_frame(correlated_columns, frame)[0].columns) == {"a", "exp_a", "k", "recoded"}


def test_independent_features_give_no_finding():
    assert run_check_on_frame(correlated_columns, make_signal_frame()) == []
