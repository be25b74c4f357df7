"""Telling a whole checkpoint from a half-written one.

transformers writes a checkpoint file by file, and resumes from whichever files it finds. So each is sealed, last of
all, with the hash of every file in it.
"""

import hashlib
import shutil
from itertools import takewhile
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_json, write_json

SEAL = "complete.json"
KEPT = 2


def seal(checkpoint: Path) -> None:
    write_json(checkpoint / SEAL, {path.name: _hash(path) for path in sorted(checkpoint.iterdir()) if path.is_file()})
    for old in _checkpoints(checkpoint.parent)[KEPT:]:
        shutil.rmtree(old)


def choose_checkpoint(folder: Path, named: str | None = None) -> Path | None:
    """The checkpoint to go on from. Later ones are removed, since they will be written again."""
    found = _checkpoints(folder)
    chosen = named_checkpoint(named, folder) if named else next(filter(_is_whole, found), None)
    for later in takewhile(lambda checkpoint: checkpoint != chosen, found):
        shutil.rmtree(later)
    return chosen


def named_checkpoint(name: str, folder: Path) -> Path:
    found = _checkpoints(folder)
    chosen = next((path for path in found if name == path.name or Path(name).resolve() == path.resolve()), None)
    if not chosen:
        there = ", ".join(path.name for path in found) or "none"
        raise FctrainError(f"resume_from={name} is not a checkpoint of the interrupted stage; {folder} has {there}.")
    if fault := _fault(chosen):
        raise FctrainError(f"{chosen} is incomplete: {fault}. Leave resume_from out to use the last whole one.")
    return chosen


def _is_whole(checkpoint: Path) -> bool:
    if fault := _fault(checkpoint):
        log.warning("Skipping %s, which is incomplete: %s.", checkpoint, fault)
    return not fault


def _checkpoints(folder: Path) -> list[Path]:
    """Newest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}
    return sorted((path for path in steps if steps[path].isdigit()), key=lambda path: -int(steps[path]))


def _fault(checkpoint: Path) -> str | None:
    if not (checkpoint / SEAL).exists():
        return "its writing never finished"
    for name, expected in read_json(checkpoint / SEAL).items():
        if not (checkpoint / name).exists() or _hash(checkpoint / name) != expected:
            return f"{name} is missing or damaged"
    return None


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
