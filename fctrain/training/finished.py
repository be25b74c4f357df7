"""A finished run, opened again: its settings, its scores and its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_json
from fctrain.runs.folder import RunFolder
from fctrain.runs.record import RECORD
from fctrain.training.corpus import Corpus, load_corpus


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    config: Config
    metrics: dict[str, Any]
    fingerprints: dict[str, str]

    def corpus(self) -> Corpus:
        """The data, read again from where the run found it, and divided in the same way."""
        try:
            corpus = load_corpus(self.config)
        except (FctrainError, OSError) as error:
            raise FctrainError(f"The data of {self.folder.path} cannot be read again: {error}") from error
        if any(self.fingerprints.get(part) != digest for part, digest in corpus.fingerprints().items()):
            log.warning("The data has changed since %s was trained, so other rows may be held out.", self.folder.path)
        return corpus


def open_finished(path: Path) -> FinishedRun:
    """`path` is the run folder, or its final/."""
    path = path.expanduser()
    folder = RunFolder(path.parent if path.name == "final" and not (path / RECORD).exists() else path)
    if not (record := folder.record()):
        raise FctrainError(f"{path} is not a run folder. Name the run_dir of `fctrain train`.")
    if not (metrics := folder.path / "metrics.json").exists():
        raise FctrainError(f"{path} is not finished. The command that began it continues it.")
    return FinishedRun(folder, record.config, read_json(metrics), record.fingerprints)
