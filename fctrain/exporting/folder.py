"""Fills the folder of an export so that it never mixes two exports, even if the process is killed.

The files are written to a scratch folder, and moved into place only after they have passed their check. export.json is
the first of the old files to go and the last of the new ones to arrive, so a folder that has it holds a whole export.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fctrain.errors import FctrainError
from fctrain.files import read_json, write_json
from fctrain.locks import LOCK_FILE, locked_output_folder

RECORD = "export.json"
SCRATCH = ".partial"  # It is inside the export's folder, because that folder may be a volume of its own.
JOURNAL = ".publishing.json"  # While files are being moved, it lists those of the old export and of the new one.


@contextmanager
def publishing(out: Path, *, overwrite: bool) -> Iterator[Path]:
    """Locks the folder `out`, and yields a scratch folder to write an export into.

    If the `with` block succeeds, its files replace those of any earlier export. Other files in `out` are left alone.
    """
    if out.exists() and not out.is_dir():
        raise _not_an_export(out)
    with locked_output_folder(out):
        earlier = _files_to_replace(out, overwrite=overwrite)
        scratch = out / SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
            _move_into_place(scratch, out, earlier)
        finally:
            shutil.rmtree(scratch)


def _move_into_place(scratch: Path, out: Path, earlier: list[str]) -> None:
    new = sorted(path.name for path in scratch.iterdir() if path.name != RECORD)
    write_json(scratch / JOURNAL, {"files": [*earlier, *new]})
    (scratch / JOURNAL).replace(out / JOURNAL)
    for name in [RECORD, *earlier]:
        (out / name).unlink(missing_ok=True)
    for name in [*new, RECORD]:
        (scratch / name).replace(out / name)
    (out / JOURNAL).unlink()


def _files_to_replace(out: Path, *, overwrite: bool) -> list[str]:
    """Returns the names of an earlier export's files, or raises a FctrainError if `out` must not be written to.

    What an interrupted export left is of no use to anyone, so it is replaced even without `overwrite`.
    """
    present = [path.name for path in out.iterdir() if path.name not in (SCRATCH, LOCK_FILE, JOURNAL)]
    if not present:
        return []
    is_complete = (out / RECORD).is_file()
    listing = out / (RECORD if is_complete else JOURNAL)
    record = read_json(listing) if listing.is_file() else None
    files = exported_files(record) if is_complete else _listed_files(record)
    if files is None:
        raise _not_an_export(out)
    if is_complete and not overwrite:
        raise FctrainError(f"{out} holds an export already. Choose another --out, or add --overwrite.")
    return [name for name in present if name in files]


def exported_files(record: Any) -> list[str] | None:
    """Returns the files that the content of an export.json lists, or None if another program wrote that file."""
    return _listed_files(record) if isinstance(record, dict) and {"format_version", "to"} <= record.keys() else None


def _listed_files(record: Any) -> list[str] | None:
    return record["files"] if isinstance(record, dict) and isinstance(record.get("files"), list) else None


def _not_an_export(out: Path) -> FctrainError:
    return FctrainError(f"{out} is neither an empty folder nor an export. Choose another --out.")
