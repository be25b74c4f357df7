"""Running one training stage: from its starting adapter or its last checkpoint to its saved adapter."""

import hashlib
import math
import shutil
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerCallback

from fctrain.console import log, progress
from fctrain.errors import FctrainError
from fctrain.files import atomically, read_json, write_json
from fctrain.models.local.adapters import save_adapter
from fctrain.runs.checkpoints import choose_checkpoint, step_of
from fctrain.runs.disk import explain_write_errors
from fctrain.runs.stage_files import History
from fctrain.runs.stage_store import StageStore
from fctrain.training.stopping import Terminated, on_sigterm
from fctrain.training.trainers import DpoTrainer, EncodedPair, SftTrainer
from fctrain.training.trainers.interruption import InterruptibleTraining

# How far the first step's sigmoid loss may be from ln 2. The reference pass packs the pairs differently, and in 16
# bits that alone moves a long turn's log-probability by some tenths.
LN2_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
CHOSEN_DROP_TO_WARN = 1.0  # nats

OnStep = Callable[[int, dict[str, float]], None]  # is given a step's number, and the metrics that it logged


class _StepCallback(TrainerCallback):
    def __init__(self, action: OnStep) -> None:
        self.action = action

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            self.action(state.global_step, logs)


def train_stage(
    trainer: SftTrainer | DpoTrainer, store: StageStore, resume_from: str | None = None, on_step: OnStep | None = None
) -> None:
    """Trains an SFT stage or a DPO round to its end, and saves its adapter and its metrics for each step.

    It continues from the checkpoint `resume_from`, or else from the latest one if there is any. Every process must call
    it.
    """
    job = trainer.job
    checkpoint = job.distributed.on_main(lambda: choose_checkpoint(store.folder.checkpoints, resume_from))
    steps_done = step_of(checkpoint) if checkpoint else 0
    if steps_done:
        log.info("%s: continuing after step %d.", job.name, steps_done)
    if isinstance(trainer, DpoTrainer):
        _set_reference(trainer, store)
    if on_step:
        trainer.add_callback(_StepCallback(on_step))

    training = InterruptibleTraining(trainer)
    # If the last step is finished in spite of SIGTERM, the adapter is still saved before the run stops.
    with on_sigterm(training.on_sigterm):
        with progress(job.name, len(job.steps), steps_done) as advance:
            trainer.add_callback(_StepCallback(lambda _, logs: advance(1, f"loss {logs['loss']:.3f}")))
            training.train(checkpoint)
        job.distributed.on_main(lambda: _save_result(trainer, store))
    if trainer.terminated.is_set() or trainer.stopping:
        raise Terminated(f"{job.name} is finished.")


def _save_result(trainer: SftTrainer | DpoTrainer, store: StageStore) -> None:
    folder = store.folder
    with explain_write_errors("the stage's adapter", folder.path):
        write_json(folder.history, [entry for entry in trainer.state.log_history if "loss" in entry])
        with atomically(folder.adapter) as scratch:
            save_adapter(trainer.model, scratch)
        if trainer.job.shared_schedule:
            with atomically(folder.optimizer) as scratch:
                torch.save(trainer.optimizer.state_dict(), scratch)
        store.finish_adapter()
    shutil.rmtree(folder.checkpoints, ignore_errors=True)


def _set_reference(trainer: DpoTrainer, store: StageStore) -> None:
    """Gives a DPO trainer the reference model's log-probabilities of its pairs, computing them unless they are saved.

    The reference model is the policy at the start of the round, so the pairs are scored before any checkpoint is
    loaded. Saved scores are reused only for the same tokens. As a check on them, the first step's sigmoid loss must be
    ln 2.
    """
    job, path, digest = trainer.job, store.folder.reference, _digest_of(trainer.pairs)

    def save(log_probs: list[list[float]]) -> None:
        write_json(path, {"pairs_sha256": digest, "log_probs": log_probs})
        store.finish_reference()

    if not job.distributed.on_main(lambda: store.has_reference() and read_json(path)["pairs_sha256"] == digest):
        log_probs = trainer.log_probs()
        job.distributed.on_main(lambda: save(log_probs))
    trainer.reference = read_json(path)["log_probs"]
    tolerance = LN2_TOLERANCE[trainer.model.dtype] * max(1.0, trainer.beta / 0.1)

    def check_first_loss(step: int, logs: dict[str, float]) -> None:
        if step == 1 and abs(logs["sigmoid_loss"] - math.log(2)) > tolerance:
            raise FctrainError(
                f"{job.name}: the first sigmoid loss is {logs['sigmoid_loss']:.4f}, not ln 2, so {path} does not hold "
                "this policy's log-probabilities. Delete it to have them computed again."
            )

    trainer.add_callback(_StepCallback(check_first_loss))


def _digest_of(pairs: Sequence[EncodedPair]) -> str:
    digest = hashlib.sha256()
    for pair in pairs:
        for side in (pair.chosen, pair.rejected):
            digest.update(len(side).to_bytes(8) + side.ids.tobytes() + side.loss_mask.tobytes())
    return digest.hexdigest()


def chosen_drop_warning(history: History, beta: float) -> str | None:
    """Returns a warning if the pairs' chosen turns became much less likely in a DPO round's second half, or else None.

    DPO can widen its margin while both sides of a pair lose probability, and its preference accuracy hides that.
    """
    second_half = history[len(history) // 2 :]
    drop = -fmean(entry["rewards/chosen"] for entry in second_half) / beta
    if drop < CHOSEN_DROP_TO_WARN:
        return None
    accuracy = fmean(entry["rewards/accuracies"] for entry in second_half)
    return (
        f"the chosen turns' log-probability fell by {drop:.1f}, at a preference accuracy of {accuracy:.0%}. "
        "Lower dpo.learning_rate, or raise dpo.nll_weight."
    )
