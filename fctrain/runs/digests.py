"""SHA-256 digests, by which a run notices that one of its files is damaged or has been replaced."""

import hashlib
from pathlib import Path

from fctrain.runs.folder import ADAPTER_WEIGHTS


def file_digest(path: Path) -> str | None:
    """Returns the SHA-256 of a file's content in hex, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def adapter_digest(adapter: Path | None) -> str | None:
    """Returns the SHA-256 of the weights file in a LoRA adapter's folder, which identifies the adapter.

    Returns None if the file is missing, or if `adapter` is None, which stands for the base model.
    """
    return file_digest(adapter / ADAPTER_WEIGHTS) if adapter else None
