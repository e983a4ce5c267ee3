"""The serialized form of a Record, shared by the saved file and the store. docs/saved-audit.md describes it."""

from dataclasses import dataclass, replace
from typing import Any

from diagnostics.config.column_kinds import ColumnKind
from diagnostics.config.settings import Settings
from diagnostics.core.catalogue import CATALOGUE
from diagnostics.core.holdout_log import HoldoutEvent, HoldoutLog
from diagnostics.core.record import AnalysisRequest, Record, Review, VersionedResult
from diagnostics.data.plan import Plan
from diagnostics.errors import InputError
from diagnostics.reading.table import Table
from diagnostics.storage.codec import TabularStorage, decode_value, encode_value
from diagnostics.storage.migrations import FORMAT_MIGRATIONS

FORMAT_VERSION = 3
NEWER_FORMAT_MESSAGE = "This audit was saved by a newer Forest Audit. Upgrade to open it."


@dataclass(frozen=True)
class _StoredRequest:
    """A serialized AnalysisRequest. The field names of the stored classes are JSON keys of released formats."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class _StoredResult(_StoredRequest):
    """A serialized VersionedResult with its request. `computed_by` holds the package versions."""

    computed_by: dict[str, str]
    value: Any
    is_reproducible: bool


@dataclass(frozen=True, eq=False)
class _StoredRecord:
    """A serialized Record. `test_log` holds the holdout events, and `asked` the viewed requests."""

    table: Table
    plan: Plan
    settings: Settings
    review: Review
    test_log: tuple[HoldoutEvent, ...]
    results: tuple[_StoredResult, ...]
    asked: tuple[_StoredRequest, ...]


def encode_record(record: Record, storage: TabularStorage) -> dict[str, Any]:
    """Return the JSON manifest of `record` in the current format, writing its tables and arrays to `storage`."""
    results = tuple(
        _StoredResult(
            request.name, _get_named_arguments(request), result.package_versions, result.value, result.is_reproducible
        )
        for request, result in record.results.items()
    )
    viewed_requests = tuple(
        _StoredRequest(name, _get_named_arguments(request)) for name, request in record.viewed_requests.items()
    )
    stored = _StoredRecord(
        record.table, record.plan, record.settings, record.review, record.holdout_log.events, results, viewed_requests
    )
    return {"format_version": FORMAT_VERSION, "audit": encode_value(stored, storage)}


def decode_record(manifest: dict[str, Any], storage: TabularStorage) -> Record:
    """Decode a Record from `manifest`, migrating older formats. Raise InputError for a newer format."""
    encoded, version = manifest["audit"], manifest["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(NEWER_FORMAT_MESSAGE)
    for source_version in range(version, FORMAT_VERSION):
        encoded = FORMAT_MIGRATIONS[source_version](encoded, storage)
    stored: _StoredRecord = decode_value(encoded, storage, _StoredRecord)
    return Record(
        table=_restore_raw_missing_values(_restore_categorical_dtypes(stored.table)),
        plan=stored.plan,
        settings=stored.settings,
        review=stored.review,
        holdout_log=HoldoutLog(stored.test_log),
        results={_decode_request(result, storage): _decode_result(result, storage) for result in stored.results},
        viewed_requests={request.name: _decode_request(request, storage) for request in stored.asked},
    )


def _get_named_arguments(request: AnalysisRequest) -> dict[str, Any]:
    """Return the positional arguments of `request`, keyed by the parameter names of its analysis."""
    return dict(zip(CATALOGUE[request.name].signature.parameters, request.arguments, strict=True))


def _decode_request(stored: _StoredRequest, storage: TabularStorage) -> AnalysisRequest:
    """Decode a stored request. Raise InputError if its analysis is unknown, and so comes from a newer release."""
    if stored.name not in CATALOGUE:
        raise InputError(NEWER_FORMAT_MESSAGE)
    entry = CATALOGUE[stored.name]
    decoded = {name: decode_value(value, storage, entry.type_hints[name]) for name, value in stored.arguments.items()}
    arguments = entry.signature.bind(**decoded)
    arguments.apply_defaults()  # for parameters added after the file was saved
    return AnalysisRequest(stored.name, arguments.args)


def _decode_result(stored: _StoredResult, storage: TabularStorage) -> VersionedResult:
    """Decode a stored result as the return type of its analysis."""
    value = decode_value(stored.value, storage, CATALOGUE[stored.name].type_hints["return"])
    return VersionedResult(value, stored.computed_by, stored.is_reproducible)


def _restore_raw_missing_values(table: Table) -> Table:
    """Replace None with NaN in the object columns of the raw frames, in place, and return `table`.

    Parquet returns None for NaN, and scikit-learn's imputers recognize only NaN.
    """
    raw_frames = (table.raw_frame, table.test_file.raw_frame if table.test_file else None)
    for frame in (frame for frame in raw_frames if frame is not None):
        for name in frame.columns[frame.dtypes == "object"]:
            frame[name] = frame[name].where(frame[name].notna())
    return table


def _restore_categorical_dtypes(table: Table) -> Table:
    """Return `table` with the categorical dtype restored where Parquet lost it, as it does for all-missing columns."""
    categorical_names = [
        column.name for column in table.columns if column.kind in (ColumnKind.CATEGORY, ColumnKind.TEXT)
    ]
    untyped_names = [name for name in categorical_names if table.frame[name].dtype != "category"]
    if not untyped_names:
        return table
    return replace(table, frame=table.frame.astype(dict.fromkeys(untyped_names, "category")))
