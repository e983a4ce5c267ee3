import numpy as np
import pandas as pd
import pytest

from benchmarks import fault_injection
from diagnostics.checks import repeated_subjects
from diagnostics.checks.finding import Severity
from tests.checks.helpers import apply_first_remedy, get_verdict_text, make_repeated_subjects_frame, run_check_on_frame
from tests.helpers import make_audit, make_fares_frame, make_orders_frame, make_signal_frame


@pytest.mark.parametrize(("name", "rows_per_subject"), [("noisy classes", 8), ("friedman", 15)])
def test_repeated_subjects_are_critical_and_remedy_selects_a_group_split(name, rows_per_subject):
    finding, fixed_audit = apply_first_remedy(repeated_subjects, make_repeated_subjects_frame(name, rows_per_subject))
    assert (finding.severity, finding.columns, fixed_audit.dataset.split) == ("critical", ("c",), "group")


def test_region_column_gives_no_finding():
    assert run_check_on_frame(repeated_subjects, fault_injection.make_clean_table("regions", 0)) == []


def test_one_oversized_group_gives_no_finding():
    frame = make_signal_frame(2000, is_regression=True)
    frame["a"] = (frame["a"] * 60).round()
    frame.loc[:99, ["a", "b", "y"]] = -999
    assert run_check_on_frame(repeated_subjects, frame) == []


def test_subjects_are_detected_under_a_split_by_another_column():
    frame = make_repeated_subjects_frame()
    frame["batch"] = np.random.default_rng(1).integers(0, 30, len(frame))
    assert run_check_on_frame(repeated_subjects, frame, group="batch")[0].columns == ("c",)
    assert run_check_on_frame(repeated_subjects, frame, group="c") == []


@pytest.mark.parametrize("label_template", ["S{}_{}", "{}_10{}", "P{}V{}", "lab-{}-day{}"])
def test_subjects_are_detected_from_identifier_stems(label_template):
    frame = make_repeated_subjects_frame()
    subject_ids = frame["c"]
    frame["c"] = [label_template.format(number, visit % 8) for visit, number in enumerate(subject_ids)]
    finding, fixed_audit = apply_first_remedy(repeated_subjects, frame)
    assert (finding.severity, finding.columns) == ("critical", ("c",))
    assert not set(subject_ids[fixed_audit.dataset.train.index]) & set(subject_ids[fixed_audit.dataset.test.index])
    assert fixed_audit.context.get_result(repeated_subjects.run_check) == []


def test_subjects_are_detected_in_a_balanced_design_of_twelve():
    rng = np.random.default_rng(0)
    subject_ids, y = np.divmod(np.arange(720) // 15, 4)
    x = (
        2 * rng.normal(size=(12, 5))[subject_ids]
        + rng.normal(size=(12, 4, 5))[subject_ids, y]
        + 0.3 * rng.normal(size=(720, 5))
    )
    frame = pd.DataFrame(x).add_prefix("x").assign(c=subject_ids, y=y)
    assert run_check_on_frame(repeated_subjects, frame)[0].columns == ("c",)


def test_same_subjects_answer_resolves_the_finding():
    audit = make_audit(make_repeated_subjects_frame(), "y")
    assert "Quote the one that matches the rows that it will meet." in get_verdict_text(audit)
    assert audit.findings().rests_on[0] == "c"
    result = audit.with_settings(**audit.findings().critical_findings[0].confirmation.changes).findings()
    assert (result.critical_findings, result.honest_score, "c" in result.rests_on) == ([], result.score.mean, False)


@pytest.mark.parametrize("exclude", [[], ["route"], ["km"]])
def test_categorical_feature_and_its_alias_give_no_finding(exclude):
    assert run_check_on_frame(repeated_subjects, make_fares_frame(), exclude=exclude) == []


def test_numeric_measurement_is_not_a_subject_identifier():
    frame = make_repeated_subjects_frame()
    frame = frame.assign(c=(frame["c"] - 95) ** 2).sample(frac=1, random_state=0)
    assert run_check_on_frame(repeated_subjects, frame) == []


def test_ordinary_category_is_not_made_critical_by_its_target_encoding():
    frame = make_orders_frame(class_count=0).rename(columns={"shop": "colour", "agent": "shade"})
    assert Severity.CRITICAL not in [finding.severity for finding in run_check_on_frame(repeated_subjects, frame)]
