import re

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from diagnostics.analyses.conditions import format_conditions
from diagnostics.data.samples import churn
from tests.helpers import make_audit


def evaluate_printed_rule(rule_text, frame):
    """Return the index labels of the rows of `frame` that `rule_text` selects, by parsing only that text."""
    is_selected, dates = pd.Series(True, frame.index), frame["joined"].dt
    frame = frame.assign(weekday=dates.day_name(), day_of_month=dates.day, time_of_year=100 * dates.month + dates.day)
    rule_text = re.sub(r"joined \((.*?)\)", lambda match: match[1].replace(" ", "_"), rule_text)
    rule_text = re.sub(r"\d+ [A-Z][a-z]{2}\b", lambda match: f"{pd.Timestamp(match[0] + ' 2020'):%-m%d}", rule_text)
    for text in rule_text.split(" and "):
        clause = text.removeprefix("(").removesuffix(" or missing)")
        name = next(token for token in clause.split() if token in frame)
        values = frame[name]
        if " is " in clause:
            predicate = clause.split(" is ")[1]
            is_match = {"missing": values.isna(), "present": values.notna()}.get(
                predicate, values.isin(re.findall("“(.*?)”", predicate))
            )
        else:
            is_match = frame.eval(re.sub(r"(\d{4}-\d\d-\d\d)", r"'\1'", clause.replace("≤", "<=")))
        is_selected &= is_match | (values.isna() & (clause != text))
    return set(frame.index[is_selected])


@pytest.mark.parametrize("seed", range(3))
def test_printed_rule_selects_exactly_the_rows_of_its_leaf(seed):
    rng = np.random.default_rng(seed)
    frame = churn(900, seed).drop(columns="customer_id")
    frame = frame.assign(
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, 900), "D"), tiny=rng.random(900) * 1e-9
    )
    for name in ("monthly_fee", "contract", "tenure_months"):
        frame[name] = frame[name].mask(rng.random(900) < 0.15)
    audit = make_audit(frame, "churned")
    matrix, raw = audit.context.matrix, frame.loc[audit.dataset.train.index]
    leaf_indices = DecisionTreeClassifier(max_depth=6, random_state=0).fit(matrix.x, matrix.y).apply(matrix.x)
    leaves = {index: node for index, node in enumerate(audit.small_tree(6).nodes) if node.is_leaf}
    assert set(leaves) == set(leaf_indices)
    for index, node in leaves.items():
        rule_text = format_conditions(node.rule)
        assert evaluate_printed_rule(rule_text, raw) == set(raw.index[leaf_indices == index]), rule_text
        assert (node.row_count, node.value[1]) == (
            (leaf_indices == index).sum(),
            pytest.approx(matrix.y[leaf_indices == index].mean()),
        )
