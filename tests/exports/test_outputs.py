import csv
import io
import re
import runpy
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import diagnostics
from diagnostics.data.samples import churn
from diagnostics.exports.csv_export import to_csv_bytes
from diagnostics.exports.provenance import list_general_cautions
from diagnostics.exports.report import _build_provenance_table, render_audit_report
from diagnostics.views.data import build_dataset_view
from tests.helpers import make_audit, make_signal_frame, make_special_character_frame

SCRIPT_CASES = {
    "special characters": (make_special_character_frame, {}),
    "duplicate rows, few trees": (
        lambda: pd.concat([make_signal_frame(), make_signal_frame()[:150]]),
        {"trees": 5, "metric": "f1"},
    ),
    "multiclass with a time split": (
        lambda: make_signal_frame().assign(y=lambda frame: frame["a"].round().clip(-1, 1)),
        {"time": "d", "model": "extra-trees"},
    ),
    "regression": (lambda: make_signal_frame(is_regression=True), {"metric": "rmse", "max_samples": 0.5}),
    "regression, mostly zero": (
        lambda: make_signal_frame(3000, is_regression=True).assign(y=lambda frame: frame["y"].clip(1) - 1),
        {},
    ),
    "regression with an outlier": (
        lambda: make_signal_frame(is_regression=True).assign(y=lambda frame: frame["y"].mask(frame.index == 3, 1e6)),
        {},
    ),
    "one feature with missing values": (
        lambda: make_signal_frame()[["a", "y"]].assign(a=lambda frame: frame["a"].mask(frame["a"] > 1)),
        {},
    ),
    "one tree": (make_signal_frame, {"model": "tree", "max_depth": 3, "metric": "brier"}),
}


def run_reproduction_script(audit, output_directory, capsys):
    """Export and run the reproduction script, and return its "name: value" output lines as a dictionary."""
    diagnostics.write_script(audit, output_directory / "s.zip")
    zipfile.ZipFile(output_directory / "s.zip").extractall(output_directory)
    assert "diagnostics" not in (output_directory / "reproduce.py").read_text()
    runpy.run_path(str(output_directory / "reproduce.py"))
    return dict(re.findall(r"^(\w.*?): (.*)$", capsys.readouterr().out, re.MULTILINE))


def test_script_with_class_weights_approximates_the_score_and_prints_a_caveat(tmp_path, capsys):
    audit = make_audit(make_signal_frame(), class_weight="balanced")
    output = run_reproduction_script(audit, tmp_path, capsys)
    assert float(output["CV roc_auc"]) == pytest.approx(audit.findings().score.mean, abs=0.01)
    assert "another seed" in output["With class weights"]


@pytest.mark.parametrize("case", SCRIPT_CASES)
def test_script_reproduces_scores_without_importing_diagnostics(case, tmp_path, capsys):
    make_frame, settings = SCRIPT_CASES[case]
    audit = make_audit(make_frame(), **settings)
    audit.open_test()
    output, metric = run_reproduction_script(audit, tmp_path, capsys), audit.context.metric.name
    assert float(output[f"CV {metric}"]) == pytest.approx(audit.context.start_cv().result().scores[metric].mean())
    if audit.context.get_model_spec().bootstrap:
        assert float(output[f"OOB {metric}"]) == pytest.approx(
            audit.context.start_oob().result().scores_by_tree_count[metric][-1]
        )
    if audit.dataset.classes:
        for line, point in (("At the threshold", audit.threshold().cut), ("On the test set", audit.threshold().test)):
            assert output[line] == f"tp={point.tp} fp={point.fp} fn={point.fn} tn={point.tn}"


def test_csv_escapes_formulas_but_not_negative_numbers():
    frame = pd.DataFrame(
        {"=h": ["=1+1", "@x", " -2+3", "-4.5", "\t=a", 'q"\nr'], "n": [-1.5] * 6, "k": pd.Categorical(["+cmd"] * 6)}
    )
    header, *rows = csv.reader(io.StringIO(to_csv_bytes(frame).decode("utf-8-sig"), newline=""))
    assert header == ["'=h", "n", "k"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "' -2+3", "-4.5", "'\t=a", 'q"\nr']
    assert rows[0][1:] == ["-1.5", "'+cmd"]


def test_report_includes_provenance_and_omits_data_rows_by_default():
    frame = churn(600).assign(ticket=7_654_000 + np.arange(600))
    audit = make_audit(frame, "churned")
    audit.explain_row(audit.dataset.train.index[0])
    report = render_audit_report(audit)
    assert len(report.encode()) < 3_000_000
    assert report.index("<h2>Verdict") < report.index("<h2>Models")
    assert all(
        text in report
        for text in (audit.table.sha256, "scikit-learn", "model_seed", "has not been opened", "customer_id")
    )
    body = report.split("<script>")[0].split("<body>")[1].replace("0.7654", "")
    assert not re.search(r"C000\d{3}|7,?654,?\d{3}\b|<h2>One row", body)
    report_with_rows = render_audit_report(audit, with_rows=True)
    assert all(text in report_with_rows for text in ("C000001", "<h2>One row"))


def test_score_table_formats_each_metric_with_its_own_precision():
    audit = make_audit(make_signal_frame(is_regression=True).assign(y=lambda frame: frame["y"] * 1e5))
    score_table = audit.runner.build_view(audit.runner.build_request("residuals")).tables[0]
    assert f"{audit.residuals().scores['r2']:.3f}" in score_table.format_rows()[0]


