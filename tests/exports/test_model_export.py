"""Test that the exported model and its predict.py write what --score writes."""

import io
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import diagnostics
from diagnostics import InputError
from diagnostics.cli.main import main
from diagnostics.data.matrix import ALL_ROWS
from diagnostics.exports.csv_export import to_csv_bytes
from diagnostics.exports.model_export import archive, predict
from diagnostics.exports.model_export.disclosure import describe_training_data
from tests.helpers import REPOSITORY_ROOT, forbid_fits, make_audit, make_signal_frame, make_special_character_frame
from tests.pages.driver import AppDriver
from tests.storage.test_audit_archive import reload_with_modified_result

ROW_COUNT = 240


def make_business_frame(task, seed=0):
    """Return a frame with zoned dates, a many-label category, rank-coded values and missing values."""
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp("2021-01-01", tz="Europe/Paris") + pd.to_timedelta(rng.integers(0, 20_000, ROW_COUNT), "h")
    shop, amount = rng.integers(0, 15 + 3 * seed, ROW_COUNT), rng.normal(size=ROW_COUNT).round(2)
    ticks = rng.integers(0, 40 + 10 * seed, ROW_COUNT)
    signal = amount + shop % 3 + dates.hour / 12 + ticks / 20 + rng.normal(size=ROW_COUNT)
    frame = pd.DataFrame(
        {
            "when": dates.astype(str),
            "shop": [f"shop {code}" for code in shop],
            "region": rng.choice(["NA", "None", "007", "Asia", " asia", "new"][: 5 + seed], ROW_COUNT),
            "amount": amount,
            "probability": 1e9 + ticks / 4,  # float32 merges these, and the name collides with an output
        }
    )
    targets = {
        "binary": np.where(signal > 3.8, "yes", "no"),
        "multiclass": pd.qcut(signal, 3, ["low", "=mid", "high"]).astype(str),
        "regression": 1000 * signal,
    }
    return frame.mask(rng.random(frame.shape) < 0.05).assign(y=targets[task])


def write_csv(frame, path, **options):
    frame.to_csv(path, index=False, **options)
    return path


def extract_export(audit, directory):
    diagnostics.export_model(audit, directory / "model.zip")
    with zipfile.ZipFile(directory / "model.zip") as file:
        file.extractall(directory)
    return directory


def assert_same_scored_rows(actual_content, expected_content):
    """Assert that two CSV files have the same header and text, apart from the last digits of their numbers."""
    actual, expected = (
        pd.read_csv(io.BytesIO(content), header=None, dtype=object, keep_default_na=False).to_numpy()
        for content in (actual_content, expected_content)
    )
    assert actual.shape == expected.shape
    differs = actual != expected
    np.testing.assert_allclose(actual[differs].astype(float), expected[differs].astype(float), rtol=1e-12, atol=1e-15)


def assert_export_matches_score(audit, input_path):
    directory = extract_export(audit, input_path.parent)
    predict.score_file(input_path, directory / "scored.csv", directory)
    assert_same_scored_rows((directory / "scored.csv").read_bytes(), to_csv_bytes(audit.score(input_path).table))


@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        ("tree", "binary", {"class_weight": "balanced", "positive": "no"}),
        ("tree", "regression", {"feature_encoding": "ordinal"}),
        ("bagging", "multiclass", {"max_samples": 0.5}),
        ("forest", "binary", {"class_weight": "balanced", "min_samples_leaf": 3}),
        ("forest", "regression", {"time": "when"}),
        ("extra-trees", "multiclass", {"class_weight": "balanced"}),
        ("extra-trees", "regression", {}),
        ("linear", "multiclass", {"class_weight": "balanced"}),
        ("linear", "regression", {}),
        ("boosting", "binary", {"class_weight": "balanced", "max_depth": 2}),
        ("boosting", "regression", {"max_depth": 2}),
    ],
)
def test_script_matches_score(tmp_path, model, task, settings):
    source = write_csv(make_business_frame(task), tmp_path / "train.csv")
    audit = make_audit(source, "y", model=model, trees=8, folds=2, **settings)
    assert audit.dataset.get_feature("probability").rank_values is not None
    assert_export_matches_score(audit, write_csv(make_business_frame(task, seed=1), tmp_path / "new.csv"))
    assert not audit.is_test_set_open


