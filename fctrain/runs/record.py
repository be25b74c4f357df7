"""What a run's run.json says of it, and which run a folder belongs to. It imports no torch."""

from dataclasses import dataclass
from pathlib import Path

from fctrain.config.moved import config_from_stored
from fctrain.config.settings import Config
from fctrain.files import read_versioned, write_json

RECORD = "run.json"
FORMAT_VERSION = 1  # of the whole run folder
MODEL_FILES = "the model's files"  # among the fingerprints


@dataclass(frozen=True)
class RunRecord:
    config: Config  # with the defaults of the settings that are newer than the run
    fingerprints: dict[str, str]
    libraries: dict[str, str]


def read_record(run: Path) -> RunRecord:
    stored = read_versioned(run / RECORD, FORMAT_VERSION)
    return RunRecord(config_from_stored(stored["config"]), stored["fingerprints"], stored["libraries"])


def write_record(record: RunRecord, run: Path) -> None:
    facts = {"libraries": record.libraries, "fingerprints": record.fingerprints}
    write_json(
        run / RECORD, {"format_version": FORMAT_VERSION, **facts, "config": record.config.model_dump(mode="json")}
    )


def holders_of(folder: Path) -> list[Path]:
    """The folder itself, and those whose final or stage adapter it may be."""
    folder = folder.expanduser().resolve()
    above = (place for place in folder.parents[:3] if folder.relative_to(place).parts[0] in ("final", "stages"))
    return [folder, *above]


def run_of(folder: Path) -> Path | None:
    return next((place for place in holders_of(folder) if (place / RECORD).exists()), None)
