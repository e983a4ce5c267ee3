import re
from dataclasses import replace

from diagnostics.exports.report import render_audit_report
from diagnostics.formatting import strip_cli_flags
from tests.helpers import make_audit, make_signal_frame


def test_report_first_page_is_self_contained_and_no_page_has_cli_flags_or_finding_codes():
    audit = make_audit(make_signal_frame().assign(leak=lambda frame: frame["y"]), "y", known=["a"], trees=5)
    audit.record.review = replace(audit.review, title="Q1 <churn>", purpose="Whom to call", owner="Risk")
    leak = next(finding for finding in audit.findings().primary_findings if finding.code == "target-leak")
    audit.accept(leak, "Fixed next week.")
    audit.open_test()
    report = render_audit_report(audit).split("<body>")[1].split("<script>")[0]
    first_page, other_pages = report.split("<h2>Contents")
    expected = (
        "Q1 &lt;churn&gt;",
        "Whom to call",
        "Risk",
        "Test set",
        "Flag rows",
        "Most important columns",
        "Fixed next week.",
    )
    assert [
        phrase for phrase in (*expected, "Known at prediction time: “a”", "Signature") if phrase not in first_page
    ] == []
    assert all(f'id="{target}"' in other_pages for target in re.findall('href="#(.+?)"', other_pages))
    assert not re.search(r"--[a-z]|target-leak", report)


def test_strip_cli_flags_preserves_quoted_user_text():
    assert strip_cli_flags("Put “a (--b)” back (--keep) or add one.") == "Put “a (--b)” back or add one."
