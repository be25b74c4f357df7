"""Stopping a trainer on SIGTERM, with a checkpoint from which it continues to the same weights.

A lone process abandons the step that is under way and saves the one before, because `accelerate launch` kills it 5 s
after the signal, and a step can take longer. Several processes must stop at the same point, or one would wait for
another for ever. So they finish the step, which torchrun gives them 30 s or TORCH_ELASTIC_SHUTDOWN_TIMEOUT to do.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from fctrain.training.trainers.whole_step import WholeStepTrainer


class _StepAbandoned(BaseException):
    """It is no `Exception`, so that no library's error handling catches it on its way out of the step."""


class InterruptibleTraining(TrainerCallback):
    """Runs a trainer, and stops it when `on_sigterm` is called from a signal handler."""

    def __init__(self, trainer: WholeStepTrainer) -> None:
        self._trainer = trainer
        self._can_abandon = False  # True while a step has changed nothing but gradients and random states.
        self._cpu_rng: Tensor | None = None  # The random states at the step's start, on which dropout draws.
        self._cuda_rng: Tensor | None = None

    def train(self, checkpoint: Path | None) -> None:
        """Trains from `checkpoint`, or from the start. Raises `Terminated` if it is stopped before its last step."""
        trainer = self._trainer
        if trainer.job.distributed.world_size == 1:
            trainer.add_callback(self)
        try:
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        except _StepAbandoned:
            assert self._cpu_rng is not None
            torch.set_rng_state(self._cpu_rng)
            if self._cuda_rng is not None:
                torch.cuda.set_rng_state(self._cuda_rng, trainer.args.device)
            trainer.save_and_stop()

    def on_sigterm(self) -> None:
        self._trainer.terminated.set()
        if self._can_abandon:
            self._can_abandon = False  # A launcher and a scheduler may each send the signal.
            raise _StepAbandoned

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._cpu_rng = torch.get_rng_state()
        if args.device.type == "cuda":
            self._cuda_rng = torch.cuda.get_rng_state(args.device)
        self._can_abandon = True
        if self._trainer.terminated.is_set():  # The signal came between two steps.
            self.on_sigterm()

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._can_abandon = False