def test_command_exports_script_that_runs_without_the_package(tmp_path, capsys):
    source = str(write_csv(make_special_character_frame(), tmp_path / "train.csv"))
    outputs = ["--score", source, str(tmp_path / "expected.csv"), "--export-model", str(tmp_path / "model.zip")]
    flags = ["--target", "<i>y</i>", "--trees", "8", "--only", "threshold", "--max-fpr", "0.2"]
    assert main(["run", source, *flags, *outputs]) == 0
    assert "holds training labels" in capsys.readouterr().err
    with zipfile.ZipFile(tmp_path / "model.zip") as file:
        file.extractall(tmp_path)
    (tmp_path / "diagnostics.py").write_text("raise ImportError")  # the script's directory is first on sys.path

    def run_script(input_path):
        command = [sys.executable, "predict.py", input_path, "actual.csv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run_script(source).returncode == 0
    assert_same_scored_rows((tmp_path / "actual.csv").read_bytes(), (tmp_path / "expected.csv").read_bytes())
    failure = run_script(write_csv(make_special_character_frame().drop(columns="a.b"), tmp_path / "short.csv"))
    assert (failure.returncode, failure.stderr) == (1, "Error: Column 'a.b' is missing, and the model needs it.\n")


def make_formatted_frame():
    """Return a regression frame in which each column needs another parsing rule."""
    rng = np.random.default_rng(0)

    def format_values(format_value, *extra_values):
        return [*extra_values * 4, *map(format_value, rng.integers(1, 60, ROW_COUNT - 4 * len(extra_values)).tolist())]

    def format_dates(date_format, *extra_values):
        start = pd.Timestamp("1968-01-01")
        return format_values(lambda n: (start + pd.Timedelta(hours=499 * n)).strftime(date_format), *extra_values)

    columns = {
        "percent": format_values(lambda n: f"{n}.90%", "n.a."),
        "price": format_values(lambda n: f"${n},200", "($1,200)", "$ -"),
        "weight": format_values(lambda n: f"{n} kg", "pending"),
        "level": format_values(str, "<0.5", ">70", "80+", "-999", "-200.0", "inf"),
        "large": format_values(lambda n: str(2**60 + n), ""),
        "clock": format_values(lambda n: f"{n % 12 + 1}:{n:02} {'AP'[n % 2]}M"),
        "race": format_values(lambda n: f"{n}:07.5"),
        "duration": format_values(lambda n: f"{n % 3}h {n}m", "PT5M"),
        "day first": format_dates("%d/%m/%Y %H:%M", "31/12/9999 00:00", "0000-00-00"),
        "short year": format_dates("%m/%d/%y"),
        "named month": format_dates("%d-%b-%y"),
        "abbreviated zone": format_dates("%Y-%m-%d %H:%M EST"),
        "named zone": format_dates("%Y-%m-%d %H:%M Asia/Tokyo"),
        "offset": format_dates("%a, %d %b %Y %H:%M:%S GMT+2"),
        "serial": format_values(lambda n: str(45_000 + n)),
        "code": format_values(lambda n: f"{n % 12:03}", "?", "-200.0"),
        "case": format_values(lambda n: ["a", "A", "N/A"][n % 3]),
        "answer": format_values(lambda n: ["yes", "no"][n % 2]),
        "bit": format_values(lambda n: str(n % 2)),
    }
    return pd.DataFrame(columns).assign(y=rng.normal(size=ROW_COUNT))


@pytest.fixture(scope="module")
def formatted_audit(tmp_path_factory):
    """A linear model, whose predictions change with any parsed value."""
    source = write_csv(make_formatted_frame(), tmp_path_factory.mktemp("formats") / "train.csv")
    options = {"missing": ["-200"], "not_missing": ["N/A"], "keep_case": ["case"], "kinds": {"serial": "date"}}
    audit = make_audit(source, "y", model="linear", folds=2, sentinels={"level": -999}, **options)
    assert len(audit.dataset.features) == len(audit.table.columns) - 1
    return audit


@pytest.mark.parametrize("settings", [{}, {"feature_encoding": "ordinal"}], ids=["local", "utc"])
def test_script_parses_the_audited_formats(tmp_path, formatted_audit, settings):
    frame = make_formatted_frame()
    frame["answer"], frame["bit"] = frame["answer"] == "yes", frame["bit"].map({"0": "F", "1": "T"})
    frame["code"] = frame["code"].str.removeprefix("0")
    frame = frame.rename(columns={"price": " PRICE"})
    assert_export_matches_score(formatted_audit.with_settings(**settings), write_csv(frame, tmp_path / "new.csv"))


@pytest.fixture(scope="module")
def formatted_export(tmp_path_factory, formatted_audit):
    return extract_export(formatted_audit, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("percent", "0.089"),
        ("price", "€1,200"),
        ("price", "$1,5"),
        ("weight", "12 lb"),
        ("level", "1_000"),
        ("level", "5%"),
        ("clock", "630"),
        ("day first", "01/13/1970 10:00"),
        ("offset", "01/02/1970"),
        ("short year", "today"),
    ],
)
def test_script_rejects_another_format(tmp_path, formatted_export, column, text):
    input_path = write_csv(make_formatted_frame().assign(**{column: text}), tmp_path / "new.csv")
    with pytest.raises(ValueError, match=f"^Column '{column}'"):
        predict.score_file(input_path, tmp_path / "scored.csv", formatted_export)
    assert not (tmp_path / "scored.csv").exists()


