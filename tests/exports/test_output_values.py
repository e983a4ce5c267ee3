"""Outputs preserve the user's values and names, and are never computed from unrecognized target labels."""

import os
import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import diagnostics
from diagnostics.checks.changes import ChangeAnswer
from diagnostics.cli.main import main
from diagnostics.exports.report import render_changes_report
from tests.helpers import make_audit, make_signal_frame


def make_loan_frame(row_count, seed, default_label="Charged Off"):
    """Return a frame whose target is "Paid", "Late" or `default_label`."""
    frame = make_signal_frame(row_count, seed)
    is_late = np.arange(row_count) % 4 == 0
    return frame.assign(y=np.where(frame["y"], np.where(is_late, "Late", default_label), "Paid"))


@pytest.mark.parametrize("format_identifier", [str, "{:08}".format])
def test_held_out_predictions_join_to_the_source_on_the_identifier(tmp_path, format_identifier):
    make_signal_frame(300).assign(customer_id=[format_identifier(100_001 + row) for row in range(300)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    flags = ["--target", "y", "--trees", "10", "--only", "models", "--predictions", str(tmp_path / "p.csv")]
    assert main(["run", str(tmp_path / "t.csv"), *flags]) == 0
    source, predictions = (pd.read_csv(tmp_path / name, dtype=str) for name in ("t.csv", "p.csv"))
    assert len(predictions.merge(source, on=["customer_id", "y"])) == len(predictions) == 240


def test_unseen_target_label_in_test_file_is_reported_and_excluded():
    new_rows = make_loan_frame(400, 1, "Written Off")
    audit = make_audit(make_loan_frame(600, 0), event=["Charged Off", "Late"], test_file=new_rows)
    assert len(audit.dataset.test) == (new_rows["y"] != "Written Off").sum()
    assert audit.dataset.unscorable_labels == ("Written Off",)
    assert audit.dataset.unscorable_test_row_count == (new_rows["y"] == "Written Off").sum()
    assert "Written Off" in str(diagnostics.to_json(audit, ["models"]))


def test_unseen_target_label_in_new_rows_is_reported_without_retraining_advice():
    audit = make_audit(make_loan_frame(1500, 0), event=["Charged Off", "Late"])
    changes = diagnostics.compare(audit, make_loan_frame(1500, 1, "Written Off"))
    assert (changes.answer, changes.rows.outcomes) == (ChangeAnswer.CHANGED, None)
    (finding,) = changes.findings
    assert (finding.code, finding.severity, finding.columns) == ("changed-outcomes", "critical", ("y",))
    assert "Written Off" in changes.message and "retrain" not in changes.message.lower()


def test_period_in_column_name_does_not_truncate_the_headline():
    frame, new_rows = (make_loan_frame(800, seed).rename(columns={"y": "Avg. price"}) for seed in (0, 1))
    message = diagnostics.compare(make_audit(frame), new_rows.assign(**{"Avg. price": "Paid"})).message
    assert "“Avg. price”" in message and message.count("“") == message.count("”")


def test_intervals_contain_no_nan_with_few_groups():
    frame, new_rows = (
        make_signal_frame(900, seed).assign(site=[f"s{seed}{row % 6}" for row in range(900)]) for seed in (0, 1)
    )
    changes = diagnostics.compare(make_audit(frame, "y", group="site", test_size=0), new_rows)
    assert "nan to" not in changes.message + render_changes_report(changes).split("<script")[0]


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_every_check_runs_on_a_feature_of_extreme_magnitude(factor, is_regression):
    frame = make_signal_frame(400, is_regression=is_regression)
    findings = make_audit(frame.assign(c=frame["c"] * factor)).findings()
    assert findings.is_complete


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_audit_is_saved_under_a_virtual_memory_limit(tmp_path):
    make_signal_frame(200).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--target", "y", "--trees", "10", "--only", "models", "--html", "r.html", "--save", "a.forestaudit"]
    process = subprocess.run(
        [sys.executable, "-m", "diagnostics.cli", "run", "t.csv", *flags],
        cwd=tmp_path,
        env=os.environ,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9, 12 * 10**9)),
    )
    assert diagnostics.load(tmp_path / "a.forestaudit").settings.trees == 10
    assert (tmp_path / "r.html").exists() if process.returncode == 0 else "ulimit" in process.stderr
    assert process.returncode in (0, 2)
