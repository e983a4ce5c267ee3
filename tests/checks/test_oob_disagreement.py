from diagnostics.analyses.oob import OobAnswer
from diagnostics.checks import oob_disagreement
from tests.checks.helpers import make_repeated_subjects_frame, run_check_on_frame
from tests.helpers import make_audit, make_signal_frame


def test_grouped_rows_are_reported_as_the_cause_of_oob_disagreement():
    audit = make_audit(make_repeated_subjects_frame(), "y", group="c")
    (finding,) = audit.context.get_result(oob_disagreement.run_check)
    assert (finding.code, finding.severity) == ("oob-disagrees", "warning")
    verdict = audit.oob().verdicts[0]
    assert verdict.answer == OobAnswer.DISAGREES
    assert verdict.oob > verdict.cv
    assert "other rows of its group" in finding.message


def test_independent_rows_give_no_finding():
    assert run_check_on_frame(oob_disagreement, make_signal_frame(), trees=100) == []
