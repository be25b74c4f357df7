"""The folder of an export. It is filled only once the export has passed its check."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fctrain.errors import FctrainError
from fctrain.files import read_json

FORMAT_VERSION = 1
RECORD = "export.json"
SCRATCH = ".partial"  # inside the folder, which may be a volume of its own


@contextmanager
def publishing(out: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder. Its files then take the place of an earlier export's, and others' files stay."""
    earlier = _earlier_files(out, overwrite=overwrite)
    existed, scratch = out.exists(), out / SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in earlier:
            path.unlink()
        for path in sorted(scratch.iterdir(), key=lambda path: path.name != RECORD):
            path.replace(out / path.name)
    finally:
        shutil.rmtree(scratch)
        if not existed:
            with suppress(OSError):  # it is empty only after a failure
                out.rmdir()


def _earlier_files(out: Path, *, overwrite: bool) -> list[Path]:
    if not out.exists() or (out.is_dir() and all(path.name == SCRATCH for path in out.iterdir())):
        return []
    record = read_json(out / RECORD) if (out / RECORD).is_file() else None
    if not isinstance(record, dict) or not {"format_version", "to", "files"} <= record.keys():
        raise FctrainError(f"{out} is neither an empty folder nor an export. Choose another --out.")
    if not overwrite:
        raise FctrainError(f"{out} holds an export already. Choose another --out, or add --overwrite.")
    return [path for path in out.iterdir() if path.name in record["files"]]
