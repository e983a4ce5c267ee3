"""Write files atomically, through a temporary file in the same directory."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diagnostics.errors import InputError
from diagnostics.formatting import quote_name

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 12}.part"
_temporary_paths: set[Path] = set()


@contextmanager
def _reserve_temporary_path(path: str | Path) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary path next to `path`, and the resolved `path`.

    On exit, delete the temporary file. Convert an OSError to an InputError.
    """
    if not isinstance(path, str | Path):
        raise InputError(f"path must be a string or a Path, not a {type(path).__name__}.")
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(6)}.part")
    _temporary_paths.add(temporary_path)
    try:
        yield temporary_path, target
    except OSError as error:
        raise InputError(f"Cannot write {quote_name(path)}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
        _temporary_paths.discard(temporary_path)


def remove_temporary_files() -> None:
    """Delete the temporary files of unfinished writes. Call this before exiting without unwinding the stack."""
    for temporary_path in list(_temporary_paths):
        temporary_path.unlink(missing_ok=True)


def _is_special_file(target: Path) -> bool:
    """Return whether `target` exists and is not a regular file, such as /dev/null, which must not be replaced."""
    return target.exists() and not target.is_file()


def validate_writable_path(path: str | Path) -> None:
    """Raise InputError unless a non-empty file can be written next to `path`. `path` itself is not changed."""
    with _reserve_temporary_path(path) as (temporary_path, target):
        if not _is_special_file(target):
            temporary_path.write_bytes(b"a full disk still takes an empty file")


def write_atomically(path: str | Path, content: bytes) -> None:
    """Write `content` to `path`. An existing file stays intact until the new one is complete, and keeps its mode."""
    with _reserve_temporary_path(path) as (temporary_path, target):
        if _is_special_file(target):
            target.write_bytes(content)
            return
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
