"""An encrypted on-disk store of audits, which is unreadable without the tokens in their links.

An audit consists of a manifest, encrypted with a key derived from its token, and the blobs that the manifest refers
to: its tables, arrays and upload. A blob's key is stored in the manifests that use it, so copies of an audit share
their blobs, and an update writes only new ones. A manifest's first line lists its blobs' file names in plaintext, so
that unreferenced blobs can be removed without any key.

Several servers can share a directory. Each write of a manifest creates a new revision, and is rejected unless the
writer passes the current one.
"""

import hmac
import json
import math
import os
import time
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from filelock import FileLock
from platformdirs import user_data_path

from diagnostics.config import limits
from diagnostics.errors import InputError
from diagnostics.storage.atomic_write import TEMPORARY_FILE_PATTERN, validate_writable_path, write_atomically
from diagnostics.storage.codec import DECODE_ERRORS, Tabular, from_parquet, to_parquet

STORE_READ_ERRORS = (InvalidTag, OSError, zlib.error, pa.ArrowException, *DECODE_ERRORS)
STORE_ENV_VARIABLE, STORE_DISABLED = "FOREST_AUDIT_STORE", "off"
_MANIFEST_SUFFIX, _BLOB_SUFFIX, _TOMBSTONE_SUFFIX = ".head", ".sealed", ".deleted"
_LOCK_NAME = "lock"
_NAME_LENGTH = 32
_NONCE_BYTES = 12
_ORPHAN_GRACE_SECONDS = 600  # another server may have written blobs, but not yet their manifest
_SECONDS_PER_DAY = 86_400
# By the id() of a stored object: its blob key, and the signature of the blob's file.
_verified_blobs: dict[int, tuple[bytes, tuple[int, int] | None]] = {}


class StoreWriteError(Exception):
    """A write failed. The message gives the cause, and is shown to the user."""


class StoreFullError(StoreWriteError):
    """The write would exceed the store's size limit."""


class StaleWriteError(Exception):
    """Another server has changed or deleted the manifest since the writer's revision."""


class Manifest(NamedTuple):
    """A decrypted manifest: its JSON content, access to its blobs, and its revision."""

    content: Any
    blobs: BlobStorage
    revision: bytes


def create_store_from_environment() -> Store | None:
    """Return the store at FOREST_AUDIT_STORE, by default in the user's data directory, or None if that is "off"."""
    configured = os.environ.get(STORE_ENV_VARIABLE)
    if configured == STORE_DISABLED:
        return None
    return Store(Path(configured).expanduser() if configured else user_data_path("forest-audit", appauthor=False))


def _derive_key(secret: bytes, purpose: str) -> bytes:
    """Derive a 32-byte key for `purpose` from `secret`, with HKDF-SHA256."""
    return HKDF(SHA256(), 32, salt=None, info=f"forest-audit {purpose}".encode()).derive(secret)


def _derive_file_name(secret: bytes, suffix: str) -> str:
    """Derive a hexadecimal file name from `secret` that does not reveal the secret."""
    return _derive_key(secret, "name").hex()[:_NAME_LENGTH] + suffix


def _encrypt(secret: bytes, content: bytes, associated_data: bytes = b"") -> bytes:
    """Return a random nonce and the AES-GCM ciphertext. `associated_data` is authenticated, but not encrypted."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(_derive_key(secret, "key")).encrypt(nonce, content, associated_data)


def _decrypt(secret: bytes, encrypted: bytes, associated_data: bytes = b"") -> bytes:
    """Decrypt the output of `_encrypt`. Raise InvalidTag if the secret is wrong or any data was altered."""
    return AESGCM(_derive_key(secret, "key")).decrypt(
        encrypted[:_NONCE_BYTES], memoryview(encrypted)[_NONCE_BYTES:], associated_data
    )


def _read_blob_names(manifest_path: Path) -> list[str]:
    """Return the blob file names in a manifest's plaintext first line, or [] if the file is unreadable."""
    try:
        with manifest_path.open("rb") as file:
            return file.readline().decode(errors="replace").split()
    except OSError:
        return []


