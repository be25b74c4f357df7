"""Where a run keeps each of its files, and the lock that lets only one run write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fctrain.errors import FctrainError

RECORD = "run.json"
LOCK = ".lock"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
BASE_STAGE = "base"  # the model before any training, which is scored like a stage


def dpo_stage_name(number: int) -> str:
    return f"dpo:{number}"


@dataclass(frozen=True)
class StageFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "stage.json"

    @property
    def samples(self) -> Path:
        """The folder of answers that a DPO round sampled from the policy. The wrong ones become rejected turns."""
        return self.path / "samples"

    @property
    def pairs(self) -> Path:
        return self.path / "pairs.jsonl"

    @property
    def reference(self) -> Path:
        """The file that caches the reference model's log-probabilities of a DPO round's chosen and rejected turns."""
        return self.path / "reference.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def optimizer(self) -> Path:
        """The optimizer's state at the end of the stage. It exists only if a later stage may continue from it."""
        return self.path / "optimizer.pt"

    @property
    def history(self) -> Path:
        """The JSON file with the loss and other logged metrics of each of this stage's optimizer steps."""
        return self.path / "history.json"

    @property
    def replies(self) -> Path:
        """The folder of texts that this stage's model generated for the validation and test cases.

        They are saved so that an interrupted evaluation need not generate them again.
        """
        return self.path / "replies"

    @property
    def results(self) -> Path:
        """The JSONL file that says, for each validation and test case, whether this stage's model got it right."""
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
        """The file with every stage's scores. It is written last, so a run is finished when this file exists."""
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
        """The file with a copy of the tool schemas that the run loaded from the user's tool files.

        Those may be Python files, and with this copy the run's data can be read again without executing them.
        """
        return self.path / "loaded_tools.json"

    @property
    def general_chat(self) -> Path:
        """The folder with the base and the final model's saved answers to the built-in plain questions."""
        return self.path / "general_chat"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def tiny_model(self) -> Path:
        return self.path / "base"

    @property
    def given_tools(self) -> Path:
        """The file in which tools are saved if `fctrain.train` was given them as Python objects and not as a path."""
        return self.path / "data" / "tools.json"

    def given_rows(self, split: str, number: int) -> Path:
        """Returns the file in which rows are saved if `fctrain.train` was given them as a list or a Dataset.

        A split may have several sources, which `number` counts from 1, as in `data/train-1.jsonl`.
        """
        return self.path / "data" / f"{split}-{number}.jsonl"

    def held_out(self, split: str) -> Path:
        """Returns the JSONL file with the validation or test conversations that every stage is scored on."""
        return self.path / "held_out" / f"{split}.jsonl"

    def solutions(self, split: str) -> Path:
        """Returns the JSONL file with the reference solutions of a split's tasks, as conversations."""
        return self.path / "held_out" / "solutions" / f"{split}.jsonl"

    def unscored(self, split: str) -> Path:
        """Returns the JSONL file with the conversations of `split` that are held out from training but not scored.

        They exceed the `eval.max_cases` limit, or do not fit in the model's context window.
        """
        return self.path / "held_out" / "unscored" / f"{split}.jsonl"

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / "stages" / name.replace(":", "-"))

    def has_started(self) -> bool:
        """Returns whether anything was generated or trained here. Until then, a rerun may change the settings."""
        return self.final.exists() or self.metrics.exists() or any(map(_holds_work, self.path.glob("stages/**/*")))

    def interrupted_stage(self) -> StageFolder:
        """Returns the stage that was training when the run stopped. A stage deletes its checkpoints when it ends."""
        checkpoints = max(self.path.glob("stages/*/checkpoints"), key=lambda path: path.stat().st_mtime, default=None)
        if not checkpoints:
            raise FctrainError(f"{self.path} has no interrupted stage, and so no checkpoints. Leave resume_from out.")
        return StageFolder(checkpoints.parent)

    def set_aside(self, path: Path) -> Path:
        """Moves a file or folder that the run is about to make again into replaced/, and returns its new path."""
        candidates = (self.path / "replaced" / str(number) / path.relative_to(self.path) for number in count(1))
        target = next(candidate for candidate in candidates if not candidate.exists())
        target.parent.mkdir(parents=True, exist_ok=True)
        return path.replace(target)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the run folder if needed, and locks it for the `with` block so that no second run can write there.

        Raises if it is locked already, or holds files but is not a run. The lock is released if the process dies.
        """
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


def _holds_work(path: Path) -> bool:
    """Returns False for the files that a stage creates before it has produced anything."""
    if not path.is_file() or path.name == "stage.json":
        return False
    if path.match("rank-*.jsonl"):  # A file of answers starts with a header line.
        return b"\n" in path.read_bytes()
    return True


def enclosing_folders(folder: Path) -> list[Path]:
    """Returns `folder` and those of its parents that could be its run folder, nearest first.

    Users may name an adapter, such as `runs/a/final` or `runs/a/stages/dpo-1/adapter`, while files such as run.json are
    in `runs/a`. A parent counts only if `folder` is in its final/ or stages/.
    """
    folder = folder.expanduser().resolve()
    parents = [parent for parent in folder.parents[:4] if folder.relative_to(parent).parts[0] in ("final", "stages")]
    return [folder, *parents]


def run_of(folder: Path) -> Path | None:
    """Returns the run folder that `folder` is or lies in, such as `runs/a` for `runs/a/final`, or None."""
    return next((path for path in enclosing_folders(folder) if (path / RECORD).exists()), None)
