import numpy as np
import pandas as pd

from diagnostics.checks.finding import FindingSubject
from diagnostics.data.samples import churn
from tests.helpers import get_findings_by_code, make_audit, make_fares_frame, make_signal_frame


def audit_with_test_file(train, test, **settings):
    """Return the audit, and its finding from the overlap check or None."""
    audit = make_audit(train, test_file=test, trees=3, **settings)
    return audit, get_findings_by_code(audit).get("test-overlap")


def test_rows_in_both_files_are_reported_and_dropped_from_the_test_set():
    train = make_signal_frame()
    test = pd.concat([make_signal_frame(150, 1), make_signal_frame()[:50]])
    audit, finding = audit_with_test_file(train, test)
    assert (finding.severity, finding.subject) == ("warning", FindingSubject.OVERLAPPING_ROWS)
    assert "50 test rows (25%)" in finding.message
    assert (audit.dataset.overlap_row_count, len(audit.dataset.test)) == (50, 150)
    assert len(audit_with_test_file(train, test, split="random")[0].dataset.test) == 200


def test_identical_files_leave_an_empty_test_set():
    audit, finding = audit_with_test_file(make_signal_frame(), make_signal_frame())
    assert (finding.severity, finding.subject) == ("warning", FindingSubject.OVERLAPPING_ROWS)
    assert audit.dataset.overlap_row_count == 600
    assert not len(audit.dataset.test)


def test_subjects_in_both_files_are_reported_and_remedy_drops_them():
    train = make_signal_frame()
    test = make_signal_frame(200, 1)
    train.insert(0, "patient", np.arange(600) // 4)
    test.insert(0, "patient", 125 + np.arange(200) // 4)
    audit, finding = audit_with_test_file(train, test)
    assert finding.columns == ("patient",)
    assert "(50%)" in finding.message
    assert len(audit.with_settings(**finding.remedy.changes).dataset.test) == 100


def test_restarted_identifiers_and_coincidental_matches_give_no_finding():
    assert audit_with_test_file(churn(900), churn(500, 1))[1] is None
    frame = make_fares_frame(900).assign(y=lambda rows: rows["y"] > 200)
    assert audit_with_test_file(frame[:600], frame[600:])[1] is None
