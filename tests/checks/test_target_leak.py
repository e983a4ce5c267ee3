import numpy as np
import pandas as pd
import pytest

from benchmarks import fault_injection
from diagnostics.analyses.formula import find_exact_formula
from diagnostics.checks import target_leak
from tests.checks.helpers import apply_first_remedy, make_repeated_subjects_frame, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


@pytest.mark.parametrize("kind", fault_injection.INJECTORS_BY_CODE["target-leak"][1])
@pytest.mark.parametrize("is_regression", [False, True])
def test_each_kind_of_leak_is_found_and_remedy_gives_the_reported_score(kind, is_regression):
    frame = fault_injection.inject_target_leak(
        make_signal_frame(is_regression=is_regression), np.random.default_rng(0), kind
    )
    finding, fixed_audit = apply_first_remedy(target_leak, frame.rename(columns={"c": "leak"}))
    is_only_strong = is_regression and kind == "noisy"  # strength alone is no proof of a leak
    assert (finding.severity, finding.columns[0]) == ("warning" if is_only_strong else "critical", "leak")
    assert fixed_audit.context.start_cv().result().scores[finding.cost.metric].mean() == finding.cost.without_fault
    assert fixed_audit.context.get_result(target_leak.run_check) == []


def test_two_redundant_leaks_are_both_reported():
    frame = make_signal_frame(is_regression=True)
    (finding,) = run_check_on_frame(target_leak, frame.assign(p=frame["y"] * 2, q=np.exp(frame["y"] / 9)))
    assert (finding.severity, set(finding.columns)) == ("critical", {"p", "q"})


@pytest.mark.parametrize("name", ["one strong cause", "breast cancer", "churn"])
def test_strong_legitimate_predictor_is_not_critical(name):
    assert all(
        finding.severity != "critical"
        for finding in run_check_on_frame(target_leak, fault_injection.make_clean_table(name, 0))
    )


def test_heavy_tailed_columns_are_not_reported_as_a_sum():
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 4, 250)
    frame = pd.DataFrame({name: size * rng.normal(1, 0.05, 250) for name in [*"abcdefghij", "y"]})
    context = make_audit(frame, "y").context
    assert find_exact_formula(context, list("abcdefghij")) is None
    assert context.get_result(target_leak.run_check) == []


def test_subject_identifier_is_not_a_leak():
    assert run_check_on_frame(target_leak, make_repeated_subjects_frame("friedman", 20)) == []


@pytest.mark.parametrize("recode", [np.copy, np.log1p])
def test_copy_of_a_skewed_target_is_critical(recode):
    frame = make_signal_frame(800, is_regression=True).assign(y=lambda rows: np.exp(1.2 * rows["y"]).round(2))
    (finding,) = run_check_on_frame(target_leak, frame.assign(leak=recode(frame["y"])))
    assert (finding.severity, finding.columns) == ("critical", ("leak",))


@pytest.mark.parametrize(("mode_value", "leaking_value"), [("none", "price"), (0, 25.0), (None, "price")])
def test_column_set_only_for_some_positives_is_critical(mode_value, leaking_value):
    frame = make_signal_frame(1000)
    is_leaking_row = (frame["y"] == 1) & (np.arange(1000) % 5 < 3)
    (finding,) = run_check_on_frame(target_leak, frame.assign(leak=np.where(is_leaking_row, leaking_value, mode_value)))
    assert (finding.severity, finding.columns) == ("critical", ("leak",))


def test_target_that_is_a_sum_with_missing_values_or_a_product_is_detected():
    frame = np.exp(make_signal_frame(is_regression=True) / 3)
    frame_with_missing = frame.assign(
        y=frame["a"] + frame["b"] + frame["c"], c=frame["c"].mask(np.arange(600) % 9 == 0)
    )
    assert run_check_on_frame(target_leak, frame_with_missing)[0].columns == ("a", "b", "c")
    assert run_check_on_frame(target_leak, frame.assign(y=frame["a"] * frame["d"]))[0].columns == ("a", "d")


def test_search_continues_after_each_leak():
    frame, rng = make_signal_frame(1500), np.random.default_rng(0)
    score = 4 * frame["y"] + rng.normal(size=1500)
    leaking_frame = frame.assign(label=frame["y"], reason=np.where(frame["y"], "price", None), score=score)
    (finding,) = run_check_on_frame(target_leak, leaking_frame)
    assert set(finding.columns) == {"label", "reason", "score"}
    assert finding.cost.without_fault == make_audit(frame).findings().score.mean


def test_perfect_split_is_critical_even_if_exclusion_costs_little():
    frame = make_signal_frame(1500).assign(
        margin=lambda rows: rows["a"] + rows["b"] + rows["c"] / 2, y=lambda rows: (rows["margin"] > 0).astype(int)
    )
    (finding,) = run_check_on_frame(target_leak, frame)
    assert (finding.severity, finding.columns) == ("critical", ("margin",))
    assert finding.cost.skill_inflation < 0.05


def test_mode_value_that_identifies_a_minority_class_is_critical():
    frame = make_signal_frame(1500).assign(y=lambda rows: np.where(rows["d"] > 1.6, 2, rows["y"]), d=0)
    (finding,) = run_check_on_frame(
        target_leak, frame.assign(balance=np.where(frame["y"] == 2, 0, frame["c"].round(4)))
    )
    assert (finding.severity, finding.columns) == ("critical", ("balance",))


# Each rule returns the derived target and the columns that it uses.
TARGET_RULES = {
    "an OR of flags": lambda rows: (rows["p"] | rows["q"] | rows["r"], {"p", "q", "r"}),
    "thresholds on two columns": lambda rows: ((rows["a"] > 0) & (rows["b"] > -0.5), {"a", "b"}),
    "a difference": lambda rows: (rows["a"] > rows["b"], {"a", "b"}),
    "a ratio and a threshold": lambda rows: (
        (rows["mass"] / rows["height"] > 38) & (rows["a"] > -1),
        {"mass", "height", "a"},
    ),
    "a binned ratio": lambda rows: (np.digitize(rows["mass"] / rows["height"] ** 2, [20, 25, 30]), {"mass", "height"}),
}


@pytest.mark.parametrize("kind", TARGET_RULES)
def test_class_derived_from_several_columns_is_critical(kind):
    rng = np.random.default_rng(0)
    frame = make_signal_frame(2000).assign(mass=rng.uniform(50, 100, 2000), height=rng.uniform(1.5, 2, 2000))
    frame[["p", "q", "r"]] = (rng.random((2000, 3)) < 0.04).astype(int)
    derived_target, expected_columns = TARGET_RULES[kind](frame)
    (finding,) = run_check_on_frame(target_leak, frame.assign(y=derived_target.astype(int)))
    assert (finding.severity, set(finding.columns)) == ("critical", expected_columns)


def test_known_setting_resolves_only_the_listed_columns():
    frame = make_signal_frame().assign(p=lambda rows: rows["y"], q=lambda rows: 1 - rows["y"])
    unanswered, answered = run_check_on_frame(target_leak, frame, known=["p"])
    assert [(finding.columns, finding.severity) for finding in (unanswered, answered)] == [
        (("q",), "critical"),
        (("p",), "note"),
    ]
    assert not make_audit(frame, "y", known=["p", "q"]).findings().critical_findings
