"""The output head, for the few positions that are trained. It keeps no logits.

The head's weights are frozen, but for the rows of a few marker tokens. So a log-probability's gradient is known in the
forward pass: the target's row of the head, less the rows' average under the softmax. Saving that vector replaces both
the logits and their recomputation.
"""

from typing import Any

import torch
from torch import Tensor

from fctrain.tree.kernels import compiled, product

LOGITS_PER_CHUNK = {"cpu": 1 << 23, "cuda": 1 << 27}


def trainable_embeddings(table: torch.nn.Module) -> tuple[Tensor, list[int], Tensor]:
    """A table's frozen weights, the ids of the rows that the adapter replaces, and its rows for them."""
    layer = getattr(table, "token_adapter", None)
    if layer is None:
        weight: Tensor = table.weight  # type: ignore[assignment]
        return weight, [], weight[:0]
    return layer.base_layer.weight, layer.token_indices["default"], layer.trainable_tokens_delta["default"]


def score_targets(head: torch.nn.Module, hidden: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """(hidden [n, size], targets [n]) -> log_probs, entropy, is_top1, mean_logits, each [n]."""
    weight, ids, rows = trainable_embeddings(head)
    return _FrozenHead.apply(hidden, rows, weight, targets.new_tensor(ids), targets)


@compiled
def _softmax(logits: Tensor, wanted: Tensor) -> tuple[Tensor, ...]:
    """All the probabilities, and then what `score_targets` returns."""
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    probs, own = log_probs.exp(), log_probs.gather(1, wanted)[:, 0]
    is_top1 = logits.gather(1, wanted)[:, 0] == logits.amax(-1)
    entropy = -log_probs.mul_(probs).sum(-1)
    return probs.to(logits.dtype), own, entropy, is_top1, logits.mean(-1, dtype=torch.float32)


class _FrozenHead(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, rows: Tensor, weight: Tensor, ids: Tensor, targets: Tensor) -> Any:
        at_once, rows = max(1, LOGITS_PER_CHUNK[hidden.device.type] // len(weight)), rows.to(weight.dtype)
        parts, directions, row_slopes = [], [], []
        for states, wanted in zip(hidden.to(weight.dtype).split(at_once), targets[:, None].split(at_once), strict=True):
            logits = product(states, weight.T).index_copy_(1, ids, states @ rows.T)
            probs, own, *others = _softmax(logits, wanted)
            parts.append((own, *others))
            if any(ctx.needs_input_grad):
                # Subtracting before the product keeps the small gradient of a sure prediction exact in 16 bits.
                excess = probs.scatter_(1, wanted, own.expm1()[:, None].to(probs.dtype))
                row_slopes.append(-excess[:, ids])
                directions.append(row_slopes[-1] @ rows - product(excess.index_fill_(1, ids, 0), weight))
        ctx.save_for_backward(*([torch.cat(directions), torch.cat(row_slopes), hidden] if directions else []))
        outputs = tuple(map(torch.cat, zip(*parts, strict=True)))
        ctx.mark_non_differentiable(*outputs[1:])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (directions, row_slopes, hidden), gradient = ctx.saved_tensors, gradients[0][:, None]
        of_rows = (gradient * row_slopes).T @ hidden.float() if ctx.needs_input_grad[1] else None
        return gradient * directions, of_rows, None, None, None
