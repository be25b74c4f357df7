"""Caches token ids on disk. The key is a hash of the text and the tokenizer, so an entry never goes stale.

The cache only saves time. A damaged entry or file is made again, and a cache that cannot be used is done without.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fctrain.chat.dialect import Rendered
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.console import log

FILE_NAME = "tokens-2.sqlite"  # the number goes up when the format of an entry changes
WRITTEN_AT_ONCE = 1000
CHECKSUM_BYTES = 8

# Errors that say nothing against the file's content, so that deleting it would not help.
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_PERM")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fctrain"
    return Path(os.environ.get("FCTRAIN_CACHE") or default).expanduser()


class _Store:
    """A table of bytes by key. It never raises, and never returns other bytes than were put under the key."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._pending: dict[bytes, bytes] = {}
        self._was_replaced = False
        self._damaged_entries = 0
        self._open()

    def get(self, key: bytes) -> bytes | None:
        if key in self._pending or not self._database:
            return self._pending.get(key)
        found = []
        with self._recovering():
            found = self._database.execute("SELECT value FROM tokens WHERE key = ?", [key]).fetchall()
        if not found:
            return None
        stored = found[0][0]
        if isinstance(stored, bytes) and stored[:CHECKSUM_BYTES] == _checksum(key, stored[CHECKSUM_BYTES:]):
            return stored[CHECKSUM_BYTES:]
        self._damaged_entries += 1
        return None

    def put(self, key: bytes, value: bytes) -> None:
        self._pending[key] = value
        if len(self._pending) >= WRITTEN_AT_ONCE:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._database:
            self._database.close()
        if self._damaged_entries:
            log.warning("Damaged entries in the token cache %s are made again: %d.", self._path, self._damaged_entries)

    def _open(self) -> None:
        with self._recovering():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute("CREATE TABLE IF NOT EXISTS tokens (key BLOB PRIMARY KEY, value BLOB)")

    def _flush(self) -> None:
        if self._database and self._pending:
            entries = [(key, _checksum(key, value) + value) for key, value in self._pending.items()]
            with self._recovering(), self._database:
                self._database.executemany("INSERT OR REPLACE INTO tokens VALUES (?, ?)", entries)
        self._pending.clear()

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """On an error, replaces a damaged file with an empty one, at most once. Otherwise it turns the cache off."""
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote damaged bytes
            if self._database:
                self._database.close()
                self._database = None
            is_damage = not isinstance(error, OSError) and not getattr(error, "sqlite_errorname", "").startswith(
                _NOT_DAMAGE
            )
            if self._was_replaced or not is_damage:
                log.warning("Going on without the token cache %s: %s.", self._path, error)
                return
            self._was_replaced = True
            with self._recovering():
                self._path.unlink(missing_ok=True)
                log.warning("The token cache %s is damaged, and is made again.", self._path)
                self._open()


def _checksum(key: bytes, value: bytes) -> bytes:
    """Covers the key too, because a damaged index can lead to another key's entry."""
    return hashlib.blake2b(value, key=key, digest_size=CHECKSUM_BYTES).digest()


@dataclass(frozen=True)
class _CachedEncoder(Encoder):
    store: _Store
    tokenizer_hash: bytes

    def tokenize(self, rendered: Rendered) -> Encoded:
        content = f"{rendered.trained}{rendered.text}".encode()
        key = hashlib.blake2b(content, key=self.tokenizer_hash, digest_size=20).digest()
        # Each token is stored as one int32: its id, shifted left, and its bit of the loss mask.
        if saved := self.store.get(key):
            packed = np.frombuffer(zlib.decompress(saved), dtype="<i4")
            return Encoded(packed >> 1, (packed & 1).astype(np.bool_))
        encoded = super().tokenize(rendered)
        self.store.put(key, zlib.compress((encoded.ids << 1 | encoded.loss_mask).astype("<i4").tobytes(), 1))
        return encoded


@contextmanager
def cached_encoder(encoder: Encoder) -> Iterator[Encoder]:
    """Gives an encoder with the same results, which looks each text up in the cache before it tokenizes."""
    tokenizer_hash = hashlib.sha256(encoder.tokenizer.to_str().encode()).digest()
    with closing(_Store(cache_folder() / FILE_NAME)) as store:
        yield _CachedEncoder(encoder.dialect, encoder.tokenizer, store, tokenizer_hash)
