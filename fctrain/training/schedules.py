"""Learning-rate schedules that span several stages, which then also hand their optimizer's state on."""

import math
from dataclasses import dataclass

from fctrain.config.settings import DpoConfig


@dataclass(frozen=True)
class SharedSchedule:
    """One stage's part of a schedule that spans several stages.

    The rate is `warm-up * decay`. The warm-up rises linearly over the first `warmup_steps` of all the stages. The decay
    follows `shape` as its progress goes from 0 to 1, and this stage covers the part from `decay_from` to `decay_to`.
    """

    shape: str  # cosine, linear or constant_with_warmup
    steps: int
    steps_before: int  # in the earlier stages that this one takes its optimizer from
    warmup_steps: int
    decay_from: float
    decay_to: float

    def factor(self, step: int) -> float:
        """Returns the share of the full learning rate at one of this stage's steps, counted from 0."""
        warmup = min(1.0, (self.steps_before + step + 1) / (self.warmup_steps + 1))
        progress = self.decay_from + (self.decay_to - self.decay_from) * step / self.steps
        if self.shape == "cosine":
            return warmup * (1 + math.cos(math.pi * progress)) / 2
        return warmup * (1 - progress) if self.shape == "linear" else warmup


def round_schedule(number: int, steps: int, steps_before: int, settings: DpoConfig) -> SharedSchedule:
    """Returns the schedule of DPO round `number`, which has `steps` steps, when the rounds share one.

    A round's length is known only once its pairs are mined. So each round gets an equal part of the decay, and the
    warm-up is sized as if all rounds were as long as this one. `steps_before` counts the promoted rounds' steps.
    """
    warmup_steps = int(settings.warmup * steps * settings.rounds)
    decay_from, decay_to = (number - 1) / settings.rounds, number / settings.rounds
    return SharedSchedule(settings.scheduler, steps, steps_before, warmup_steps, decay_from, decay_to)
