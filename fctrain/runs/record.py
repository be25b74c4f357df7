"""run.json: the settings, data and model that a run was started with. A run continues only with the same ones."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import yaml

from fctrain.config.changes import changed_settings
from fctrain.config.moved import config_from_stored
from fctrain.config.overrides import literal
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_versioned, write_json, write_text
from fctrain.runs.folder import RECORD, RunFolder
from fctrain.runs.last_adapter import how_to_go_on
from fctrain.runs.typed_json import parse_as
from fctrain.urls import without_secrets

FORMAT_VERSION = 2  # of the whole run folder
MODEL_FILES = "the model's files"  # the key of the base model's fingerprint
ENVIRONMENT_TOOLS = "the environment's tools"
ENVIRONMENT_REPLAYS = "what the tasks' reference calls do in the environment"
_NOT_IN_EARLIER_RELEASES = (ENVIRONMENT_TOOLS, ENVIRONMENT_REPLAYS)
LIBRARIES = ("fctrain", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "tokenizers")

Dtype = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class RunRecord:
    config: Config  # settings that are newer than the run have their defaults
    fingerprints: dict[str, str]  # digests of the data, the model and the starting adapter
    libraries: dict[str, str]  # the versions that the run began on
    dtype: Dtype | None  # what model.dtype resolved to; format 1 did not record it
    format_version: int = FORMAT_VERSION
    # The tree's attention back end when the run was last started, or "padded" without the tree. Older runs have None.
    attention: str | None = None
    earlier_readers: bool = False  # whether a release whose readers took rows as they stood began the run


@dataclass(frozen=True)
class _StoredRecord:
    format_version: int
    libraries: dict[str, str]
    fingerprints: dict[str, str]
    config: dict[str, Any]
    dtype: Dtype | None = None
    attention: str | None = None
    earlier_readers: bool | None = None  # The releases that had them did not write this key.


def read_record(run: Path) -> RunRecord:
    path = RunFolder(run).record
    stored = parse_as(_StoredRecord, read_versioned(path, FORMAT_VERSION), path)
    try:
        config = config_from_stored(stored.config)
    except FctrainError as error:
        raise FctrainError(f"{path} is damaged: {error}") from error
    earlier_readers = stored.earlier_readers is not False
    return RunRecord(
        config,
        stored.fingerprints,
        stored.libraries,
        stored.dtype,
        stored.format_version,
        stored.attention,
        earlier_readers,
    )


def write_record(record: RunRecord, folder: RunFolder) -> None:
    """Writes the run's settings and input digests to run.json, and the settings again as a recipe, config.yaml."""
    settings = record.config.model_copy(update={"resume_from": None}).model_dump(mode="json")
    if server := record.config.runtime.mining_server:
        settings["runtime"]["mining_server"] = without_secrets(server)
    stored = _StoredRecord(
        FORMAT_VERSION,
        record.libraries,
        record.fingerprints,
        settings,
        record.dtype,
        record.attention,
        record.earlier_readers,
    )
    write_json(folder.record, vars(stored))
    write_text(folder.config, yaml.safe_dump(literal(settings), allow_unicode=True, sort_keys=False))


def earlier_record(folder: RunFolder) -> RunRecord | None:
    """Returns the run.json that an earlier command left in `folder`, to check that a resumed run matches it.

    Returns None if nothing has been generated or trained there yet, since any settings may then be used.
    """
    if not folder.has_started():
        return None
    if not folder.record.exists():
        raise FctrainError(
            f"{folder.record} is missing, so fctrain cannot tell which settings and data the results in "
            f"{folder.path} came from. Restore that file, or choose another run_dir."
        )
    return read_record(folder.path)


def require_same_settings(earlier: RunRecord, config: Config, folder: RunFolder) -> None:
    _refuse_changes(changed_settings(earlier.config, config), earlier, folder)


def require_same_inputs(earlier: RunRecord, fingerprints: dict[str, str], folder: RunFolder) -> None:
    before = {name: fingerprints[name] for name in _NOT_IN_EARLIER_RELEASES if name in fingerprints}
    before |= earlier.fingerprints
    changed = [name for name in before | fingerprints if before.get(name) != fingerprints.get(name)]
    _refuse_changes([f"{name} changed" for name in changed], earlier, folder)


def library_versions(earlier: RunRecord | None) -> dict[str, str]:
    """Returns the versions of torch, TRL and the other libraries, by name, to record in run.json.

    For a new run these are the installed ones. A resumed run keeps those of its `earlier` record, with a warning for
    each that has changed.
    """
    installed = {name: version(name) for name in LIBRARIES}
    if not earlier:
        return installed
    for name, began_on in earlier.libraries.items():
        if installed.get(name) != began_on:
            log.warning("This run began on %s %s, and continues on %s.", name, began_on, installed.get(name))
    return earlier.libraries


def _refuse_changes(changes: list[str], earlier: RunRecord, folder: RunFolder) -> None:
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        advice = f"Undo that to continue it. {how_to_go_on(folder, earlier.config)}"
        raise FctrainError(f"{folder.path} holds a different run, according to its {RECORD}:{listed}\n{advice}")
