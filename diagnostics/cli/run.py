"""The `forest-audit run` command, which builds an Audit from flags, writes its files and prints a summary."""

from dataclasses import replace
from pathlib import Path

from diagnostics.analyses.bias.profile import resolve_bias_column
from diagnostics.checks.verdict import CheckStatus, Findings
from diagnostics.cli import console
from diagnostics.cli.arguments import Flags, format_flags, select_field_flags
from diagnostics.cli.inputs import load_estimator_from_flags, load_saved_audit, read_test_file_from_flags
from diagnostics.cli.terminal import write_stderr, write_stdout
from diagnostics.config.settings import THRESHOLD_RULES, ReadOptions, Settings
from diagnostics.core.audit import Audit
from diagnostics.core.catalogue import CATALOGUE, CORE_STEPS, select_steps
from diagnostics.core.derivation import create_next_audit, derive_with_estimator, derive_with_test_file
from diagnostics.core.provisional import create_provisional_audit, describe_provisional_sample
from diagnostics.core.record import COVER_FIELDS, AnalysisRequest
from diagnostics.core.table_loading import infer_initial_settings, load_input_table
from diagnostics.errors import InputError
from diagnostics.exports.audit_json import serialize_audit
from diagnostics.exports.csv_export import to_csv_bytes
from diagnostics.exports.model_export.archive import build_model_archive, validate_exportable_model
from diagnostics.exports.model_export.disclosure import describe_training_data
from diagnostics.exports.provenance import describe_inherited_settings, describe_test_set_history, list_general_cautions
from diagnostics.exports.reproduction_script import build_script_archive
from diagnostics.formatting import format_list
from diagnostics.runtime.jobs import JobHandle, wait_for_partial_result
from diagnostics.storage.atomic_write import write_atomically
from diagnostics.storage.audit_archive import (
    build_audit_archive,
    is_saved_audit,
    load_audit_archive,
    read_table_or_audit_bytes,
    validate_archive_size,
)
from diagnostics.trees.jit import set_compile_callback
from diagnostics.views.data import build_dataset_view
from diagnostics.views.findings import FindingCard, build_finding_cards, describe_lapsed_acceptances
lazy from diagnostics.exports.report import render_audit_report

_MAX_TABLE_ROWS = 12
# Printed after their step's summary, with this many rows. A protected column has up to 4 for each level.
_SECONDARY_ANALYSES = {
    "feature_ablation": _MAX_TABLE_ROWS,
    "split_scores": _MAX_TABLE_ROWS,
    "periods": _MAX_TABLE_ROWS,
    "protected": 4 * _MAX_TABLE_ROWS,
    "bias": _MAX_TABLE_ROWS + 2,
}
_COMPILATION_MESSAGE = "Compiling the code that grows and walks trees. This takes some seconds, the first time only."


def execute_run_command(flags: Flags) -> int:
    """Run the audit and write its outputs. Return the exit status: 1 if --fail-on is met, and otherwise 0."""
    steps = _select_steps_from_flags(flags)
    audit, is_from_archive = _create_audit_from_flags(flags)
    _apply_review_flags(audit, flags)
    if "save" in flags:
        validate_archive_size(audit)
    if "export_model" in flags:
        validate_exportable_model(audit)
    job_handle = JobHandle()
    try:
        set_compile_callback(lambda: write_stderr(_COMPILATION_MESSAGE))
        if "findings" in steps:
            _print_provisional_verdict(audit)
        jobs = [audit.runner.start_request(request, job_handle) for request in _build_requests(audit, steps)]
        console.wait_with_progress(jobs)
        for job in jobs:
            job.result()
        _write_output_files(audit, steps, flags, is_from_archive)
    finally:
        job_handle.release()
    for caution in audit.runner.list_refit_cautions():
        write_stderr(caution)
    if flags.get("json") != "-":
        _print_summary(audit, steps)
    return _get_fail_on_status(audit, flags["fail_on"]) if "fail_on" in flags else 0


def _build_requests(audit: Audit, steps: list[str]) -> list[AnalysisRequest]:
    """Return the requests that the outputs of `steps` wait for, so that the progress line covers their fits."""
    table_requests = audit.runner.build_verdict_table_requests() if "findings" in steps else []
    return [*audit.runner.build_primary_requests(steps), *table_requests]


