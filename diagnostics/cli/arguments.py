"""Argument parsers of the forest-audit commands, and conversions between flags and settings."""

import argparse
import shlex
from dataclasses import fields
from typing import Any, NoReturn

from diagnostics.config.options import PLAN, RESULTS, VERDICT, Option, get_field_defaults, get_field_options
from diagnostics.config.settings import ReadOptions, Settings
from diagnostics.errors import InputError
from diagnostics.formatting import format_setting_value

Flags = dict[str, Any]
_USAGE = """forest-audit [FILE] [--port N] [--host H]    the dashboard
       forest-audit inspect FILE                    how a file is read
       forest-audit run FILE --target COL           the audit
       forest-audit compare SAVED NEW               what has changed since"""


def select_field_flags(dataclass_type: type, flags: Flags) -> Flags:
    """Return the entries of `flags` whose names are fields of `dataclass_type`."""
    return {field.name: flags[field.name] for field in fields(dataclass_type) if field.name in flags}


def format_flags(changes: Flags) -> str:
    """Format changes of settings as shell-quoted command-line flags, omitting empty and default values."""
    tokens: list[str] = []
    for name, value in changes.items():
        option = get_field_options(Settings)[name]
        if option.flag is None or not value or value == get_field_defaults(Settings)[name]:
            continue
        for item in value if isinstance(value, list) else [value]:
            text = "=".join(map(format_setting_value, item)) if isinstance(item, list | tuple) else str(item)
            tokens += [_format_flag_name(name, option)] if item is True else [_format_flag_name(name, option), text]
    return shlex.join(tokens)


def _format_flag_name(name: str, option: Option) -> str:
    """Return the command-line flag, such as --max-depth, of the dataclass field `name`."""
    return f"--{option.flag or name.replace('_', '-')}"


class _RaisingArgumentParser(argparse.ArgumentParser):
    """An ArgumentParser that raises InputError on invalid arguments, instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _create_parser(command: str, description: str, usage: str | None = None) -> _RaisingArgumentParser:
    """Return an empty parser for the subcommand `command`."""
    # Omitted flags are absent from the namespace, so that defaults are defined only in the settings dataclasses.
    return _RaisingArgumentParser(
        f"forest-audit {command}".strip(), usage, description, argument_default=argparse.SUPPRESS
    )


def _add_dataclass_arguments(
    parser: argparse.ArgumentParser, title: str, dataclass_type: type, invalidation_level: str | None = None
) -> None:
    """Add an argument group with a flag for each field of `dataclass_type`, as its Option metadata describes.

    If `invalidation_level` is not None, add only the fields whose `invalidates` equals it.
    """
    group = parser.add_argument_group(title)
    for name, option in get_field_options(dataclass_type).items():
        if option.flag is None or invalidation_level not in (None, option.invalidates):
            continue
        default = get_field_defaults(dataclass_type).get(name)
        help_text = option.help if default in (None, ()) or default is False else f"{option.help} ({default})"
        group.add_argument(
            _format_flag_name(name, option), dest=name, help=help_text.strip(), **option.get_argparse_keywords()
        )


def _add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the fits to this Dask scheduler")


def _add_estimator_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("your own model (or see --model-scores)").add_argument
    add_argument("--estimator", metavar="PATH", help="audit this estimator or Pipeline, saved with skops")
    add_argument(
        "--trust-estimator", action="store_true", help="also load a pickle or joblib file, or any type: it can run code"
    )


def _add_audit_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that configure an audit: the test file, the estimator and the fields of Settings."""
    parser.add_argument("--test-file", metavar="FILE", help="the test set, in place of a share of the table")
    _add_dataclass_arguments(parser, "the data and its splits", Settings, PLAN)
    _add_estimator_arguments(parser)
    _add_dataclass_arguments(parser, "the metric and the models", Settings, RESULTS)
    _add_dataclass_arguments(
        parser, "answers to the verdict's questions (for no, use --exclude or --group)", Settings, VERDICT
    )


