"""One training stage, from its starting adapter or its last checkpoint to its published adapter."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerCallback

from fctrain.console import log, progress
from fctrain.errors import FctrainError
from fctrain.files import atomically, read_json, write_json
from fctrain.models.local.adapters import save_adapter
from fctrain.runs.checkpoints import choose_checkpoint
from fctrain.runs.disk import if_unwritten
from fctrain.runs.folder import StageFolder
from fctrain.training.stopping import Terminated, on_sigterm
from fctrain.training.trainers import DpoTrainer, SftTrainer

# How far the first step's sigmoid loss may be from ln 2. The reference pass packs the pairs differently, and in 16
# bits that alone moves a long turn's log-probability by some tenths.
LN2_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
CHOSEN_FALL = 1.0  # nats


class _OnStep(TrainerCallback):
    def __init__(self, action: Callable[[int, dict[str, float]], None]) -> None:
        self.action = action

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            self.action(state.global_step, logs)


def fit(trainer: SftTrainer | DpoTrainer, stage: StageFolder, resume_from: str | None = None) -> None:
    job = trainer.job
    checkpoint = job.distributed.on_main(lambda: choose_checkpoint(stage.checkpoints, resume_from))
    done = int(checkpoint.name.removeprefix("checkpoint-")) if checkpoint else 0
    if done:
        log.info("%s: continuing after step %d.", job.name, done)
    if isinstance(trainer, DpoTrainer):
        _fix_reference(trainer, stage.reference)
    # A stage that is told to stop in its last step is published first.
    with on_sigterm(trainer.terminated.set):
        with progress(job.name, len(job.steps), done) as advance:
            trainer.add_callback(_OnStep(lambda _, logs: advance(1, f"loss {logs['loss']:.3f}")))
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        job.distributed.on_main(lambda: _publish(trainer, stage))
    if trainer.terminated.is_set() or trainer.stopping:
        raise Terminated(f"{job.name} is finished.")


def _publish(trainer: SftTrainer | DpoTrainer, stage: StageFolder) -> None:
    with if_unwritten("the stage's adapter", stage.path):
        write_json(stage.history, [entry for entry in trainer.state.log_history if "loss" in entry])
        with atomically(stage.adapter) as scratch:
            save_adapter(trainer.model, scratch)
    shutil.rmtree(stage.checkpoints, ignore_errors=True)


def _fix_reference(trainer: DpoTrainer, path: Path) -> None:
    """The reference is the policy at the round's start: scored once, before any checkpoint is loaded, and saved."""
    job = trainer.job
    if not job.distributed.on_main(path.exists):
        log_probs = trainer.log_probs()
        job.distributed.on_main(lambda: write_json(path, log_probs))
    trainer.reference = read_json(path)
    tolerance = LN2_TOLERANCE[trainer.model.dtype] * max(1.0, trainer.beta / 0.1)

    def check(step: int, logs: dict[str, float]) -> None:
        if step == 1 and abs(logs["sigmoid_loss"] - math.log(2)) > tolerance:
            raise FctrainError(
                f"{job.name}: the first sigmoid loss is {logs['sigmoid_loss']:.4f}, not ln 2, so {path} does not hold "
                "this policy's log-probabilities. Delete it to have them computed again."
            )

    trainer.add_callback(_OnStep(check))


def chosen_fall(history: list[dict[str, float]], beta: float) -> str | None:
    """DPO can widen its margin while it makes the chosen turns less likely, and its accuracy does not show that."""
    late = history[len(history) // 2 :]
    fall = -fmean(entry["rewards/chosen"] for entry in late) / beta
    if fall < CHOSEN_FALL:
        return None
    accuracy = fmean(entry["rewards/accuracies"] for entry in late)
    return (
        f"the chosen turns' log-probability fell by {fall:.1f}, at a preference accuracy of {accuracy:.0%}. "
        "Lower dpo.learning_rate, or raise dpo.nll_weight."
    )
