"""The saved-audit file: a zip archive with a Record's JSON manifest and its Parquet tables."""

import io
import json
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as parquet

from diagnostics.config import limits
from diagnostics.core.audit import Audit
from diagnostics.errors import InputError
from diagnostics.reading import containers
from diagnostics.reading.table import read_file_bytes
from diagnostics.storage.codec import DECODE_ERRORS, Tabular, from_parquet, to_parquet
from diagnostics.storage.integrity import compute_checksum, validate_integrity
from diagnostics.storage.record_format import decode_record, encode_record

SAVED_AUDIT_SUFFIX = ".forestaudit"
SAVED_AUDIT_NOTICE = "A saved audit contains every row of the audited table. Share it only as you would share the data."
# Enforced on both saving and loading. It exceeds the input file limit, since parsed numbers are larger than their text.
SAVED_AUDIT_SIZE_LIMIT = limits.UNPACKED_SIZE
_MANIFEST_NAME = "forest-audit.json"
_ZIP_MEMBER_OVERHEAD_BYTES = 200  # an allowance for a member's zip headers
_BYTES_PER_VALUE = 8  # float64 or int64
_HEADER_SEARCH_BYTES = 100  # covers the first zip member's 30-byte header and its name
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, pa.ArrowException)


class _ArchiveTableStorage:
    """The Parquet members of an archive. Their total uncompressed size is limited on both writing and reading."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        self.contents = contents
        self._uncompressed_bytes = 0
        self._table_cache: dict[str, Tabular] = {}

    def add_to_total_size(self, byte_count: int) -> None:
        """Add `byte_count` to the total uncompressed size. Raise InputError if the total exceeds the limit."""
        self._uncompressed_bytes += byte_count
        SAVED_AUDIT_SIZE_LIMIT.validate_amount(self._uncompressed_bytes / limits.MEGABYTE, "The saved audit")

    def write_table(self, value: Tabular) -> str:
        """Add `value` as a Parquet member, and return the member's name."""
        name = f"tables/{len(self.contents)}.parquet"
        self.contents[name] = to_parquet(value)
        self.add_to_total_size(_estimate_uncompressed_size(self.contents[name]))
        return name

    def read_table(self, name: str) -> Tabular:
        """Decode and cache the Parquet member `name`, after checking its size against the limit."""
        if name not in self._table_cache:
            self.add_to_total_size(_estimate_uncompressed_size(self.contents[name]))
            self._table_cache[name] = from_parquet(self.contents[name])
        return self._table_cache[name]


def _estimate_uncompressed_size(content: bytes) -> int:
    """Estimate the in-memory bytes of the Parquet file `content`, without expanding its values.

    The file size alone is no guide, because repeated values compress to almost nothing.
    """
    file = parquet.ParquetFile(pa.BufferReader(content))
    row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    chunks = [row_group.column(index) for row_group in row_groups for index in range(row_group.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, _BYTES_PER_VALUE * chunk.num_values) for chunk in chunks)
    string_columns = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
    if string_columns and size <= SAVED_AUDIT_SIZE_LIMIT.value * limits.MEGABYTE:
        dictionary_file = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=string_columns)
        dictionary_table = dictionary_file.read(string_columns)
        string_chunks = [chunk for column in dictionary_table.columns for chunk in column.chunks]
        size += sum(
            pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0 for chunk in string_chunks
        )
    return max(int(size), len(content))


def build_audit_archive(audit: Audit) -> bytes:
    """Return the saved-audit file of `audit`, with all results computed so far."""
    tables, buffer = _ArchiveTableStorage({}), io.BytesIO()
    encoded = encode_record(audit.record, tables)
    checksum = compute_checksum(encoded["audit"], tables.contents)
    manifest = json.dumps({"notice": SAVED_AUDIT_NOTICE, "checksum": checksum, **encoded}, allow_nan=False)
    tables.add_to_total_size(len(manifest) + _ZIP_MEMBER_OVERHEAD_BYTES * (len(tables.contents) + 2))
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_MANIFEST_NAME, manifest, zipfile.ZIP_DEFLATED)
        archive.writestr("README.txt", SAVED_AUDIT_NOTICE + "\n")
        for name, content in tables.contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def validate_archive_size(audit: Audit) -> None:
    """Raise InputError if the table alone exceeds the saved-audit size limit, before any result is computed."""
    SAVED_AUDIT_SIZE_LIMIT.validate_amount(
        _BYTES_PER_VALUE * audit.table.frame.size / limits.MEGABYTE, "The saved audit"
    )


def is_saved_audit(content: bytes, file_name: str = "") -> bool:
    """Return whether a file is a saved audit, by its suffix or its first member's name, which survives truncation."""
    return file_name.endswith(SAVED_AUDIT_SUFFIX) or (
        content.startswith(containers.ZIP_SIGNATURE) and _MANIFEST_NAME.encode() in content[:_HEADER_SEARCH_BYTES]
    )


def get_input_size_limit() -> limits.Limit:
    """Return the size limit for a file that may be a table or a saved audit. Parsing enforces a table's own limit."""
    return max(SAVED_AUDIT_SIZE_LIMIT, limits.FILE_SIZE, key=lambda limit: limit.value)


def read_table_or_audit_bytes(path: str | Path) -> bytes:
    """Read a file that may be a table or a saved audit, within the larger of their size limits."""
    return read_file_bytes(path, get_input_size_limit())


def load_audit_archive(content: bytes) -> Audit:
    """Load an audit from a saved-audit file. Raise InputError if it is damaged, edited, too large or too new."""
    try:
        archive = containers.open_zip(content)
        members = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(members[_MANIFEST_NAME])
        record = decode_record(manifest, _ArchiveTableStorage(members))
        validate_integrity(manifest, members, record)
        return Audit.from_record(record)
    except InputError:
        raise
    except (*_ARCHIVE_ERRORS, *DECODE_ERRORS) as error:
        raise InputError("This saved audit is damaged or truncated. Save it again, or ask for a new copy.") from error
