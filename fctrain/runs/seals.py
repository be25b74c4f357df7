"""A seal is a file with the digests of the other files in its folder. It shows whether they are complete and intact."""

from collections.abc import Callable
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import atomically, read_json, write_json
from fctrain.runs.digests import file_digest

SEAL = "complete.json"


def write_seal(folder: Path) -> None:
    write_json(folder / SEAL, _digests(folder))


def damage_in(folder: Path) -> str | None:
    """Returns a few words that say what is wrong with a sealed folder, or None if it is intact."""
    if not (folder / SEAL).exists():
        return "its writing never finished"
    try:
        sealed = read_json(folder / SEAL)
    except FctrainError:
        sealed = None
    if not sealed or not isinstance(sealed, dict):
        return f"{SEAL} is damaged"
    actual = _digests(folder)
    return next((f"{name} is missing or damaged" for name in sealed if actual.get(name) != sealed[name]), None)


def write_unless_intact(folder: Path, write: Callable[[Path], None]) -> None:
    """Has `write` make a folder and seals it, if it is missing or damaged. One that has no seal is left as it is."""
    if folder.exists():
        if not (folder / SEAL).exists() or not (damage := damage_in(folder)):
            return
        log.warning("%s is made again, because %s.", folder, damage)
    with atomically(folder) as scratch:
        write(scratch)
        write_seal(scratch)


def _digests(folder: Path) -> dict[str, str | None]:
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name != SEAL]
    return {path.name: file_digest(path) for path in files}
