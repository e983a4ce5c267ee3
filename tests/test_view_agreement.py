"""On public tables, each page's sentence, chart and table say the same thing."""

import re
from dataclasses import replace

import pytest

from diagnostics.views import charts
from diagnostics.views.oob import _build_tree_count_chart
from tests.helpers import get_public_data_path, make_audit

CASES = {
    "german credit": ("german_credit.csv", None, {}),
    "shallow german credit": ("german_credit.csv", None, {"max_depth": 2}),
    "one tree on penguins": ("penguins.csv", "species", {"model": "tree"}),
    "titanic": ("titanic3.csv", "survived", {"exclude": ["boat", "body"], "metric": "log_loss"}),
    "house prices": ("house_prices.csv", "SalePrice", {"sample_rows": 600}),
    "bike days in order": ("bike_day.csv", "cnt", {"exclude": ["casual", "registered"], "time": "dteday"}),
}
MAX_TREE_HEIGHT = 560  # pixels: a 720-pixel screen, less the sentence and the chart's title


@pytest.fixture(scope="module", params=CASES)
def audit(request):
    file_name, target, settings = CASES[request.param]
    return make_audit(get_public_data_path(file_name), target or "class", trees=30, **settings)


def build_view(audit, name):
    return audit.runner.build_view(audit.runner.build_request(name))


def list_chart_records(chart, *fields):
    """Return the chart's data records that have all of `fields`."""
    return [record for records in chart.spec["datasets"].values() for record in records if record.keys() >= set(fields)]


def test_importance_count_matches_the_table_and_the_solid_bars(audit):
    view = build_view(audit, "importance")
    table = view.tables[0].frame.set_index("Column")
    table = table[~table.index.str.endswith("(probe)")]
    passing = table[table["Beats noise"] == "yes"]
    assert (passing["Permutation"] >= 0).all()
    assert set(re.findall(r"(\d+) of \d+ columns beat noise", " ".join([view.headline, *view.notes]))) == {
        str(len(passing))
    }
    for bar in list_chart_records(view.charts[0][0], "opacity"):
        assert (bar["colour"] == charts.PROBE_COLOR) == bar["name"].endswith("(probe)")
        if bar["name"] in table.index:
            assert (bar["opacity"] == 1) == (bar["name"] in passing.index)


def test_overfitting_sentence_matches_the_table_and_the_current_limit(audit):
    view = build_view(audit, "depth")
    phrases = {"yes": "overfits beyond", "perhaps": "may overfit", "no": "does not overfit"}
    status = view.tables[0].frame["Overfits as it is set"].iloc[0]
    assert [key for key, phrase in phrases.items() if phrase in view.headline] == [status]
    assert "could be chance" not in view.headline or status != "yes"
    assert "imit the depth to" not in view.headline or not audit.settings.max_depth


def test_oob_dot_is_inside_its_band_exactly_when_the_scores_agree(audit):
    view = build_view(audit, "oob")
    records = list_chart_records(view.charts[1][0], "low", "high")
    bands = {record["label"]: record for record in records if "value" not in record}
    for _, row in view.tables[0].frame.iterrows():
        band = bands[row["Model"]]
        assert (band["low"] <= row["Difference"] <= band["high"]) == (row["Answer"] == "agree")


def test_last_tree_count_is_never_marked_as_enough(audit):
    result = audit.oob()
    for verdict in result.verdicts:
        specs = [
            _build_tree_count_chart(result, replace(verdict, enough_trees=count)).spec
            for count in (verdict.tree_count - 1, verdict.tree_count)
        ]
        assert ["enough" in str(spec) for spec in specs] == [True, False]


def test_oob_score_has_settled_where_trees_are_enough(audit):
    result, metric = audit.oob(), audit.context.metric
    for verdict in result.verdicts:
        curve = result.by_trees[result.by_trees["model"] == verdict.model].set_index("trees")["oob"]
        shortfall = metric.sign * (verdict.oob - curve[verdict.enough_trees or verdict.tree_count])
        assert shortfall <= metric.compute_margin(verdict.oob)


def test_tuning_names_the_score_that_its_chart_shows(audit):
    result, view = audit.tuning(), build_view(audit, "tuning")
    assert view.charts[0][0].title.startswith("Cross-validated" if result.oob_skip_reason else "Out-of-bag")
    if "gains nothing clear" in view.headline:
        assert ("out-of-bag" in view.headline) == (not result.oob_skip_reason)


def test_small_tree_fits_the_screen(audit):
    assert build_view(audit, "small_tree").charts[0][0].spec["height"] <= MAX_TREE_HEIGHT


def test_long_label_keeps_its_start_and_its_end():
    name = "How satisfied were you overall with the speed of the delivery of your most recent order, in 2024"
    (label,) = charts.wrap_labels([name])
    assert label.startswith("How satisfied were you") and "speed" in label and label.endswith("in 2024")


def test_headline_calls_a_tree_count_enough_only_if_the_chart_marks_it(audit):
    view = build_view(audit, "oob")
    if "has no OOB score" not in view.headline:
        assert ("enough" in view.headline) == ("enough" in str(view.charts[0][0].spec))