def test_script_rejects_short_row_and_overwriting_its_input(tmp_path, formatted_export):
    input_path = tmp_path / "new.csv"
    input_path.write_text("a,b\n1,2\n3\n")
    with pytest.raises(ValueError, match="Row 2 has 1 fields"):
        predict.score_file(input_path, tmp_path / "scored.csv", formatted_export)
    with pytest.raises(ValueError, match="another file"):
        predict.score_file(input_path, input_path, formatted_export)


def test_script_reads_decimal_commas_in_a_legacy_encoding(tmp_path):
    frame = make_signal_frame(ROW_COUNT).rename(columns={"a": "Größe"}).assign(**{"": None})  # a trailing separator
    source = write_csv(frame, tmp_path / "train.csv", sep=";", decimal=",", encoding="cp1252")
    assert_export_matches_score(make_audit(source, "y", model="tree"), source)


def test_script_distinguishes_the_label_na_from_the_unquoted_na_of_r(tmp_path):
    regions = ['"NA"', "NA", '"EU"']
    lines = [f"{regions[index % 3]},{index / 7},{index % 3 + index / 500}" for index in range(ROW_COUNT)]
    source = tmp_path / "train.csv"
    source.write_text("\n".join(['"region","x","y"', *lines]))
    assert_export_matches_score(make_audit(source, "y", model="linear"), source)


@pytest.mark.parametrize("name", ["format-1/time", "format-1/multiclass", "format-2/time-split", "format-2/test-file"])
def test_audit_in_a_released_format_exports(tmp_path, name):
    audit = diagnostics.load(REPOSITORY_ROOT / "tests" / "storage" / f"{name}.forestaudit")
    assert_export_matches_score(audit, write_csv(audit.dataset.train.head(100), tmp_path / "new.csv"))


