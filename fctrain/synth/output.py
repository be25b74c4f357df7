"""Checks the file that generated conversations are written to, so that no one's rows or edits are overwritten."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.synth.journal import Journal, journal_path, open_journal

_OVERWRITE_ADVICE = "Choose another output file, or add --overwrite (overwrite=True)."


def check_output(out: str | os.PathLike[str] | None, *, overwrite: bool, may_resume: bool) -> Path | None:
    """Returns `out` as a path, or None if there is none, and raises if the file exists and may not be replaced.

    With `may_resume`, it may be replaced if `<out>.progress` shows that an earlier generation is being continued.
    """
    if out is None:
        return None
    if not isinstance(out, str | os.PathLike):
        raise FctrainError(f"out must be a path, not {type(out).__name__}.")
    path = Path(out).expanduser()
    if path.is_dir():
        raise FctrainError(f"{path} is a folder.")
    resumes = may_resume and journal_path(path).exists()
    if path.exists() and not overwrite and not resumes:
        raise FctrainError(f"{path} exists. {_OVERWRITE_ADVICE}")
    return path


@contextmanager
def journal_for(output: Path | None, settings: dict[str, Any], *, overwrite: bool) -> Iterator[Journal | None]:
    """Opens `<output>.progress`, which saves a teacher model's attempts so that an interrupted generation can resume.

    Yields None if there is no output file. Without `overwrite`, it raises if the output has rows that the journal
    lacks, since those are someone's edits and would be lost.
    """
    if output is None:
        yield None
        return
    with open_journal(journal_path(output), settings) as journal:
        if output.exists() and not overwrite and not journal.has_all_rows_of(output):
            raise FctrainError(f"{output} has been edited. {_OVERWRITE_ADVICE}")
        yield journal
