"""The output head, for the few positions that are trained. It keeps no logits.

The head's weights are frozen, so a log-probability's gradient is known in the forward pass: the target's row of the
head, less the rows' average under the softmax. Saving that vector replaces both the logits and their recomputation.
"""

from typing import Any

import torch
from torch import Tensor

LOGITS_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 27}


class FrozenHead(torch.autograd.Function):
    """(hidden [n, size], weight [vocabulary, size], targets [n]) -> log_probs, entropy, is_top1, mean_logits."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        rows = max(1, LOGITS_AT_ONCE[hidden.device.type] // len(weight))
        parts, directions = [], []
        for states, wanted in zip(hidden.to(weight.dtype).split(rows), targets[:, None].split(rows), strict=True):
            logits = states @ weight.T
            log_probs = logits.log_softmax(-1, dtype=torch.float32)
            probs = log_probs.exp()
            own = log_probs.gather(1, wanted)[:, 0]
            is_top1 = own == log_probs.amax(-1)
            parts.append((own, -log_probs.mul_(probs).sum(-1), is_top1, logits.mean(-1, dtype=torch.float32)))
            if ctx.needs_input_grad[0]:
                # Subtracting before the product keeps the small gradient of a sure prediction exact in 16 bits.
                directions.append(-(probs.scatter_(1, wanted, own.expm1()[:, None]).to(weight.dtype) @ weight))
        ctx.save_for_backward(*([torch.cat(directions)] if directions else []))
        outputs = tuple(map(torch.cat, zip(*parts, strict=True)))
        ctx.mark_non_differentiable(*outputs[1:])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0][:, None] * ctx.saved_tensors[0], None, None