def _print_provisional_verdict(audit: Audit) -> None:
    """If the table is large, write the verdict on a sample of its rows to stderr. It affects no other output."""
    if not (provisional := create_provisional_audit(audit)):
        return
    handle = JobHandle()
    try:
        job = provisional.runner.start_request(provisional.runner.build_request("findings"), handle)
        findings = wait_for_partial_result(job, lambda findings: findings.has_verdict)
    finally:
        handle.release()
    if findings:
        headline = CATALOGUE["verdict"].build_view(findings, provisional.context).headline
        write_stderr(f"{describe_provisional_sample(provisional, audit)}: {headline}")


def _select_steps_from_flags(flags: Flags) -> list[str]:
    """Return the steps named by --only (by default the core steps), plus those that other flags need."""
    steps_by_flag = {"fail_on": "findings", "open_test": "threshold", "bias_by": "threshold"}
    implied_steps = [step for flag, step in steps_by_flag.items() if flag in flags]
    return select_steps([*select_steps(flags.get("only", CORE_STEPS)), *implied_steps])


def _create_audit_from_flags(flags: Flags) -> tuple[Audit, bool]:
    """Create the audit from a table or a saved audit. Return it, and whether FILE was a saved audit."""
    content, name = read_table_or_audit_bytes(flags["file"]), Path(flags["file"]).name
    read_flags, setting_flags = select_field_flags(ReadOptions, flags), select_field_flags(Settings, flags)
    user_estimator, test_file = load_estimator_from_flags(flags), read_test_file_from_flags(flags)
    if is_saved_audit(content, name):
        if "like" in flags:
            raise InputError("--like applies only to a table, and FILE is a saved audit. Remove --like.")
        if read_flags and "score" not in flags:
            raise InputError(
                f"Read options ({format_list(read_flags)}) apply only to --score, because the table of a saved audit "
                "is already parsed. Remove them, or add --score FILE PATH."
            )
        audit = load_audit_archive(content)
        if user_estimator:
            audit = derive_with_estimator(audit, user_estimator)
        audit = audit.with_settings(**setting_flags)
        if test_file:
            audit = derive_with_test_file(audit, test_file)
        return audit, True
    if "like" in flags:
        reference_audit = load_saved_audit(flags["like"])
        read_options = replace(reference_audit.table.options, **read_flags)
        table = load_input_table(content, name, read_options, test_file, user_estimator)
        return create_next_audit(reference_audit, table, user_estimator, **setting_flags), False
    if "target" not in setting_flags:
        raise InputError("The target is required. Name the column to predict with --target COL.")
    settings = Settings(**setting_flags)
    table = load_input_table(content, name, ReadOptions(**read_flags), test_file, user_estimator)
    return Audit.from_table(table, infer_initial_settings(table, settings, user_estimator), user_estimator), False


def _apply_review_flags(audit: Audit, flags: Flags) -> None:
    """Apply the threshold, interval, cover page and --open-test flags to `audit`, and check that --score applies."""
    rule_flag_names = (*THRESHOLD_RULES, "min_accuracy", "plain", "positive_share")
    if rule_flags := {name: flags[name] for name in rule_flag_names if name in flags}:
        if not audit.dataset.classes:
            raise InputError(
                "A regression audit has no threshold. Remove the threshold flags, or use --task classification."
            )
        audit.update_threshold_rule(**rule_flags)
    if not 0 < flags.get("interval", 0.5) < 1:
        raise InputError(f"--interval must be between 0 and 1, not {flags['interval']:g}.")
    audit.review.interval_level = flags.get("interval", audit.review.interval_level)
    for field in COVER_FIELDS:
        setattr(audit.review, field, flags.get(field, getattr(audit.review, field)))
    if "bias_by" in flags:
        column = resolve_bias_column(audit.context, flags["bias_by"])
        audit.runner.mark_viewed(audit.runner.build_request("bias", column=column, may_fit=True))
    if "open_test" in flags:
        audit.open_test()
    if "score" in flags and (reason := audit.runner.get_skip_reason("scored_rows")):
        raise InputError(reason)


