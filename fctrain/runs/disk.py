"""What a run will store, and what to say when the disk is full."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.runs.checkpoints import KEPT

CHECKPOINT_SIZE = 3  # adapters: the weights, and Adam's two moments


def warn_if_short(run: Path, adapter_bytes: int, stages: int) -> None:
    """Each stage keeps an adapter and so does final/. A new checkpoint is written before the oldest is removed."""
    stored = sum(path.stat().st_size for path in run.glob("stages/**/*") if path.is_file())
    needed = adapter_bytes * (stages + 1 + CHECKPOINT_SIZE * (KEPT + 1)) - stored
    if needed > (free := shutil.disk_usage(run).free):
        log.warning("The run may need %s more in %s, and only %s are free.", _size(needed), run, _size(free))


@contextmanager
def if_unwritten(what: str, folder: Path) -> Iterator[None]:
    """Torch and safetensors each report a full disk with an error of their own, and torch's does not name it."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        free = shutil.disk_usage(next(path for path in (folder, *folder.resolve().parents) if path.exists())).free
        raise FctrainError(
            f"Cannot write {what} to {folder}, whose disk has {_size(free)} free ({str(error).splitlines()[0]}). "
            "Make room, or move the run. The same command then continues from the last whole checkpoint."
        ) from error


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"
