"""Entry point of the forest-audit command. Slow imports are lazy, so each subcommand loads only what it needs."""

import gc
import io
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn
lazy from importlib.metadata import version

from diagnostics.cli import arguments
from diagnostics.cli.arguments import Flags, select_field_flags
from diagnostics.cli.terminal import reserve_stdout, write_stderr, write_stdout
from diagnostics.config import limits
from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.errors import InputError, describe_error
from diagnostics.formatting import quote_name
from diagnostics.runtime.heap import limit_malloc_arenas
from diagnostics.storage.atomic_write import remove_temporary_files, validate_writable_path
lazy from diagnostics.cli import console
lazy from diagnostics.cli.compare import execute_compare_command
lazy from diagnostics.cli.inputs import load_estimator_from_flags
lazy from diagnostics.cli.run import execute_run_command
lazy from diagnostics.exports.json_encoding import serialize_table
lazy from diagnostics.reading.table import read_table
lazy from diagnostics.runtime.cluster import DaskBackend
lazy from diagnostics.runtime.pool import set_backend
lazy from diagnostics.storage.audit_archive import read_table_or_audit_bytes
lazy from diagnostics.ui.launch import serve_dashboard
lazy from diagnostics.ui.workspace_state import AuditInputs, Upload
lazy from diagnostics.views.data import build_table_view

EXIT_BAD_INPUT, EXIT_UNEXPECTED_ERROR, EXIT_INTERRUPTED = 2, 3, 130
_INPUT_PATH_FLAGS = ("file", "test_file", "estimator", "new", "like")
_OUTPUT_PATH_FLAGS = ("json", "html", "save", "script", "predictions", "export_model")


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand in `argv` (by default the dashboard), print any error, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    logging.captureWarnings(True)  # keeps third-party warnings off stderr
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if argv[:1] == ["inspect"]:
            return _handle_inspect_command(vars(arguments.build_inspect_parser().parse_args(argv[1:])))
        if argv[:1] == ["run"]:
            return _handle_run_command(vars(arguments.build_run_parser().parse_args(argv[1:])))
        if argv[:1] == ["compare"]:
            return _handle_compare_command(vars(arguments.build_compare_parser().parse_args(argv[1:])))
        return _handle_dashboard_command(vars(arguments.build_dashboard_parser().parse_args(argv)))
    except Exception as error:
        write_stderr(f"forest-audit: {describe_error(error)}")
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_UNEXPECTED_ERROR


def _handle_inspect_command(flags: Flags) -> int:
    """Parse the input file and output its read options and column profiles. Return the exit status."""
    _validate_output_paths(flags)
    table = read_table(flags["file"], ReadOptions(**select_field_flags(ReadOptions, flags)))
    if "json" in flags:
        console.write_json(serialize_table(table), flags["json"])
    if flags.get("json") != "-":
        console.print_view(build_table_view(table))
    return 0


def _handle_run_command(flags: Flags) -> int:
    """Validate the output paths, connect to any scheduler and run the audit. Return the exit status."""
    _validate_output_paths(flags)
    _connect_to_scheduler(flags)
    with reserve_stdout():
        return execute_run_command(flags)


def _handle_compare_command(flags: Flags) -> int:
    """Validate the output paths, connect to any scheduler and run the comparison. Return the exit status."""
    _validate_output_paths(flags)
    _connect_to_scheduler(flags)
    with reserve_stdout():
        return execute_compare_command(flags)


def _handle_dashboard_command(flags: Flags) -> int:
    """Print the version, or serve the dashboard preloaded with the files and settings in `flags`."""
    if "version" in flags:
        write_stdout(version("forest-audit"))
        return 0

    def read_upload(name: str) -> Upload | None:
        return Upload(Path(flags[name]).name, read_table_or_audit_bytes(flags[name])) if flags.get(name) else None

    table, settings = read_upload("file"), select_field_flags(Settings, flags)
    if not table and (settings or "estimator" in flags or "test_file" in flags):
        raise InputError("Audit settings, --estimator and --test-file require FILE. Run forest-audit FILE [options].")
    inputs = AuditInputs(table, settings, read_upload("test_file"), load_estimator_from_flags(flags)) if table else None

    _connect_to_scheduler(flags)
    serve_dashboard(inputs, flags["host"], flags["port"], flags["allow_host"], flags.get("store"))
    return 0


def _connect_to_scheduler(flags: Flags) -> None:
    """Send model fits to the Dask scheduler named by --scheduler, if the flag is present."""
    if "scheduler" in flags:
        set_backend(DaskBackend(flags["scheduler"]))


def _validate_output_paths(flags: Flags) -> None:
    """Raise InputError if an output path is unwritable, or equals an input path or another output path.

    This runs before the audit, so that no computation is wasted.
    """
    score_input, *score_outputs = flags.get("score", [flags["file"]])
    input_paths = [score_input, *(flags[name] for name in _INPUT_PATH_FLAGS if name in flags)]
    output_paths = [*(flags[name] for name in _OUTPUT_PATH_FLAGS if name in flags), *score_outputs]
    used_paths = {Path(path).resolve() for path in input_paths}
    is_only_json_on_stdout = flags.get("json") == "-" and output_paths.count("-") == 1
    for raw_path in output_paths:
        path = Path(raw_path).resolve()
        if raw_path == "-" and is_only_json_on_stdout:
            continue
        if raw_path == "-" or path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {quote_name(raw_path)}: specify a file in an existing directory.")
        if path in used_paths:
            raise InputError(
                f"{quote_name(raw_path)} is already an input or an output of this command. Specify another path."
            )
        validate_writable_path(raw_path)
        used_paths.add(path)


def _exit_immediately(status: int) -> NoReturn:
    """Remove temporary files, flush stdout and exit with `status`, skipping interpreter shutdown.

    Interpreter shutdown can abort while the pool's threads are running compiled code.
    """
    with suppress(OSError, ValueError, RuntimeError):
        remove_temporary_files()
        sys.stdout.flush()
    os._exit(status)


def entry_point() -> NoReturn:
    """Apply process-wide settings, run `main` and exit. Call this only in a process dedicated to the command."""
    # KeyboardInterrupt could be raised inside an import or the JIT compiler, and surface as a different error.
    signal.signal(signal.SIGINT, lambda *_: _exit_immediately(EXIT_INTERRUPTED))
    gc.set_threshold(50_000)  # avoids repeated traversal of the libraries' millions of objects
    limit_malloc_arenas()
    if sys.argv[1:2] in (["run"], ["compare"]):  # these never add trees to a fit, so need no totals cache
        os.environ.setdefault(limits.TOTALS_CACHE.environment_variable, "0")
    _exit_immediately(main())
