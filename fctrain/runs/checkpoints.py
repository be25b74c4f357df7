"""Telling a complete checkpoint from a half-written or damaged one.

transformers writes a checkpoint file by file, and resumes from whichever files it finds. So fctrain seals each
checkpoint by writing one more file last, which holds the digest of all the others.
"""

import shutil
from itertools import takewhile
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.runs.seals import damage_in, write_seal

CHECKPOINTS_KEPT = 2


def seal(checkpoint: Path) -> None:
    """Marks a checkpoint as complete by writing its files' digests into it, and deletes all but the newest two."""
    write_seal(checkpoint)
    for old in _newest_first(checkpoint.parent)[CHECKPOINTS_KEPT:]:
        shutil.rmtree(old)


def choose_checkpoint(folder: Path, named: str | None = None) -> Path | None:
    """Returns the checkpoint in `folder` to resume from, or None if training must begin at step 0.

    That is the one that the user `named` in `resume_from`, or else the newest complete one. Later checkpoints are
    deleted, since training will write them again.
    """
    checkpoints = _newest_first(folder)
    chosen = named_checkpoint(named, folder) if named else last_complete_checkpoint(folder)
    for later in takewhile(lambda checkpoint: checkpoint != chosen, checkpoints):
        shutil.rmtree(later)
    return chosen


def last_complete_checkpoint(folder: Path) -> Path | None:
    return next(filter(_is_complete, _newest_first(folder)), None)


def named_checkpoint(name: str, folder: Path) -> Path:
    """Returns the checkpoint in `folder` that the `resume_from` setting names, and raises if it is absent or damaged.

    `name` is a folder's name, such as `checkpoint-40`, or its path.
    """
    checkpoints = _newest_first(folder)
    chosen = next((path for path in checkpoints if name == path.name or Path(name).resolve() == path.resolve()), None)
    if not chosen:
        there = ", ".join(path.name for path in checkpoints) or "none"
        raise FctrainError(f"resume_from={name} is not a checkpoint of the interrupted stage; {folder} has {there}.")
    if damage := damage_in(chosen):
        raise FctrainError(f"{chosen} is incomplete: {damage}. Leave resume_from out to use the last complete one.")
    return chosen


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_complete(checkpoint: Path) -> bool:
    if damage := damage_in(checkpoint):
        log.warning("Skipping %s, which is incomplete: %s.", checkpoint, damage)
    return not damage


def _newest_first(folder: Path) -> list[Path]:
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    return sorted(numbered, key=step_of, reverse=True)
