"""Renamed labels are paired with the old ones only if the outcomes tell the pairings apart."""

import numpy as np
import pandas as pd
import pytest

import diagnostics
from tests.helpers import make_audit

NEW_LABELS = {"a": "X", "b": "Y", "c": "Z"}


def make_frame(effects, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"plan": rng.choice(list(NEW_LABELS), 900), "x": rng.normal(size=900)})
    return frame.assign(
        y=frame["plan"].map(dict(zip(NEW_LABELS, effects, strict=True))) + frame["x"] + rng.normal(0, 0.5, 900)
    )


@pytest.mark.parametrize(("effects", "expected"), [((0, 3, 6), "“Y” for “b”"), ((0, 0, 4), "in some order")])
def test_pairs_are_named_only_when_the_outcomes_identify_them(effects, expected):
    new_rows = make_frame(effects, 1).replace({"plan": NEW_LABELS})
    changes = diagnostics.compare(make_audit(make_frame(effects, 0)), new_rows)
    assert expected in changes.findings[0].message
