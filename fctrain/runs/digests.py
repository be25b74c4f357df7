"""SHA-256 digests, by which a run notices that one of its files is damaged or has been replaced."""

import hashlib
from pathlib import Path

from fctrain.runs.folder import ADAPTER_WEIGHTS


def file_digest(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def adapter_digest(adapter: Path | None) -> str | None:
    """The digest of an adapter's weights. None stands for the base model, which has no adapter."""
    return file_digest(adapter / ADAPTER_WEIGHTS) if adapter else None
