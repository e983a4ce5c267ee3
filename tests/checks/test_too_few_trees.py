from diagnostics.checks import too_few_trees
from tests.checks.helpers import apply_first_remedy
from tests.helpers import make_signal_frame


def test_five_trees_are_reported_and_remedy_removes_the_finding():
    finding, fixed_audit = apply_first_remedy(too_few_trees, make_signal_frame(), trees=5)
    assert (finding.severity, finding.remedy.changes) == ("warning", {"trees": 200})
    assert "no OOB vote" in finding.message
    assert fixed_audit.context.get_result(too_few_trees.run_check) == []
