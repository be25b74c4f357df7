"""A KL penalty that keeps the model's answers to plain questions close to the base model's.

Training on the base model's greedy answers would sharpen the model towards those few texts. The penalty compares whole
next-token distributions, so it has no gradient until the model drifts, and then pulls it straight back.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from peft import PeftModel
from torch import Tensor

from fctrain.chat.encoder import Encoded
from fctrain.training.sharding import Lockstep

ROWS_PER_STEP = 4
ANSWER_TOKENS = 24  # Only the start of an answer is compared. That is where a model refuses, or states its fact.


@dataclass(frozen=True)
class ChatPenalty:
    rows: Sequence[Encoded]  # Plain questions, each with the start of the base model's answer.
    weight: float

    def rows_of_step(self, step: int, seed: str) -> list[Encoded]:
        """Returns the rows of an optimizer step. A stage goes through all of them before it repeats one."""
        order = random.Random(seed).sample(self.rows, len(self.rows))
        return [order[(step * ROWS_PER_STEP + offset) % len(order)] for offset in range(ROWS_PER_STEP)]


def start_of_answer(row: Encoded) -> Encoded:
    """Returns the row without the part of its answer that the penalty does not compare."""
    end = int(row.loss_mask.argmax()) + ANSWER_TOKENS
    return Encoded(row.ids[:end], row.loss_mask[:end])


def divergence_from_base(model: PeftModel, rows: Sequence[Encoded], lockstep: Lockstep) -> Tensor:
    """Returns KL(base model || model), averaged over the rows' trained tokens."""
    lockstep.before_pass(backward=False)
    with torch.no_grad(), model.disable_adapter():
        of_base = lockstep.packing.logits(model, rows).log_softmax(-1, dtype=torch.float32)
    lockstep.before_pass(backward=True)
    of_model = lockstep.packing.logits(model, rows).log_softmax(-1, dtype=torch.float32)
    return torch.nn.functional.kl_div(of_model, of_base, reduction="batchmean", log_target=True)
