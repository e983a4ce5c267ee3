"""The Python API accepts any dataframe, and raises InputError for an invalid argument."""

import inspect

import pandas as pd
import polars
import pyarrow
import pytest

import diagnostics
from diagnostics import InputError
from diagnostics.config.options import get_field_options
from diagnostics.config.settings import THRESHOLD_RULES, ReadOptions, Settings
from diagnostics.core.derivation import copy_audit
from tests.helpers import make_audit, make_signal_frame

FRAME = make_signal_frame(120).assign(region=["north", "south", None] * 40)
INVALID_VALUES = (object(), -3, "nonsense", [[1]], {"a": object()}, float("nan"))


@pytest.mark.parametrize("convert", [polars.from_pandas, lambda frame: polars.from_pandas(frame).lazy(), pyarrow.table])
def test_polars_and_pyarrow_inputs_match_pandas(convert):
    expected, actual = (make_audit(source, "y", trees=3) for source in (FRAME, convert(FRAME)))
    pd.testing.assert_frame_equal(actual.predictions(), expected.predictions())
    assert actual.score(convert(FRAME)).flagged == expected.score(FRAME).flagged
    assert diagnostics.compare(actual, convert(FRAME)).rows.seen_row_count == len(FRAME)


def test_sentinels_accepts_a_list_for_one_column():
    table = FRAME.assign(a=[-1, 999, *FRAME["a"][2:]])
    assert make_audit(table, "y", sentinels={"a": [-1, 999]}, test_size=0).dataset.train["a"].isna().sum() == 2


def collect_unexpected_errors(calls):
    """Call each (label, function) pair with every invalid value, and describe each exception but InputError."""
    errors = []
    for label, call in calls:
        for value in INVALID_VALUES:
            try:
                call(value)
            except InputError:
                pass
            except Exception as error:
                errors.append(f"{label}={value!r}: {error!r}")
    return errors


def test_invalid_setting_raises_only_input_error():
    names = [
        *get_field_options(Settings).keys() - {"target"},
        *get_field_options(ReadOptions),
        "test_file",
        "estimator",
        "unknown_option",
    ]
    calls = [
        (name, lambda value, name=name: make_audit(FRAME, "y", **{name: value})) for name in [*names, "positive_share"]
    ]
    assert collect_unexpected_errors(calls) == []


def test_invalid_method_argument_raises_only_input_error():
    audit, regression = make_audit(FRAME, "y", trees=2), make_audit(FRAME, "a", trees=2)
    calls = [
        (name, lambda value, name=name: copy_audit(audit).threshold(**{name: value}))
        for name in (*THRESHOLD_RULES, "plain", "label", "x")
    ]
    method_names = (
        "importance leaf_curve learning_curve small_tree rates_by explain explain_row mistakes score again ask"
    )
    for method in (*(getattr(audit, name) for name in method_names.split()), regression.residuals):
        calls.append((method.__name__, method))
    for function in (diagnostics.read, diagnostics.load, diagnostics.to_json):
        calls.append((next(iter(inspect.signature(function).parameters)), function))
    calls += [
        ("only", lambda value: diagnostics.to_json(audit, value)),
        ("new", lambda value: diagnostics.compare(audit, value)),
        ("edits", lambda value: audit.explain_row(int(audit.dataset.train_indices[0]), value)),
        ("find_row", lambda value: audit.find_row(value, value)),
        ("accept", lambda value: audit.accept(value, value)),
        ("with_settings", lambda value: audit.with_settings(unknown_option=value)),
        ("protected", lambda value: audit.with_settings(target="a", protected=value)),
        ("feature", lambda value: audit.ask("dependence", feature=value)),
    ]
    assert collect_unexpected_errors(calls) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: make_audit(FRAME, "y").threshold(costs=5),
        lambda: make_audit(FRAME, "a").residuals(level=0),
        lambda: make_audit(FRAME, "y").small_tree(depth=0),
        lambda: make_audit(FRAME, "y", drop_near_copies="no"),
        lambda: make_audit(FRAME, "y", trees=True),
        lambda: make_audit(FRAME, "y").ask("dependence"),
    ],
)
def test_invalid_value_raises_instead_of_using_a_default(call):
    with pytest.raises(InputError):
        call()