@pytest.fixture(scope="module")
def churn_audit():
    return make_audit(churn(800))


def test_scored_rows_match_scikit_learn_and_preserve_input_values(churn_audit, tmp_path):
    audit = churn_audit
    matrix, new_rows = audit.context.matrix, audit.dataset.train[:50].drop(columns="churned")
    new_rows.assign(region=new_rows["region"].str.upper(), zip="00123").iloc[:, ::-1].to_csv(
        tmp_path / "n.csv", sep=";", decimal=",", index=False
    )
    scored = audit.score(tmp_path / "n.csv")
    expected = RandomForestClassifier(20, random_state=0).fit(matrix.x, matrix.y).predict_proba(matrix.x[:50])[:, 1]
    np.testing.assert_allclose(scored.table["probability"], expected)
    assert list(scored.table["flag"]) == list(expected >= audit.threshold().cut.value)
    assert (scored.table["zip"][0], scored.table["region"].str.isupper().all()) == ("00123", True)
    assert not scored.unfamiliar[["unseen", "outside", "unreadable"]].any(axis=None)


def test_scoring_counts_unfamiliar_values_and_rejects_missing_columns(churn_audit):
    audit, new_rows = churn_audit, churn(800)[:4]
    new_rows = new_rows.assign(region=["moon", "mars", "north", None], age=[200, 30, 30, "old"])
    counts = audit.score(new_rows).unfamiliar.set_index("column")
    assert (counts["unseen"]["region"], counts["outside"]["age"], counts["unreadable"]["age"]) == (2, 1, 1)
    with pytest.raises(diagnostics.InputError, match="“age” and “region”"):
        audit.score(new_rows.drop(columns=["age", "region"]))


def test_regression_prediction_intervals_have_nominal_coverage():
    audit = make_audit(make_signal_frame(is_regression=True))
    for table in (audit.score(make_signal_frame(500, 1, is_regression=True)).table, audit.predictions()):
        assert table["y"].between(table["low"], table["high"]).mean() == pytest.approx(0.9, abs=0.06)
    assert list(audit.predictions()["row"] - 1) == sorted(audit.dataset.train.index)


def test_scores_stay_aligned_with_rows_when_total_rows_are_skipped(tmp_path):
    audit = make_audit(make_signal_frame().assign(k=["N", "S"] * 300)[["k", "a", "y"]])
    (tmp_path / "n.csv").write_text("k,a\nN,-2\nN,-2.5\nN Total,-4.5\nS,2.5\n")
    table = audit.score(tmp_path / "n.csv").table
    assert (list(table["a"]), list(table["probability"] > 0.5)) == (["-2", "-2.5", "2.5"], [False, False, True])


def make_three_class_frame():
    return (
        make_signal_frame()
        .assign(shop=["north", "south"] * 300, z=lambda frame: frame["a"].round().clip(-1, 1))
        .drop(columns="y")
    )


def render_report_sections(audit, **options):
    """Render the report, and map each section's title to its HTML."""
    return dict(re.findall(r"<h2>(.*?)</h2>(.*?)</section>", render_audit_report(audit, **options), re.DOTALL))


def test_report_includes_viewed_analyses_for_the_flagged_class(tmp_path):
    audit = make_audit(make_three_class_frame())
    assert not {"Rates by level", "One column", "One row"} & set(render_report_sections(audit, with_rows=True))
    audit.threshold(label="0")
    audit.rates_by("shop")
    audit.ask("dependence", feature="b", label="1")
    audit.explain("1")
    audit.explain_row(audit.dataset.train.index[0], label="1")
    diagnostics.save(audit, tmp_path / "a")
    for report in (
        render_report_sections(audit_variant, with_rows=True)
        for audit_variant in (audit, diagnostics.load(tmp_path / "a"))
    ):
        assert "By “shop”" in report["Rates by level"]
        for title in ("Threshold", "All rows", "One column", "One row"):
            assert set(re.findall("probability of “(.*?)”", report[title])) == {"0"}


def test_report_shows_the_error_of_an_invalidated_optional_analysis():
    audit = make_audit(make_signal_frame().assign(a=0.0, b=1.0), max_depth=1)
    audit.rates_by("c")
    assert audit.threshold(min_precision=1).cut is None
    assert "cannot be met" in render_report_sections(audit)["Rates by"]


def test_sample_is_reported_only_if_one_is_drawn():
    frame = make_signal_frame(300)
    frame.loc[:99, "y"] = np.nan
    cautions = [" ".join(list_general_cautions(make_audit(frame, sample_rows=size))) for size in (150, 250)]
    assert ["use a sample" in text for text in cautions] == [True, False]


def test_provenance_has_zero_read_options_and_the_default_leaf_size(tmp_path):
    frame = make_signal_frame(300, is_regression=True)
    frame.assign(y=(frame["y"] - 1.5).clip(0).round()).to_csv(path := tmp_path / "t.csv", index=False)
    audit = make_audit(path, "y", footer_rows=0, metric="poisson_deviance", task="regression")
    values = dict(_build_provenance_table(audit).frame.to_numpy())
    assert values["read with footer_rows"] == "0"
    assert values["min_samples_leaf"] == str(audit.context.get_model_spec().min_samples_leaf) != "1"


def test_sentinel_on_a_category_is_reported_as_having_no_effect():
    frame = make_signal_frame(300).assign(region=["north", "south", "-1"] * 100)
    audit = make_audit(frame, "y", sentinels={"region": -1})
    assert any("no effect on “region”" in note for note in build_dataset_view(audit.dataset, audit.settings).notes)
