import numpy as np
import pytest

from diagnostics.checks import outlier
from tests.checks.helpers import get_verdict_text, list_finding_codes, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


@pytest.mark.parametrize("values", [[1e6], [-4000.5], [900, 700]])
def test_outliers_are_critical_and_honest_score_matches_the_clean_table(values):
    frame = make_signal_frame(is_regression=True)
    clean_audit = make_audit(frame)
    rows = clean_audit.dataset.train.index[: len(values)]
    frame.loc[rows, "y"] = values
    audit = make_audit(frame)
    (finding,) = audit.findings().critical_findings
    assert finding.code == "outlier"
    assert f"in row {rows[0] + 1}" in finding.message
    assert audit.findings().honest_score == pytest.approx(clean_audit.findings().score.mean, abs=0.05)
    assert "no-signal" not in list_finding_codes(audit, "warning", "note")
    assert "outlier" in get_verdict_text(audit)
    assert run_check_on_frame(outlier, frame, **finding.remedy.changes) == []


def test_long_tailed_target_gives_no_finding():
    frame = make_signal_frame(is_regression=True).assign(y=lambda rows: np.exp(rows["y"] / 2))
    assert run_check_on_frame(outlier, frame) == []