class BlobStorage:
    """Reads and writes the encrypted blobs of one manifest. The manifest refers to a blob by its hexadecimal key."""

    def __init__(self, directory: Path, owner: str = "") -> None:
        self._directory = directory
        self._owner = owner
        self.file_names: set[str] = set()
        self.new_file_names: set[str] = set()

    def write_table(self, value: Tabular) -> str:
        return self.write_blob(value, lambda: to_parquet(value))

    def read_table(self, name: str) -> Any:
        return self.read_blob(name, from_parquet)

    def write_blob(self, value: object, to_bytes: Callable[[], bytes]) -> str:
        """Store `value` as a blob, and return its hexadecimal key. Skip `to_bytes` if the blob is up to date."""
        key, signature = _verified_blobs.get(id(value), (b"", None))
        if signature is None or signature != _get_file_signature(self._get_blob_path(key)):
            key = self._write_encrypted(to_bytes())
            self._cache_blob_key(value, key)
        self.file_names.add(self._get_blob_path(key).name)
        return key.hex()

    def read_blob[T](self, name: str, from_bytes: Callable[[bytes], T]) -> T:
        """Decrypt the blob whose hexadecimal key is `name`, and deserialize it with `from_bytes`."""
        key = bytes.fromhex(name)
        value = from_bytes(_decrypt(key, self._get_blob_path(key).read_bytes()))
        self._cache_blob_key(value, key)
        return value

    def _write_encrypted(self, content: bytes) -> bytes:
        """Encrypt and write `content` unless an intact blob of it exists, and return its key."""
        # Equal content from one owner is stored once. The content alone is not enough to derive the key.
        key = hmac.digest(self._owner.encode(), content, "sha256")
        path = self._get_blob_path(key)
        if not path.exists():
            self.new_file_names.add(path.name)
        if not self._is_intact(key):
            write_atomically(path, _encrypt(key, content))
        return key

    def _is_intact(self, key: bytes) -> bool:
        """Return whether the blob file of `key` exists and decrypts successfully."""
        try:
            _decrypt(key, self._get_blob_path(key).read_bytes())
        except STORE_READ_ERRORS:
            return False
        return True

    def _cache_blob_key(self, value: object, key: bytes) -> None:
        """Cache the key and file signature of `value` for its lifetime.

        Stored values are never mutated, so one needs serializing again only if its file changes.
        """
        _verified_blobs[id(value)] = key, _get_file_signature(self._get_blob_path(key))
        weakref.finalize(value, _verified_blobs.pop, id(value), None)

    def _get_blob_path(self, key: bytes) -> Path:
        return self._directory / _derive_file_name(key, _BLOB_SUFFIX)


