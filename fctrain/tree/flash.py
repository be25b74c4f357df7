"""Tree attention on CUDA: one variable-length flash call, in which each branch attends to its path.

That gathers a prefix's keys once for each branch under it. They are never kept for the backward pass, and where they
would be too many, a long prefix is left to a second call, in which all its branches attend to one copy. The two
outputs are joined by their log-sum-exps. `varlen_attn` drops the gradient of those, so its operators are called here.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fctrain.tree.layout import Branch, Nodes, PrefixTree

SPARE_KEYS = 16384  # a second call is made when it saves gathering this many
TRUNK_SLACK = 512  # branches that fork within this many tokens of each other share a trunk

flash_forward = torch.ops.aten._flash_attention_forward
flash_backward = torch.ops.aten._flash_attention_backward


@dataclass(frozen=True)
class Call:
    """Runs of consecutive queries, each with its own keys. Causal attention is aligned at the bottom right."""

    keys: Tensor
    layout: tuple[Tensor, Tensor, int, int]  # the bounds of the queries' runs and of the keys', and the longest of each
    causal: bool

    @staticmethod
    def of(runs: list[tuple[int, Nodes]], device: torch.device, *, causal: bool) -> "Call":
        lengths = np.array([(0, 0), *((queries, len(keys)) for queries, keys in runs)]).T
        query_bounds, key_bounds = (torch.tensor(row.cumsum(), dtype=torch.int32, device=device) for row in lengths)
        keys = torch.from_numpy(np.concatenate([keys for _, keys in runs])).to(device)
        return Call(keys, (query_bounds, key_bounds, int(lengths[0].max()), int(lengths[1].max())), causal)

    def gather(self, *tensors: Tensor) -> list[Tensor]:
        return [tensor.index_select(0, self.keys) for tensor in tensors]


class FlashAttention:
    def __init__(self, tree: PrefixTree, device: torch.device, spare_keys: int = SPARE_KEYS) -> None:
        groups = [(group, min((b.ancestors for b in group), key=len)) for group in _groups(tree.branches)]
        split = sum((len(group) - 1) * len(trunk) for group, trunk in groups) > spare_keys
        own = [(b.stop - b.start, b.path[len(trunk) * split :]) for group, trunk in groups for b in group]
        self.calls = [Call.of(own, device, causal=True)]
        if split:
            trunks = [(group[-1].stop - group[0].start, trunk) for group, trunk in groups]
            self.calls.append(Call.of(trunks, device, causal=False))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        by_node = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
        return _Attention.apply(*by_node, self.calls, scale).transpose(0, 1)[None]


def _groups(branches: list[Branch]) -> list[list[Branch]]:
    """Runs of branches that fork near each other. In depth-first order, all have the ancestors of the earliest fork."""
    groups = [branches[:1]]
    for branch in branches[1:]:
        first = groups[-1][0]
        if not len(first.ancestors) or abs(len(branch.ancestors) - len(first.ancestors)) > TRUNK_SLACK:
            groups.append([])
        groups[-1].append(branch)
    return groups


class _Attention(torch.autograd.Function):
    """Tensors are [nodes, heads, head size], and log-sum-exps [heads, nodes]."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, calls: list[Call], scale: float) -> Tensor:
        (output, log_sum, *ctx.random_state, _), *rest = (
            flash_forward(query, *call.gather(key, value), *call.layout, 0.0, call.causal, False, scale=scale)
            for call in calls
        )
        for of_trunk, trunk_log_sum, *_ in rest:
            trunk_log_sum = trunk_log_sum.nan_to_num(posinf=-torch.inf)  # the kernel's mark for a query with no keys
            log_sum = torch.logaddexp(log_sum, trunk_log_sum)
            output = output.lerp_(of_trunk, (trunk_log_sum - log_sum).exp().T[..., None].to(output.dtype))
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.calls, ctx.scale = calls, scale
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # Given the joined output and log-sum-exp, each call's backward pass yields its exact part of the gradients.
        query, key, value, output, log_sum = ctx.saved_tensors
        of_query = None
        of_key, of_value = sums = key.new_zeros((2, *key.shape), dtype=torch.float32)
        for call in ctx.calls:
            inputs = gradients[0].contiguous(), query, *call.gather(key, value), output, log_sum
            parts = flash_backward(*inputs, *call.layout, 0.0, call.causal, *ctx.random_state, scale=ctx.scale)
            of_query = parts[0] if of_query is None else of_query.add_(parts[0])
            of_key.index_add_(0, call.keys, parts[1].float())
            of_value.index_add_(0, call.keys, parts[2].float())
        return of_query, *sums.to(key.dtype), None, None
