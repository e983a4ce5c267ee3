import numpy as np

from benchmarks import fault_injection
from diagnostics import Audit
from diagnostics.views.verdict import format_verdict
from tests.helpers import make_audit


def make_repeated_subjects_frame(table_name="noisy classes", rows_per_subject=8):
    """Return a benchmark table with several similar rows per subject. Column "c" identifies the subject."""
    frame = fault_injection.make_clean_table(table_name, 0)
    return fault_injection.inject_repeated_subjects(frame, np.random.default_rng(0), rows_per_subject)


def run_check_on_frame(check_module, frame, **settings):
    """Return the findings of one check on `frame`, whose target is column "y"."""
    return make_audit(frame, "y", **settings).context.get_result(check_module.run_check)


def apply_first_remedy(check_module, frame, **settings):
    """Return the check's first finding, and an audit with that finding's remedy applied and no cached fits."""
    audit = make_audit(frame, "y", **settings)
    finding = audit.context.get_result(check_module.run_check)[0]
    return finding, Audit.from_table(audit.table, audit.with_settings(**finding.remedy.changes).settings)


def get_verdict_text(audit):
    return format_verdict(audit.findings(), audit.settings)


def list_finding_codes(audit, *severities):
    """Return the codes of the audit's primary findings that have one of `severities`."""
    return [finding.code for finding in audit.findings().primary_findings if finding.severity in severities]