def _get_file_signature(path: Path) -> tuple[int, int] | None:
    """Return the file's size and modification time in nanoseconds, or None if it is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class Store:
    """A directory of encrypted manifests and blobs. A manifest is addressed by its token."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock = FileLock(directory / _LOCK_NAME)  # among threads and among servers

    def validate_writable(self) -> None:
        """Create the directory if necessary, and raise StoreWriteError unless a file can be written in it."""
        with self._lock_for_writing():
            validate_writable_path(self.directory / "probe")

    def write_manifest(
        self, token: str, owner: str, build_content: Callable[[BlobStorage], Any], revision: bytes | None
    ) -> bytes:
        """Replace the manifest at `revision`, or create one, and return the new revision.

        `build_content` writes the blobs and returns the manifest's JSON. After a StoreWriteError or a StaleWriteError,
        the previous manifest is unchanged.
        """
        manifest_path, blobs = self._get_manifest_path(token), BlobStorage(self.directory, owner)
        with self._lock_for_writing():
            if self.has_changed(token, revision):
                raise StaleWriteError
            previous_names = set(_read_blob_names(manifest_path))
            try:
                content = json.dumps(build_content(blobs), allow_nan=False).encode()
                if blobs.new_file_names:
                    self._reserve_space(manifest_path, blobs.file_names, previous_names - blobs.file_names)
                return self._write_manifest_file(token, content, blobs.file_names)
            finally:
                replaced_names = previous_names - blobs.file_names
                uncommitted_names = blobs.new_file_names - set(_read_blob_names(manifest_path))
                self._remove_unreferenced_files(replaced_names | uncommitted_names)

    def read_manifest(self, token: str) -> Manifest | None:
        """Decrypt the manifest of `token`, or return None if it is missing or expired.

        A damaged manifest raises one of STORE_READ_ERRORS, and so does reading a damaged blob.
        """
        if not self.has_manifest(token):
            return None
        associated_data, _, encrypted = self._get_manifest_path(token).read_bytes().partition(b"\n")
        content = json.loads(zlib.decompress(_decrypt(token.encode(), encrypted, associated_data)))
        return Manifest(content, BlobStorage(self.directory), encrypted[:_NONCE_BYTES])

    def has_manifest(self, token: str) -> bool:
        """Return whether the manifest of `token` exists and has not expired."""
        return self._get_manifest_path(token).exists() and not _has_expired(self._get_manifest_path(token))

    def get_revision(self, token: str) -> bytes | None:
        """Return the manifest's nonce, which changes on every write, or None if there is no manifest."""
        try:
            with self._get_manifest_path(token).open("rb") as file:
                file.readline()
                return file.read(_NONCE_BYTES)
        except OSError:
            return None

    def get_blob_signatures(self, token: str) -> list[tuple[int, int] | None]:
        """Return the size and modification time of each of the manifest's blobs, to detect damage."""
        return [_get_file_signature(self.directory / name) for name in _read_blob_names(self._get_manifest_path(token))]

    def has_changed(self, token: str, revision: bytes | None) -> bool:
        """Return whether the manifest was deleted or rewritten since `revision`. A merely missing file is no change."""
        return self.is_deleted(token) or self.get_revision(token) not in (None, revision)

    def is_deleted(self, token: str) -> bool:
        """Return whether the manifest of `token` has a tombstone."""
        return self._get_manifest_path(token).with_suffix(_TOMBSTONE_SUFFIX).exists()

    def record_visit(self, token: str) -> None:
        """Set the manifest's modification time to now, if an age limit or eviction depends on it."""
        if limits.STORE_DAYS.value or limits.STORE_EVICTION.value:
            with suppress(OSError):
                os.utime(self._get_manifest_path(token))

    def delete_manifest(self, token: str) -> None:
        """Delete a manifest and its unshared blobs. Leave a tombstone, so that no other server writes it back."""
        with suppress(StoreWriteError), self._lock_for_writing():
            self._remove_manifest(self._get_manifest_path(token))
            self._get_manifest_path(token).with_suffix(_TOMBSTONE_SUFFIX).touch()

    def measure_size(self) -> int:
        """Return the total size of the manifests and blobs, in bytes."""
        return _sum_file_sizes([*self._list_files(_MANIFEST_SUFFIX), *self._list_files(_BLOB_SUFFIX)])

    def collect_garbage(self) -> None:
        """Remove orphaned files and old tombstones, and apply the age limit and eviction if they are configured."""
        if not self.directory.exists():
            return
        with suppress(StoreWriteError), self._lock_for_writing():
            for manifest_path in filter(_has_expired, self._list_files(_MANIFEST_SUFFIX)):
                self._remove_manifest(manifest_path)
            # After this time, no server has the deleted audit in memory.
            tombstone_lifetime = _SECONDS_PER_DAY + 60 * limits.IDLE_MINUTES.value
            for tombstone in self._list_files(_TOMBSTONE_SUFFIX):
                if _get_age_seconds(tombstone) > tombstone_lifetime:
                    tombstone.unlink()
            self._remove_unreferenced_files(
                {path.name for path in self.directory.iterdir() if _get_age_seconds(path) > _ORPHAN_GRACE_SECONDS}
            )
            self._evict_audits(self.measure_size() - limits.STORE_SIZE.value * limits.MEGABYTE, None, set())

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        """Create the directory and hold its lock. Convert an OSError or an InputError to a StoreWriteError."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._lock:
                yield
        except (OSError, InputError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            reason = getattr(cause, "strerror", None) or str(error)
            raise StoreWriteError(f"the server cannot write to its store ({reason.lower()})") from error

    def _get_manifest_path(self, token: str) -> Path:
        return self.directory / _derive_file_name(token.encode(), _MANIFEST_SUFFIX)

    def _list_files(self, suffix: str) -> list[Path]:
        """Return the files with `suffix` that are named as the store names them, ignoring any others."""
        return list(self.directory.glob("[0-9a-f]" * _NAME_LENGTH + suffix))

    def _write_manifest_file(self, token: str, content: bytes, blob_names: set[str]) -> bytes:
        """Write the plaintext `blob_names` and the compressed, encrypted `content`. Return the new revision."""
        associated_data = " ".join(sorted(blob_names)).encode()
        encrypted = _encrypt(token.encode(), zlib.compress(content, 1), associated_data)
        write_atomically(self._get_manifest_path(token), associated_data + b"\n" + encrypted)
        return encrypted[:_NONCE_BYTES]

    def _reserve_space(self, manifest_path: Path, blob_names: set[str], replaced_names: set[str]) -> None:
        """Evict audits, if allowed, until the already written `blob_names` fit, or raise StoreWriteError.

        The blobs in `replaced_names` are about to be removed, so they do not count.
        """
        limit = limits.STORE_SIZE
        max_bytes = limit.value * limits.MEGABYTE
        if _sum_file_sizes(self.directory / name for name in blob_names) > max_bytes:
            raise StoreWriteError(
                f"it is larger than the server's whole store ({limit.environment_variable} is {limit.value:,})"
            )
        replaced_bytes = _sum_file_sizes(self.directory / name for name in replaced_names)
        excess_bytes = self.measure_size() - replaced_bytes - max_bytes
        if self._evict_audits(excess_bytes, manifest_path, blob_names) > 0:
            raise StoreFullError(f"the server's store is full ({limit.environment_variable} is {limit.value:,})")

    def _evict_audits(self, excess_bytes: int, protected_manifest: Path | None, protected_blob_names: set[str]) -> int:
        """Remove the least recently visited audits to free `excess_bytes`, if enabled. Return the remaining excess."""
        if not limits.STORE_EVICTION.value:
            return excess_bytes
        for manifest_path in sorted(self._list_files(_MANIFEST_SUFFIX), key=_get_age_seconds, reverse=True):
            # A manifest without blobs is a user's audit history, which is small and valuable.
            if excess_bytes > 0 and manifest_path != protected_manifest and _read_blob_names(manifest_path):
                excess_bytes -= self._remove_manifest(manifest_path, protected_blob_names)
        return excess_bytes

    def _remove_manifest(self, manifest_path: Path, protected_blob_names: Collection[str] = ()) -> int:
        """Delete a manifest and its blobs, except shared and protected ones. Return the number of bytes freed."""
        blob_names = set(_read_blob_names(manifest_path)).difference(protected_blob_names)
        manifest_bytes = _sum_file_sizes([manifest_path])
        manifest_path.unlink(missing_ok=True)
        return manifest_bytes + self._remove_unreferenced_files(blob_names)

    def _remove_unreferenced_files(self, names: set[str]) -> int:
        """Delete the blobs and temporary files in `names` that no manifest refers to. Return the bytes freed."""
        if not names:
            return 0
        referenced_names = {
            name for manifest_path in self._list_files(_MANIFEST_SUFFIX) for name in _read_blob_names(manifest_path)
        }
        candidates = [*self._list_files(_BLOB_SUFFIX), *self.directory.glob(TEMPORARY_FILE_PATTERN)]
        unreferenced = [path for path in candidates if path.name in names and path.name not in referenced_names]
        freed_bytes = _sum_file_sizes(unreferenced)
        for path in unreferenced:
            path.unlink(missing_ok=True)
        return freed_bytes


def _has_expired(manifest_path: Path) -> bool:
    """Return whether an age limit is configured and the manifest's last write or visit is older than that."""
    return 0 < limits.STORE_DAYS.value * _SECONDS_PER_DAY < _get_age_seconds(manifest_path)


def _get_age_seconds(path: Path) -> float:
    """Return the seconds since the file was last modified, or infinity if it is inaccessible."""
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return math.inf


def _sum_file_sizes(paths: Iterable[Path]) -> int:
    """Return the total size in bytes of those `paths` that exist."""
    return sum(path.stat().st_size for path in paths if path.exists())
