"""Finds the files of a data set's split, in a folder or on the Hugging Face Hub, without loading them.

`datasets` decides which files belong to a split, but it cannot list a Hub data set offline. So `huggingface_hub`, which
falls back on its cache, does the downloads, and `datasets` is only ever shown a local folder.
"""

import glob
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote

from fctrain.errors import FctrainError

_REPOSITORY = r"(?P<repository>[\w-]+/[\w.-]+)"
_HUB_NAME = re.compile(_REPOSITORY + r"(?:@(?P<revision>.+))?", re.ASCII)
_HUB_URL = re.compile(r"hf://datasets/" + _REPOSITORY + r"(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+))?", re.ASCII)
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".txt", ".gz")
_CARD_FILES = ("README.md", ".huggingface.yaml")  # These may say which files form each split.


@dataclass(frozen=True)
class HubLocation:
    """A data set on the Hub, or one file of it."""

    repository: str
    revision: str | None = None  # A branch, a tag or a commit.
    file: str | None = None

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://datasets/{self.repository}{revision}" + (f"/{self.file}" if self.file else "")


def hub_location(name: str) -> HubLocation | None:
    """Parses `ORG/NAME[@REVISION]` or `hf://datasets/ORG/NAME[@REVISION][/FILE]`. Returns None for a local path."""
    if match := _HUB_URL.fullmatch(name):
        return HubLocation(match["repository"], match["revision"] and unquote(match["revision"]), match["file"])
    match = _HUB_NAME.fullmatch(name)
    if not match or Path(name).exists() or name.endswith(_FILE_SUFFIXES):
        return None
    return HubLocation(match["repository"], match["revision"])


def at_revision(name: str, revision: str | None) -> str:
    """Returns the name under which a Hub data set is read at `revision`."""
    if revision is None:
        return name
    location = hub_location(name)
    if location is None:
        raise FctrainError(f"{name} is not a data set on the Hub, so it cannot have the revision {revision}.")
    if location.revision not in (None, revision):
        raise FctrainError(f"{name} names one revision, and its `revision` another: {revision}. Keep one of them.")
    return str(replace(location, revision=revision))


def folder_files(folder: Path, split: str, name: str) -> list[Path]:
    """Returns the files of one split of the data set in `folder`. Error messages call the data set `name`."""
    from datasets import load_dataset_builder

    try:
        splits = load_dataset_builder(str(folder)).config.data_files
    except (OSError, ValueError) as error:
        cause = str(error).replace(str(folder), name)
        raise FctrainError(f"{name} is not a file, and cannot be opened as a data set: {cause}") from error
    if split not in splits:
        raise FctrainError(f"{name} has no split named {split}; it has {', '.join(map(str, splits))}.")
    return [Path(file) for file in splits[split]]


def hub_files(location: HubLocation, split: str) -> list[tuple[str, Path]]:
    """Downloads a file or a split, unless it is in the cache, and returns each file's address and its local path."""
    snapshot = _download(location, [location.file] if location.file else _CARD_FILES)
    pinned = replace(location, revision=snapshot.name)  # The folder is named after its commit.
    files = [location.file] if location.file else _files_of_split(pinned, snapshot, split)
    _download(pinned, files)
    for file in files:
        if not (snapshot / file).is_file():
            raise FctrainError(f"The data set {location.repository} has no file named {file}.")
    return [(str(replace(pinned, file=file)), snapshot / file) for file in files]


def _files_of_split(location: HubLocation, snapshot: Path, split: str) -> list[str]:
    """Names a split's files before they are downloaded, by showing `datasets` an empty file for each of the Hub's."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listing = get_cached_repo_tree(location.repository, repo_type="dataset", revision=location.revision)
        names = [file.path for file in listing]
    except CachedRepoTreeNotFoundError:  # The Hub is out of reach, and `datasets` made this download without a listing.
        names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "data_set").resolve()
        folder.mkdir()
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in _CARD_FILES:
                shutil.copyfile(snapshot / name, folder / name)
            else:
                (folder / name).touch()
        return [file.relative_to(folder).as_posix() for file in folder_files(folder, split, location.repository)]


def _download(location: HubLocation, files: Sequence[str]) -> Path:
    """Downloads those of `files` that the data set has and the cache lacks, and returns the folder that holds them."""
    from huggingface_hub import errors, snapshot_download

    name, patterns = location.repository, [glob.escape(file) for file in files]
    try:
        return Path(snapshot_download(name, repo_type="dataset", revision=location.revision, allow_patterns=patterns))
    except errors.GatedRepoError as error:
        advice = "Accept its terms on its page of the Hub, and run `hf auth login`"
        raise FctrainError(f"The data set {name} is gated. {advice}.") from error
    except errors.RevisionNotFoundError as error:
        raise FctrainError(f"The data set {name} has no revision named {location.revision}.") from error
    except errors.RepositoryNotFoundError as error:
        advice = "If it is private, run `hf auth login`"
        raise FctrainError(f"{name} is not a file, and the Hub has no data set of that name. {advice}.") from error
    except (errors.LocalEntryNotFoundError, errors.IncompleteSnapshotError) as error:
        raise FctrainError(
            f"{name} is not a file, nor a data set that is fully downloaded, and the Hub is out of reach or "
            "HF_HUB_OFFLINE is set. Run `fctrain plan` with the same settings where there is a network, and share "
            "that machine's HF_HOME with this one."
        ) from error
    except (OSError, ValueError) as error:
        raise FctrainError(f"{name} is not a file, and cannot be opened as a data set: {error}") from error
