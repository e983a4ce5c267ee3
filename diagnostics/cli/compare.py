"""The `forest-audit compare` command, which compares a saved audit with new rows or with a later audit."""

from dataclasses import replace
from pathlib import Path

from diagnostics.checks.changes import ChangeReport
from diagnostics.checks.finding import SEVERITY_LABELS
from diagnostics.cli import console
from diagnostics.cli.arguments import Flags, select_field_flags
from diagnostics.cli.inputs import load_estimator_from_flags, load_saved_audit
from diagnostics.cli.terminal import write_stderr, write_stdout
from diagnostics.config.settings import ReadOptions
from diagnostics.core.derivation import derive_with_matching_estimator
from diagnostics.data.second_file import NewRows
from diagnostics.exports.changes_json import serialize_changes
from diagnostics.storage.atomic_write import write_atomically
from diagnostics.storage.audit_archive import is_saved_audit, load_audit_archive, read_table_or_audit_bytes
lazy from diagnostics.exports.report import render_changes_report


def execute_compare_command(flags: Flags) -> int:
    """Run the comparison and write its outputs. Return the exit status: 1 if --fail-on is met, and otherwise 0."""
    audit, user_estimator = load_saved_audit(flags["file"]), load_estimator_from_flags(flags)
    audit = derive_with_matching_estimator(audit, user_estimator) if user_estimator else audit
    content, name = read_table_or_audit_bytes(flags["new"]), Path(flags["new"]).name
    if is_saved_audit(content, name):
        reference_audit, audit = audit, load_audit_archive(content)
        request = audit.runner.build_changes_since_request(reference_audit.runner)
    else:
        read_options = ReadOptions(**select_field_flags(ReadOptions, flags))
        request = audit.runner.build_request("changes", new=NewRows(content, name, read_options))
    changes: ChangeReport = audit.runner.resolve_request(request)
    if caution := audit.runner.get_refit_caution():
        write_stderr(caution)
    if "json" in flags:
        console.write_json(serialize_changes(changes), flags["json"])
    if "html" in flags:
        write_atomically(flags["html"], render_changes_report(replace(changes, refit_caution=caution)).encode())
    if flags.get("json") != "-":
        console.print_view(audit.runner.build_view(request))
        for finding in changes.findings:
            write_stdout(f"  {SEVERITY_LABELS[finding.severity]} {finding.code}: {finding.message}")
            write_stdout(f"    Next: {finding.next_step}\n")
    return int("fail_on" in flags and changes.meets_severity(flags["fail_on"]))