def _write_output_files(audit: Audit, steps: list[str], flags: Flags, is_from_archive: bool) -> None:
    """Write each output file that `flags` requests.

    The saved audit is written first, so that another output's failure cannot lose the results, and the report last.
    """
    saved_results = audit.record.results
    if "save" in flags:
        write_atomically(flags["save"], build_audit_archive(audit))
        write_stderr("The saved audit contains every row of the table.")
    if "json" in flags:
        console.write_json(serialize_audit(audit, steps), flags["json"])
    if "script" in flags:
        write_atomically(flags["script"], build_script_archive(audit))
    if "predictions" in flags:
        write_atomically(flags["predictions"], to_csv_bytes(audit.predictions()))
    if "score" in flags:
        # For a new audit, the scored file inherits the read flags through the table's options.
        read_flags = select_field_flags(ReadOptions, flags) if is_from_archive else {}
        scored_rows = audit.score(flags["score"][0], **read_flags)
        write_atomically(flags["score"][1], to_csv_bytes(scored_rows.table))
        view = CATALOGUE["scored_rows"].build_view(scored_rows, audit.context)
        write_stderr("\n".join([view.headline, *view.warnings, *view.notes]))
    if "export_model" in flags:
        write_atomically(flags["export_model"], build_model_archive(audit))
        write_stderr(describe_training_data(audit))
    if "html" in flags:
        write_atomically(flags["html"], render_audit_report(audit, steps, "with_rows" in flags).encode())
    if "save" in flags and audit.record.results is not saved_results:  # other outputs added results
        write_atomically(flags["save"], build_audit_archive(audit))


def _print_summary(audit: Audit, steps: list[str]) -> None:
    """Print the dataset's description, each step's view or skip reason, the cautions and the test set's history."""
    console.print_view(build_dataset_view(audit.dataset, audit.settings), max_row_count=0)
    for step in steps:
        if reason := audit.runner.get_skip_reason(audit.runner.get_primary_analysis_name(step)):
            write_stdout(f"{reason}\n")
        for name in audit.runner.list_headline_analysis_names(step):
            _print_analysis(audit, name, 0 if step == "findings" else _MAX_TABLE_ROWS)
        if step == "findings" and not reason:
            _print_findings(audit)
        for name, max_row_count in _SECONDARY_ANALYSES.items():
            if CATALOGUE[name].step == step and audit.runner.is_included_in_outputs(name):
                _print_analysis(audit, name, max_row_count)
    notes = [*list_general_cautions(audit), *describe_inherited_settings(audit), *describe_test_set_history(audit)]
    write_stdout("\n".join(notes))


def _print_analysis(audit: Audit, name: str, max_row_count: int) -> None:
    """Print the view of the analysis `name`, and the flags of its action unless it is the verdict."""
    view = audit.runner.build_view(audit.runner.build_reported_request(name))
    console.print_view(view, max_row_count)
    if name != "verdict" and view.action and (flags := format_flags(view.action.changes)):
        write_stdout(f"  {view.action.label}: {flags}\n")


def _print_findings(audit: Audit) -> None:
    """Print the finding cards, lapsed acceptances, the combined remedy and, if evaluated, the test set's scores."""
    result: Findings = audit.runner.get_result("verdict")
    acceptances, target = audit.review.accepted, audit.settings.target
    for card in build_finding_cards(result, acceptances, target):
        _print_finding_card(card)
    for message in describe_lapsed_acceptances(result, acceptances, target).values():
        write_stdout(f"  {message}\n")
    if result.mend_all:
        write_stdout(f"  {result.mend_all.label}: {format_flags(result.mend_all.changes)}\n")
    if audit.is_test_set_open:
        console.print_view(audit.runner.build_view(audit.runner.build_request("test_scores")))


def _print_finding_card(card: FindingCard) -> None:
    """Print a finding, its next step, the flags that fix or answer it, and its secondary findings."""
    finding = card.finding
    write_stdout(f"  {card.kind_label} {finding.code}: {finding.message}")
    write_stdout(f"    {'' if finding.is_answered else 'Next: '}{finding.next_step}")
    for remedy in filter(None, (finding.remedy, finding.confirmation)):
        if flags := format_flags(remedy.changes):
            write_stdout(f"    {remedy.label}: {flags}")
    for secondary_card in card.secondary_cards:
        write_stdout(f"    It also explains {secondary_card.finding.code}: {secondary_card.finding.message}")
    write_stdout()


def _get_fail_on_status(audit: Audit, severity: str) -> int:
    """Return exit status 1 if a finding is at least as severe as `severity` or a check could not run, else 0."""
    findings: Findings = audit.runner.get_result("verdict")
    if failed_checks := [check.code for check in findings.checks if check.status == CheckStatus.ERROR]:
        write_stderr(f"--fail-on cannot pass, because {format_list(failed_checks)} could not run.")
    return int(findings.meets_severity(severity) or bool(failed_checks))
