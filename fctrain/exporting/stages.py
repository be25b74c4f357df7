"""Finds the adapter that an export starts from, and checks that it is the one that the run scored."""

from pathlib import Path

from fctrain.errors import FctrainError
from fctrain.runs.digests import file_digest
from fctrain.runs.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from fctrain.runs.metrics import StageMetrics
from fctrain.runs.run import Run
from fctrain.runs.stage_store import read_stage_record


def find_stage(run: Run, name: str | None) -> tuple[StageMetrics, Path]:
    """Returns a stage's metrics and the folder of its adapter. Without a name, that is the final stage.

    A name may be spelled as in the metrics, `sft:mixed`, or as the stage's folder is, `sft-mixed`.
    """
    if name is None:
        if run.adapter is None:
            raise FctrainError(f"{run.path} promoted no stage, so it has no final adapter. Name a --stage.")
        return run.metrics.final_stage, run.adapter  # Opening the run has checked this adapter's digest.
    folder = run.folder.stage(name)
    trained = [stage for stage in run.stages if run.folder.stage(stage.name).adapter.exists()]
    for stage in trained:
        if run.folder.stage(stage.name) == folder:
            _require_unchanged(run, stage.name)
            return stage, folder.adapter
    known = ", ".join(stage.name for stage in trained) or "none"
    raise FctrainError(f"{run.path} has no stage {name} with an adapter. It has {known}.")


def _require_unchanged(run: Run, name: str) -> None:
    """Raises if the adapter of the stage called `name` no longer matches the digests that training recorded.

    Otherwise the export's model card would report scores that were measured on other weights.
    """
    folder = run.folder.stage(name)
    if run.record.format_version == 1 and not folder.record.exists():
        return  # Runs of format 1 recorded no digests.
    advice = "The command that trained the run restores it."
    try:
        digests = read_stage_record(folder).digests
    except FctrainError as error:
        raise FctrainError(f"The adapter of {name} cannot be verified: {error} {advice}") from error
    for path in (folder.adapter / ADAPTER_WEIGHTS, folder.adapter / ADAPTER_CONFIG):
        digest = file_digest(path)
        if digest is None or digest != digests.get(path.relative_to(folder.path).as_posix()):
            raise FctrainError(f"{path} is missing, damaged or not the file that {name} was scored with. {advice}")
