"""The command's only access to stdout and stderr, with control characters removed and write errors handled."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TextIO

from diagnostics.errors import InputError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_reserved_stdout: ContextVar[TextIO] = ContextVar("reserved_stdout")


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Redirect all output but that of `write_stdout` to stderr, so that a user estimator cannot corrupt `--json -`."""
    with _reserved_stdout.set(sys.stdout), redirect_stdout(sys.stderr):
        yield


def write_stdout(text: str = "", end: str = "\n") -> None:
    """Write sanitized `text` to the real stdout. Ignore a closed pipe, and raise InputError on any other OSError."""
    stdout = _reserved_stdout.get(sys.stdout)
    try:
        _write_sanitized(stdout, text, end)
    except OSError as error:
        _redirect_to_devnull(stdout)
        if not isinstance(error, BrokenPipeError):  # a closed pipe must not affect the files or the exit status
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def write_stderr(text: str, end: str = "\n") -> None:
    """Write sanitized `text` to stderr, ignoring write errors."""
    try:
        _write_sanitized(sys.stderr, text, end)
    except OSError:
        _redirect_to_devnull(sys.stderr)


def _write_sanitized(stream: TextIO, text: str, end: str) -> None:
    """Write and flush `text` with control characters replaced by spaces, so that it cannot inject escape codes."""
    print(_CONTROL_CHARACTERS.sub(" ", text), end=end, file=stream, flush=True)


def _redirect_to_devnull(stream: TextIO) -> None:
    """Point the file descriptor of `stream` at the null device, so that later writes and flushes succeed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
