"""Where a run keeps each of its files, and the lock that lets only one run write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.errors import FctrainError

RECORD = "run.json"
LOCK = ".lock"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
BASE_STAGE = "base"  # the model before any training, which is scored like a stage


@dataclass(frozen=True)
class StageFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "stage.json"

    @property
    def samples(self) -> Path:
        """The policy's sampled answers, from which a DPO round mines its pairs."""
        return self.path / "samples"

    @property
    def pairs(self) -> Path:
        return self.path / "pairs.jsonl"

    @property
    def reference(self) -> Path:
        """The reference model's log-probabilities of a DPO round's pairs."""
        return self.path / "reference.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def history(self) -> Path:
        """The loss and other metrics of each training step."""
        return self.path / "history.json"

    @property
    def replies(self) -> Path:
        """The model's answers to the held-out cases."""
        return self.path / "replies"

    @property
    def results(self) -> Path:
        """The verdict on each held-out case."""
        return self.path / "results.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / RECORD

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        """It is written last, so a run is finished when this file exists."""
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def final(self) -> Path:
        return self.path / "final"

    @property
    def dropped(self) -> Path:
        return self.path / "dropped.jsonl"

    @property
    def tools(self) -> Path:
        """The definitions that were loaded from tool files, so that reopening the run need not import Python."""
        return self.path / "tools.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def tiny_model(self) -> Path:
        return self.path / "base"

    @property
    def given_tools(self) -> Path:
        """Where tools that a program passed in memory are kept."""
        return self.path / "data" / "tools.json"

    def given_rows(self, split: str, number: int) -> Path:
        """Where rows that a program passed in memory are kept. `number` counts the split's sources from 1."""
        return self.path / "data" / f"{split}-{number}.jsonl"

    def held_out(self, split: str) -> Path:
        """The conversations that the run is scored on."""
        return self.path / "held_out" / f"{split}.jsonl"

    def unscored(self, split: str) -> Path:
        """The held-out conversations that are beyond `eval.max_cases` or the context window."""
        return self.path / "held_out" / "unscored" / f"{split}.jsonl"

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / "stages" / name.replace(":", "-"))

    def has_results(self) -> bool:
        """Whether anything was generated or trained here. Until then, the settings may still change freely."""
        in_stages = (path for path in self.path.glob("stages/**/*") if path.is_file() and path.name != "stage.json")
        return self.final.exists() or self.metrics.exists() or any(in_stages)

    def interrupted_stage(self) -> StageFolder:
        for checkpoints in self.path.glob("stages/*/checkpoints"):
            stage = StageFolder(checkpoints.parent)
            if not stage.adapter.exists():
                return stage
        raise FctrainError(f"{self.path} has no interrupted stage, and so no checkpoints. Leave resume_from out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if needed, and hold its lock. The operating system releases it if the process dies."""
        is_run = self.record.exists() or (self.path / LOCK).exists()
        if self.path.exists() and not is_run and (self.path.is_file() or any(self.path.iterdir())):
            raise FctrainError(f"{self.path} is not empty, and is not a run. Choose another run_dir.")
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / LOCK).touch()
        try:
            lock = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout as error:
            raise FctrainError(f"Another run is using {self.path}. Wait for it, or choose another run_dir.") from error
        with lock:
            yield


def enclosing_folders(folder: Path) -> list[Path]:
    """The folder itself, followed by the parents that could be the run whose final or stage adapter it is."""
    folder = folder.expanduser().resolve()
    parents = [parent for parent in folder.parents[:3] if folder.relative_to(parent).parts[0] in ("final", "stages")]
    return [folder, *parents]


def run_of(folder: Path) -> Path | None:
    """The run that a folder is, or that an adapter's folder belongs to."""
    return next((path for path in enclosing_folders(folder) if (path / RECORD).exists()), None)