def build_dashboard_parser() -> argparse.ArgumentParser:
    parser = _create_parser("", "Can a tree model trained on this table be trusted?", _USAGE)
    parser.add_argument("file", nargs="?", default=None, metavar="FILE", help="a table or a saved audit to load")
    parser.add_argument("--port", type=int, default=None, metavar="N", help="default: 8501, or the next free one")
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="the address to listen on (127.0.0.1)")
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="the name that users type, behind a proxy"
    )
    parser.add_argument(
        "--store", metavar="FOLDER", help="where audits are kept across restarts, or off (your user data directory)"
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    _add_scheduler_argument(parser)
    _add_audit_arguments(parser)
    return parser


def _add_input_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the FILE argument, --json and the flags of ReadOptions."""
    parser.add_argument("file", metavar="FILE", help="CSV or other separated text, gzip, Excel or Parquet")
    parser.add_argument("--json", metavar="PATH", help="write JSON; - writes it alone to stdout")
    _add_dataclass_arguments(parser, "reading (each is decided from the file unless given)", ReadOptions)


def build_inspect_parser() -> argparse.ArgumentParser:
    parser = _create_parser("inspect", "Show how a file is read.")
    _add_input_file_arguments(parser)
    return parser


def _add_threshold_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the threshold rule, the prediction interval and the evaluation on the test set."""
    add_argument = parser.add_argument_group("threshold (best F1 unless one rule is given)").add_argument
    add_argument("--max-fpr", type=float, metavar="X", help="cap the false-positive rate")
    add_argument("--min-recall", type=float, metavar="X")
    add_argument("--min-precision", type=float, metavar="X")
    add_argument("--costs", type=float, nargs=2, metavar=("FALSE_ALARM", "MISS"))
    add_argument("--capacity", type=float, metavar="X", help="the share of rows that can be reviewed")
    add_argument(
        "--min-accuracy", type=float, metavar="X", help="with many classes, route only the rows that are this accurate"
    )
    add_argument("--threshold", dest="manual", type=float, metavar="X", help="set it by hand")
    add_argument("--model-threshold", action="store_true", help="your model's own; the default if it has one")
    add_argument("--plain", action="store_true", help="just meet a cap or floor on these rows, with no promise")
    add_argument("--positive-share", type=float, metavar="X", help="of rows in use, if the table was undersampled")
    add_argument("--interval", type=float, metavar="X", help="the level of a regression's prediction intervals (0.9)")
    add_argument("--open-test", action="store_true", help="evaluate on the held-out test set")


def build_run_parser() -> argparse.ArgumentParser:
    parser = _create_parser(
        "run",
        "Run the audit. Exit status: 0 done, 1 --fail-on was met, 2 bad input.",
        "%(prog)s FILE --target COL [options]",
    )
    _add_audit_arguments(parser)
    for add_arguments in (_add_threshold_arguments, _add_input_file_arguments, _add_scheduler_argument):
        add_arguments(parser)
    add_argument = parser.add_argument_group("output").add_argument
    add_argument(
        "--only", metavar="STEPS", help="of models,depth,oob,importance,threshold,findings,tuning (all but tuning)"
    )
    add_argument("--bias-by", metavar="COL", help="show where the model is off by this column (the most biased one)")
    add_argument("--html", metavar="PATH", help="write the report")
    for field in ("title", "purpose", "owner"):
        add_argument(f"--{field}", metavar="TEXT", help="for the report's first page")
    add_argument("--with-rows", action="store_true", help="let the report show rows of the table")
    add_argument("--save", metavar="PATH", help="write a saved audit, which contains the data")
    add_argument("--script", metavar="PATH", help="write a zip with a scikit-learn script and the prepared table")
    add_argument("--predictions", metavar="PATH", help="write each row's held-out prediction as CSV")
    add_argument("--score", nargs=2, metavar=("FILE", "PATH"), help="score the rows of FILE and write them as CSV")
    add_argument(
        "--export-model", metavar="PATH", help="write a zip with the fitted model and a script that scores rows"
    )
    _add_fail_on_argument(parser)
    parser.add_argument("--like", metavar="SAVED", help="take the settings, the rule and the answers of this audit")
    return parser


def _add_fail_on_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on", choices=["critical", "warning"], help="exit with 1 on a finding at least this severe"
    )


def build_compare_parser() -> argparse.ArgumentParser:
    parser = _create_parser(
        "compare",
        "Does an audited model still hold? Exit status: 0 done, 1 --fail-on was met, 2 bad input.",
        "%(prog)s SAVED NEW [options]",
    )
    parser.add_argument("file", metavar="SAVED", help="a saved audit")
    parser.add_argument(
        "new", metavar="NEW", help="a table of new rows, with or without outcomes; or a later saved audit"
    )
    parser.add_argument("--json", metavar="PATH", help="write JSON; - writes it alone to stdout")
    parser.add_argument("--html", metavar="PATH", help="write the report")
    for add_arguments in (_add_fail_on_argument, _add_estimator_arguments, _add_scheduler_argument):
        add_arguments(parser)
    _add_dataclass_arguments(
        parser, "reading the new rows (each is decided as for the audited file unless given)", ReadOptions
    )
    return parser
