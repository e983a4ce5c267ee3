"""The attributes that docs/python.md shows are a released interface."""

import re
from operator import attrgetter

import pytest

from tests.helpers import REPOSITORY_ROOT, make_audit, make_signal_frame

ATTRIBUTES_BY_METHOD = {
    "findings": "findings checks score honest_score rests_on question test_score mend_all",
    "models": "scores folds differences sizes",
    "depth": "curves choices advice",
    "oob": "scores verdicts by_trees votes",
    "importance": "table repeats clusters",
    "threshold": "cut.recall plain test promise curve",
    "tuning": "cells gain confirmation settings_of best",
    "leaf_curve": "table chosen against_last",
    "small_tree": "nodes",
}


@pytest.fixture(scope="module")
def audit():
    return make_audit(make_signal_frame(200), trees=5, folds=2, protected=["d"])


@pytest.mark.parametrize("method", ATTRIBUTES_BY_METHOD)
def test_a_result_has_its_documented_attributes(audit, method):
    names = ATTRIBUTES_BY_METHOD[method].split()
    assert len([attrgetter(name)(getattr(audit, method)()) for name in names]) == len(names)


def test_nested_results_have_their_documented_attributes(audit):
    scored, (column,) = audit.score(make_signal_frame(50, seed=1)), audit.protected().columns
    assert all(hasattr(scored, name) for name in ("table", "flagged", "unfamiliar")) and not scored.changes.harmful
    assert all(hasattr(column, name) for name in ("table", "gaps", "stand_ins"))
    assert audit.small_tree(1).nodes[1].rule[0].selects(audit.table.frame).any()


def test_an_audit_has_every_method_in_the_manual(audit):
    method_table = (REPOSITORY_ROOT / "docs" / "python.md").read_text().split("| method | gives |")[1]
    first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", method_table))
    methods = re.findall(r"`(\w+)\(", first_column)
    assert len(methods) > 25 and [name for name in methods if not hasattr(audit, name)] == []
