"""The run folder: where everything lies, who may write there, and what must stay the same when a run continues."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from fctrain.config.changes import changed_settings
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import write_text
from fctrain.runs.record import RECORD, RunRecord, read_record, write_record

LIBRARIES = ("fctrain", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "tokenizers")
LOCK = ".lock"


@dataclass(frozen=True)
class StageFolder:
    """A stage's training is over once `adapter` exists."""

    path: Path

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def history(self) -> Path:
        return self.path / "history.json"

    @property
    def reference(self) -> Path:
        return self.path / "reference.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def final(self) -> Path:
        return self.path / "final"

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / "stages" / name.replace(":", "-"))

    def interrupted_stage(self) -> StageFolder:
        for checkpoints in self.path.glob("stages/*/checkpoints"):
            if not (stage := StageFolder(checkpoints.parent)).adapter.exists():
                return stage
        raise FctrainError(f"{self.path} has no interrupted stage, and so no checkpoints. Leave resume_from out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is the operating system's, so it goes with a process that is killed."""
        ours = (self.path / RECORD).exists() or (self.path / LOCK).exists()
        if self.path.exists() and not ours and (self.path.is_file() or any(self.path.iterdir())):
            raise FctrainError(f"{self.path} is not empty, and is not a run. Choose another run_dir.")
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / LOCK).touch()
        try:
            lock = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout as error:
            raise FctrainError(f"Another run is using {self.path}. Wait for it, or choose another run_dir.") from error
        with lock:
            yield

    def record(self) -> RunRecord | None:
        """What run.json says, if the run has produced anything."""
        if not (self.path / RECORD).exists() or not any(map(Path.is_file, self.path.glob("stages/**/*"))):
            return None
        return read_record(self.path)

    def check_settings(self, config: Config) -> None:
        if record := self.record():
            self._refuse(changed_settings(record.config, config))

    def begin(self, config: Config, fingerprints: dict[str, str]) -> None:
        libraries = {name: version(name) for name in LIBRARIES}
        if record := self.record():
            before = record.fingerprints
            self._refuse([f"{k} changed" for k in before | fingerprints if before.get(k) != fingerprints.get(k)])
            for name, was in record.libraries.items():
                if libraries.get(name) != was:
                    log.warning("This run began on %s %s, and continues on %s.", name, was, libraries.get(name))
            log.info("Continuing the run in %s.", self.path)
            return
        config = config.model_copy(update={"resume_from": None})
        write_record(RunRecord(config, fingerprints, libraries), self.path)
        settings = config.model_dump(mode="json")
        write_text(self.path / "config.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            listed = "".join(f"\n  {change}" for change in changes)
            advice = f"Undo that, or choose another run_dir; init_from={self.path} starts from a finished run."
            raise FctrainError(f"{self.path} holds a different run:{listed}\n{advice}")
