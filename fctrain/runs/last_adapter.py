"""Finds the adapter from which a new run can go on, when a stored run cannot be continued."""

from pathlib import Path

from fctrain.config.settings import Config
from fctrain.errors import FctrainError
from fctrain.runs.checkpoints import last_complete_checkpoint
from fctrain.runs.folder import ADAPTER_WEIGHTS, RunFolder, StageFolder, dpo_stage_name
from fctrain.runs.stage_store import read_stage_record


def how_to_go_on(folder: RunFolder, config: Config) -> str:
    """Returns the sentence that tells the user how to keep what the run in `folder` has trained."""
    start = folder.path if folder.metrics.exists() else _last_adapter(folder, config)
    if not start:
        return "It has trained nothing yet, so start again in another run_dir."
    return f"To go on from its last adapter, choose another run_dir and add init_from={start}."


def _last_adapter(folder: RunFolder, config: Config) -> Path | None:
    names = [f"sft:{name}" for name in config.curriculum] + [dpo_stage_name(n + 1) for n in range(config.dpo.rounds)]
    for stage in map(folder.stage, reversed(names)):
        if (stage.adapter / ADAPTER_WEIGHTS).exists() and not _was_refused(stage):
            return stage.adapter
        if checkpoint := last_complete_checkpoint(stage.checkpoints):
            return checkpoint
    return None


def _was_refused(stage: StageFolder) -> bool:
    try:
        return read_stage_record(stage).promoted is False
    except FctrainError:  # A folder of format 1 has no stage.json.
        return False
