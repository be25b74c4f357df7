"""A finished run, opened for reading. Opening one reads only its own JSON files, and never runs any code."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_versioned
from fctrain.runs import format_1
from fctrain.runs.digests import adapter_digest
from fctrain.runs.folder import ADAPTER_WEIGHTS, BASE_STAGE, RECORD, RunFolder
from fctrain.runs.metrics import RunMetrics, StageMetrics
from fctrain.runs.record import FORMAT_VERSION, RunRecord, read_record
from fctrain.runs.stage_store import lost_file
from fctrain.runs.typed_json import parse_as


@dataclass(frozen=True)
class Run:
    """A finished training run. It can be passed wherever a run's path or a model is expected."""

    path: Path
    metrics: RunMetrics = field(repr=False)
    record: RunRecord = field(repr=False, compare=False)

    @property
    def accuracy(self) -> float | None:
        """The final model's accuracy on the test cases, or on the validation cases if the run has no test cases."""
        return self.metrics.final_stage.accuracy

    @property
    def stages(self) -> tuple[StageMetrics, ...]:
        """The held-out scores of the untrained base model, and then of each SFT stage and DPO round in order."""
        return self.metrics.stages

    @property
    def adapter(self) -> Path | None:
        """The folder of the final adapter, with its tokenizer and chat template. None if no stage was promoted."""
        return self.folder.final if self.folder.final.exists() else None

    @property
    def report(self) -> Path:
        """The path of report.html, the page that compares the stages' scores and shows their failures."""
        return self.folder.report

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def open_run(path: Path) -> Run:
    """Returns the finished run at `path`, which is a run folder or its final/ folder.

    Raises if the run is unfinished, or if the adapter in final/ is not the one that its metrics were measured on.
    """
    path = path.expanduser()
    if path.name == "final" and not (path / RECORD).exists():
        path = path.parent
    folder = RunFolder(path)
    if not folder.record.exists():
        raise FctrainError(f"{path} is not a run folder: it has no {RECORD}. Name the run_dir of `fctrain train`.")
    if not folder.metrics.exists():
        raise FctrainError(f"{path} is not finished. The command that began it continues it.")
    run = Run(path, _read_metrics(folder), read_record(path))
    if not _has_its_final_adapter(run):
        raise FctrainError(
            f"{folder.final / ADAPTER_WEIGHTS} is missing or is not the adapter that {folder.metrics.name} describes. "
            "The command that trained the run restores it."
        )
    return run


def finished_run_to_keep(folder: RunFolder) -> Run | None:
    """Returns the folder's run if it is finished but has lost a stage's files, with a warning. Otherwise returns None.

    People delete stages/ to save space. Repeating the command must not then retrain, because on a GPU that would
    replace the final model with a slightly different one.
    """
    try:
        run = open_run(folder.path)
    except FctrainError:
        return None
    for stage in run.stages[1:]:
        if lost := lost_file(folder.stage(stage.name)):
            log.warning(
                "%s is missing or damaged. The run is finished and its final model is intact, so nothing is trained. "
                "To train that stage again, delete %s.",
                lost,
                folder.metrics,
            )
            return run
    return None


def _has_its_final_adapter(run: Run) -> bool:
    if run.metrics.adapter_sha256:
        return adapter_digest(run.folder.final) == run.metrics.adapter_sha256
    return run.metrics.final == BASE_STAGE or format_1.has_readable_weights(run.folder.final)


def _read_metrics(folder: RunFolder) -> RunMetrics:
    stored = read_versioned(folder.metrics, FORMAT_VERSION)
    if isinstance(stored, dict) and stored.get("format_version") == 1:
        try:
            stored = format_1.converted_metrics(stored, folder)
        except (KeyError, TypeError) as error:
            raise FctrainError(f"{folder.metrics} is damaged ({error!r}).") from error
    metrics = parse_as(RunMetrics, stored, folder.metrics)
    if metrics.final not in {stage.name for stage in metrics.stages}:
        raise FctrainError(f"{folder.metrics} is damaged (it has no stage {metrics.final}).")
    return metrics
