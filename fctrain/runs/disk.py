"""Estimating the disk space that a run needs, and explaining a write that fails for lack of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.runs.checkpoints import CHECKPOINTS_KEPT

ADAPTERS_PER_CHECKPOINT = 3  # the weights, and Adam's two moments


def warn_if_space_is_short(run: Path, adapter_bytes: int, stages: int) -> None:
    adapters = stages + 1  # each stage keeps one, and so does final/
    checkpoints = CHECKPOINTS_KEPT + 1  # a new one is written before the oldest is deleted
    already_stored = sum(path.stat().st_size for path in run.glob("stages/**/*") if path.is_file())
    needed = adapter_bytes * (adapters + ADAPTERS_PER_CHECKPOINT * checkpoints) - already_stored
    free = shutil.disk_usage(run).free
    if needed > free:
        log.warning("The run may need %s more in %s, and only %s are free.", _megabytes(needed), run, _megabytes(free))


@contextmanager
def explain_write_errors(what: str, folder: Path) -> Iterator[None]:
    """Turns a failed write in the `with` block into an error that says how much space is free on `folder`'s disk.

    When the disk is full, torch's own error does not say so. `what` names the thing being written, for the message.
    """
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
        free = _megabytes(shutil.disk_usage(existing).free)
        raise FctrainError(
            f"Cannot write {what} to {folder}, whose disk has {free} free ({str(error).splitlines()[0]}). "
            "Make room, or move the run. The same command then continues from the last complete checkpoint."
        ) from error


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
