import json
import os
import re
import subprocess
import sys
from signal import SIGINT

import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from skops import io as skops

import diagnostics
from diagnostics.cli.main import main
from diagnostics.ui.registry import WorkspaceRegistry
from tests.helpers import forbid_fits, make_signal_frame

DOCUMENTED_KEYS = {
    "models": {"model", "metric", "mean", "folds"},
    "depth": {"model", "metric", "depth", "train", "cv"},
    "oob": {"model", "metric", "oob", "cv", "agrees"},
    "importance": {"feature", "probe", "metric", "mdi", "permutation", "shap", "beats_noise"},
    "findings": {"code", "severity", "columns", "message"},
    "tuning": {"max_features", "min_samples_leaf", "metric", "score"},
}


@pytest.fixture
def input_csv(tmp_path, monkeypatch):
    """Write t.csv, with a target y and an identifier column, to a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    make_signal_frame(300).assign(key=range(300)).to_csv("t.csv", index=False)


def run_audit_command(*flags):
    """Run `forest-audit run` on t.csv in this process, and return the exit status."""
    return main(["run", "t.csv", "--target", "y", "--trees", "30", *flags])


def parse_strict_json(text):
    """Parse JSON, and fail the test on NaN or Infinity."""
    return json.loads(text, parse_constant=pytest.fail)


def test_json_has_the_documented_keys_and_is_the_only_stdout_output(input_csv, capsys):
    assert (
        run_audit_command(
            "--json", "-", "--only", ",".join([*DOCUMENTED_KEYS, "threshold"]), "--max-fpr", "0.2", "--open-test"
        )
        == 0
    )
    document = parse_strict_json(capsys.readouterr().out)
    assert all(keys <= set(document[name][0]) for name, keys in DOCUMENTED_KEYS.items())
    assert {"name", "kind", "missing", "distinct", "min", "max", "mean"} <= set(document["data"]["columns"][0])
    assert document["threshold"]["fpr"] <= 0.2
    assert {"fpr", "recall", "precision"} <= set(document["threshold"]["test"])


@pytest.mark.usefixtures("use_default_boosting")
def test_single_core_cli_json_equals_api_json(input_csv):
    command = [sys.executable, "-m", "diagnostics.cli", "run", "t.csv", "--target", "y", "--trees", "70", "--json", "-"]
    single_core_environment = {"FOREST_AUDIT_WORKERS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=os.environ | single_core_environment, capture_output=True, check=True).stdout
    assert parse_strict_json(output) == diagnostics.to_json(diagnostics.audit("t.csv", "y", trees=70))


def test_run_writes_all_outputs_and_saved_audit_prints_the_same_summary(task_table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task_table.to_csv("t.csv", index=False)
    outputs = [
        "--html",
        "r.html",
        "--save",
        "s",
        "--script",
        "s.zip",
        "--predictions",
        "p.csv",
        "--score",
        "t.csv",
        "n.csv",
    ]
    assert main(["run", "t.csv", "--target", task_table.columns[-1], "--trees", "5", "--folds", "3", *outputs]) == 0
    summary = capsys.readouterr().out
    assert all(f"\n{title}: " in summary for title in ("Findings", "Models", "Overfitting", "OOB vs CV", "Importance"))
    assert len(pd.read_csv("n.csv")) == len(task_table)
    assert main(["run", "s"]) == 0
    assert capsys.readouterr().out == summary


def test_only_flag_omits_other_steps(input_csv, capsys):
    run_audit_command("--only", "threshold", "--json", "-")
    document = parse_strict_json(capsys.readouterr().out)
    assert not set(DOCUMENTED_KEYS) & set(document)
    assert "test" not in document["threshold"]


def test_fail_on_exits_with_1_at_or_above_the_severity(input_csv):
    assert run_audit_command("--only", "models", "--fail-on", "critical") == 0
    assert run_audit_command("--only", "findings", "--fail-on", "warning", "--keep", "key") == 1
    make_signal_frame(300).assign(leak=lambda frame: frame["y"]).to_csv("t.csv", index=False)
    assert run_audit_command("--only", "findings", "--fail-on", "critical") == 1


def test_inspect_prints_read_options_and_applies_overrides(input_csv, capsys):
    assert main(["inspect", "t.csv"]) == 0
    assert "separator comma; header row 1; decimal mark point" in capsys.readouterr().out
    main(["inspect", "t.csv", "--kind", "key=category", "--footer-rows", "2", "--json", "-"])
    data = parse_strict_json(capsys.readouterr().out)["data"]
    assert (data["rows"], data["columns"][-1]["kind"]) == (298, "category")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "z"], "no column “z”"),
        (["--trees", "0"], "trees must be"),
        (["--trees", "many"], "invalid int"),
        (["--only", "everything"], "does not know"),
        (["--max-fpr", "5"], "between 0 and 1"),
        (["--max-fpr", "0.1", "--min-recall", "0.5"], "one threshold rule"),
        (["--target", "a", "--max-fpr", "0.1"], "no threshold"),
        (["--max-features", "most"], "max_features must be"),
        (["--split", "random", "--group", "key"], "would ignore"),
        (["--json", "t.csv"], "already an input"),
        (["--json", "x", "--html", "x"], "already an input or an output"),
        (["--html", "nowhere/r.html"], "existing directory"),
        (["--interval", "2"], "--interval must be between 0 and 1, not 2"),
        (["--test-size", "0", "--open-test"], "no test set"),
    ],
)
def test_invalid_input_prints_one_error_line_and_exits_with_2(input_csv, capsys, flags, message):
    assert run_audit_command(*flags) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


@pytest.mark.parametrize("command", [["inspect"], ["run", "--target", "y"], []])
def test_missing_file_exits_with_2(capsys, command):
    assert main([*command, "no-such-file.csv"]) == 2
    assert "Cannot open" in capsys.readouterr().err


def build_subprocess_command(*flags):
    return [sys.executable, "-m", "diagnostics.cli", "run", "t.csv", "--target", "y", *flags]


def test_closed_pipe_does_not_affect_exit_status_or_output_files(input_csv):
    make_signal_frame(300).assign(leak=lambda frame: frame["y"]).to_csv("t.csv", index=False)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    flags = ("--trees", "10", "--only", "findings", "--fail-on", "critical", "--json", "-", "--save", "s")
    assert (
        subprocess.run(build_subprocess_command(*flags), stdout=write_descriptor, stderr=write_descriptor).returncode
        == 1
    )
    assert diagnostics.load("s").findings().critical_findings


def test_escape_codes_are_removed_from_stdout_and_stderr(input_csv, capsys):
    name = "\x1b]0;owned\x07\x9b2J"
    frame = make_signal_frame(300).rename(columns={"a": name})
    frame.to_csv("t.csv", index=False)
    frame.assign(**{name: 99}).to_csv("new.csv", index=False)
    assert (
        run_audit_command("--only", "importance", "--score", "new.csv", "out.csv"),
        run_audit_command("--exclude", "nothing"),
    ) == (0, 2)
    output = capsys.readouterr()
    assert (output.out.count("owned") > 0, output.err.count("owned") > 1) == (True, True)
    assert not set("\x1b\x07\x9b") & set(output.out + output.err)


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc, a directory that even root cannot write to")
def test_unwritable_output_path_is_rejected_before_any_fit(input_csv, capsys, monkeypatch):
    forbid_fits(monkeypatch)
    assert run_audit_command("--html", "/proc/report.html") == 2
    assert "Cannot write “/proc/report.html”" in capsys.readouterr().err


def test_sigint_during_fits_exits_with_130_and_no_traceback(input_csv):
    make_signal_frame(20_000).to_csv("t.csv", index=False)
    with subprocess.Popen(build_subprocess_command("--trees", "5000"), stderr=subprocess.PIPE, text=True) as process:
        while "Auditing" not in process.stderr.readline():
            assert process.poll() is None
        process.send_signal(SIGINT)
        assert (process.wait(5), re.sub("(Compiling|Auditing).*\n", "", process.stderr.read())) == (130, "")


def test_plain_flag_preserves_the_saved_threshold_rule(input_csv, capsys):
    run_audit_command("--only", "threshold", "--max-fpr", "0.2", "--save", "s")
    capsys.readouterr()
    assert main(["run", "s", "--plain", "--only", "threshold", "--json", "-"]) == 0
    rule = parse_strict_json(capsys.readouterr().out)["threshold"]["rule"]
    assert (rule["kind"], rule["value"], rule["confident"]) == ("max_fpr", 0.2, False)


def test_summary_suggests_flags_and_known_flag_passes_fail_on(input_csv, capsys):
    pd.read_csv("t.csv").assign(**{"paid out": lambda frame: frame["y"]}).to_csv("t.csv", index=False)
    fail_on_flags = ("--only", "findings", "--fail-on", "critical")
    assert run_audit_command(*fail_on_flags) == 1
    output = capsys.readouterr().out
    assert all(flags in output for flags in ("--exclude 'paid out'", "--known 'paid out'"))
    assert run_audit_command(*fail_on_flags, "--known", "paid out") == 0


def test_holdout_disagreement_triggers_fail_on(input_csv, capsys):
    frame = make_signal_frame(2000).assign(t=lambda rows: rows.index / 7)
    frame.loc[1600:, "y"] = 1 - frame["y"]
    frame.to_csv("t.csv", index=False)
    fail_on_flags = ("--only", "findings", "--time", "t", "--fail-on", "critical")
    assert (run_audit_command(*fail_on_flags), run_audit_command(*fail_on_flags, "--open-test")) == (0, 1)
    assert re.search(r"Brier score +0\.\d+ \(", capsys.readouterr().out)


def test_inspect_prints_no_read_options_for_parquet(tmp_path, capsys):
    make_signal_frame().to_parquet(tmp_path / "t.parquet")
    assert main(["inspect", str(tmp_path / "t.parquet")]) == 0
    output = capsys.readouterr().out
    assert ("has 600 rows" in output, "Read with" in output) == (True, False)


def test_saved_estimator_audit_reloads_and_requires_the_estimator_to_score(input_csv, capfd):
    frame = pd.read_csv("t.csv")
    skops.dump(LGBMClassifier(n_estimators=5).fit(frame[list("abcd")], frame["y"]), "m.skops")
    make_signal_frame(200, 1).to_csv("later.csv", index=False)
    capfd.readouterr()
    flags = ("--estimator", "m.skops", "--test-file", "later.csv", "--protected", "d", "--folds", "2")
    assert run_audit_command(*flags, "--open-test", "--save", "a.forestaudit", "--json", "-") == 0
    document = parse_strict_json(capfd.readouterr().out)
    assert document["audit"]["model"] == document["models"][0]["model"] == "yours"
    assert list(document["does_not_apply"]) == ["oob"] and document["verdict"]["test_score"] > 0.7
    assert main(["run", "a.forestaudit"]) == 0
    assert document["verdict"]["message"] in capfd.readouterr().out
    assert main(["run", "a.forestaudit", "--score", "later.csv", "s.csv"]) == 2
    assert "--estimator" in capfd.readouterr().err
    assert main(["run", "a.forestaudit", "--score", "later.csv", "s.csv", "--estimator", "m.skops"]) == 0
    assert run_audit_command(*flags, "--json", "later.csv") == 2


def test_dashboard_is_initialized_from_setting_flags(input_csv, monkeypatch):
    served_inputs = []
    monkeypatch.setattr("diagnostics.ui.launch.serve_dashboard", lambda inputs, *_: served_inputs.append(inputs))
    assert main(["t.csv", "--target", "y", "--trees", "40", "--model", "extra-trees"]) == 0
    settings = WorkspaceRegistry(None).create_workspace(served_inputs[0], "a browser").audit.settings
    assert (settings.target, settings.trees, settings.model) == ("y", 40, "extra-trees")


def test_inspect_imports_no_model_or_chart_library(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n1,0\n2,1\n")
    code = "import sys; from diagnostics.cli.main import main; main(['inspect', 't.csv']); print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert {"pandas", "sklearn", "numba", "shap", "altair", "streamlit"}.intersection(loaded_modules) == {"pandas"}


def test_scored_rows_cannot_share_stdout_with_the_json(input_csv, capsys):
    assert run_audit_command("--json", "-", "--score", "t.csv", "-") == 2
    assert "Cannot write “-”" in capsys.readouterr().err


def test_flag_value_may_contain_a_comparison_sign(input_csv):
    make_signal_frame(300).assign(income=["<=50K", ">50K", "none"] * 100).to_csv("t.csv", index=False)
    assert run_audit_command("--drop-rows", "income=<=50K", "--only", "oob", "--save", "a.forestaudit") == 0
    dataset = diagnostics.load("a.forestaudit").dataset
    assert len(dataset.train) + len(dataset.test) == 200
    assert main(["run", "a.forestaudit", "--like", "a.forestaudit"]) == 2