def test_exported_forest_equals_one_that_scikit_learn_fits(tmp_path):
    audit = make_audit(make_signal_frame(ROW_COUNT), trees=5, max_samples=0.8)
    exported = skops.io.load(extract_export(audit, tmp_path) / "model.skops", trusted=predict.TRUSTED_TYPES)
    matrix = audit.dataset.matrix.encode_fold(ALL_ROWS)
    expected = audit.context.get_model().build_sklearn_estimator().fit(matrix.x, matrix.y)
    assert exported.get_params() == expected.get_params()
    np.testing.assert_allclose(exported.feature_importances_, expected.feature_importances_)
    np.testing.assert_array_equal(exported.estimators_samples_, expected.estimators_samples_)
    for name in ("children_left", "children_right", "feature", "n_node_samples", "value", "max_depth"):
        np.testing.assert_allclose(getattr(exported[4].tree_, name), getattr(expected[4].tree_, name), atol=1e-12)


def test_export_that_differs_from_the_audited_model_is_not_written(tmp_path, monkeypatch):
    audit = make_audit(make_signal_frame(ROW_COUNT), trees=5)
    other_model = LogisticRegression().fit(audit.dataset.matrix.x, audit.dataset.y)
    monkeypatch.setattr(archive, "build_fitted_estimator", lambda _: other_model)
    with pytest.raises(InputError, match="differs from the audited model"):
        diagnostics.export_model(audit, tmp_path / "model.zip")
    assert not list(tmp_path.iterdir())


def test_user_model_is_rejected_before_any_fit(tmp_path, monkeypatch, capsys):
    forbid_fits(monkeypatch)
    frame = make_signal_frame(ROW_COUNT)
    with pytest.raises(InputError, match="your own model's estimator"):
        diagnostics.export_model(make_audit(frame, estimator=LogisticRegression()), tmp_path / "model.zip")
    source = str(write_csv(frame, tmp_path / "train.csv"))
    assert main(["run", source, "--target", "y", "--model-scores", "a", "--export-model", str(tmp_path / "m")]) == 2
    assert "your own model's score columns" in capsys.readouterr().err


def test_unmet_threshold_rule_raises_the_error_of_score(tmp_path):
    frame = make_signal_frame(ROW_COUNT)[["c", "d", "y"]]
    audit = make_audit(frame, model="tree")
    audit.update_threshold_rule(min_precision=0.99)
    with pytest.raises(InputError) as score_error:
        audit.score(frame)
    with pytest.raises(InputError) as export_error:
        diagnostics.export_model(audit, tmp_path / "model.zip")
    assert str(export_error.value) == str(score_error.value)


def test_disclosure_names_the_columns_whose_training_data_is_exported():
    audit = make_audit(make_business_frame("binary"), keep=["probability"])
    text = describe_training_data(audit)
    assert "every training label of “shop” and “region”" in text
    assert "mean target of each label of “shop”," in text
    assert "every distinct training value of “probability”" in text
    assert "mean target" not in describe_training_data(audit.with_settings(model="linear"))


def test_report_page_offers_the_model_or_the_reason():
    driver = AppDriver(make_signal_frame(120)[["c", "d", "y"]].round()).visit_page("Report")
    assert "holds training labels" in driver.text
    driver.app_test.button("download:model.zip").click().run()
    assert driver.app_test.session_state["download tickets"]
    driver.workspace.audit.update_threshold_rule(min_precision=0.99)
    assert "cannot be met" in driver.wait_until_idle().text
    assert "download:model.zip" not in [button.key for button in driver.app_test.button]


def test_reopened_audit_whose_refit_differs_is_not_exported(tmp_path):
    audit = make_audit(make_signal_frame())
    audit.threshold()
    modified_audit = reload_with_modified_result(
        audit, "held_out", lambda predictions: replace(predictions, outputs=predictions.outputs * 0.9)
    )
    with pytest.raises(InputError, match="would not be the audited model"):
        diagnostics.export_model(modified_audit, tmp_path / "model.zip")
