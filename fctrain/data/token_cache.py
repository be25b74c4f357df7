"""Token ids on disk, by the content of the text and of the tokenizer. Nothing else decides them, so none goes stale."""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fctrain.chat.dialect import Rendered
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.console import log

FILE_NAME = "tokens-1.sqlite"
WRITTEN_AT_ONCE = 1000


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fctrain"
    return Path(os.environ.get("FCTRAIN_CACHE") or default).expanduser()


@dataclass
class _Store:
    """A cache only saves time, so one that fails is set aside with a warning."""

    path: Path
    database: sqlite3.Connection | None = None
    pending: dict[bytes, bytes] = field(default_factory=dict)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            log.warning("Going on without the token cache %s: %s.", self.path, error)
            self.database = None

    def open(self) -> "_Store":
        with self._guarded():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = sqlite3.connect(self.path, timeout=60)
            self.database.execute("CREATE TABLE IF NOT EXISTS tokens (key BLOB PRIMARY KEY, value BLOB)")
        return self

    def get(self, key: bytes) -> bytes | None:
        with self._guarded():
            if self.database and key not in self.pending:
                found = self.database.execute("SELECT value FROM tokens WHERE key = ?", [key]).fetchall()
                return found[0][0] if found else None
        return self.pending.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self.pending[key] = value
        if len(self.pending) >= WRITTEN_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        with self._guarded():
            if self.database and self.pending:
                with self.database:
                    self.database.executemany("INSERT OR IGNORE INTO tokens VALUES (?, ?)", self.pending.items())
        self.pending.clear()

    def close(self) -> None:
        self._flush()
        if self.database:
            self.database.close()


@dataclass(frozen=True)
class _CachedEncoder(Encoder):
    store: _Store
    identity: bytes

    def tokenize(self, rendered: Rendered) -> Encoded:
        key = hashlib.blake2b(f"{rendered.trained}{rendered.text}".encode(), key=self.identity, digest_size=20).digest()
        if saved := self.store.get(key):
            packed = np.frombuffer(zlib.decompress(saved), dtype="<i4")
            return Encoded(packed >> 1, (packed & 1).astype(np.bool_))
        encoded = super().tokenize(rendered)
        self.store.put(key, zlib.compress((encoded.ids << 1 | encoded.loss_mask).astype("<i4").tobytes(), 1))
        return encoded


@contextmanager
def cached_encoder(encoder: Encoder) -> Iterator[Encoder]:
    identity = hashlib.sha256(encoder.tokenizer.to_str().encode()).digest()
    with closing(_Store(cache_folder() / FILE_NAME).open()) as store:
        yield _CachedEncoder(encoder.dialect, encoder.tokenizer, store, identity)
