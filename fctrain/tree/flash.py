"""Tree attention on a GPU, with torch's variable-length flash attention kernel.

Each branch is passed to the kernel as one sequence: the branch's queries, with the keys of its whole path. This copies
a shared prefix's keys once for each branch below it. The copies are temporary, and are not saved for the backward pass.

When the copies would be too many, neighbouring branches are grouped, and the ancestors that a group has in common are
called its trunk. A second kernel call then lets all the group's queries attend to a single copy of the trunk, and the
two outputs are merged by their log-sum-exps. The public `varlen_attn` drops the gradient of the log-sum-exp, so this
module calls the private operators beneath it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fctrain.tree.layout import Branch, NodeIndices, PrefixTree

MIN_KEYS_SAVED = 16384  # The second call is made only if it saves copying more than this many keys.
MAX_FORK_DISTANCE = 512  # A branch joins a group if it forks within this many tokens of the group's first branch.

flash_forward = torch.ops.aten._flash_attention_forward
flash_backward = torch.ops.aten._flash_attention_backward


@dataclass(frozen=True)
class KernelCall:
    """Describes which queries attend to which keys in one call of the variable-length flash attention kernel.

    The queries are the nodes of a prefix tree, in order, split into sequences, and each sequence has its own list of
    keys. If the call is causal, the mask is aligned so that a sequence's last query sees all of its keys. The fields
    are named as in `flash_attn_varlen_func`.
    """

    key_nodes: Tensor  # The node that each key and value is copied from, for one sequence after another.
    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    causal: bool

    @staticmethod
    def from_sequences(sequences: list[tuple[int, NodeIndices]], device: torch.device, *, causal: bool) -> "KernelCall":
        """Describes a flash attention call over `sequences`, each a number of queries and the nodes they attend to."""
        query_lengths = [num_queries for num_queries, _ in sequences]
        key_lengths = [len(nodes) for _, nodes in sequences]
        return KernelCall(
            key_nodes=torch.from_numpy(np.concatenate([nodes for _, nodes in sequences])).to(device),
            cu_seqlens_q=torch.tensor(np.cumsum([0, *query_lengths]), dtype=torch.int32, device=device),
            cu_seqlens_k=torch.tensor(np.cumsum([0, *key_lengths]), dtype=torch.int32, device=device),
            max_seqlen_q=max(query_lengths),
            max_seqlen_k=max(key_lengths),
            causal=causal,
        )

    def gather(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Copies a prefix tree's keys and values into one run for each sequence, as the flash kernel reads them.

        A node that several sequences attend to is copied once for each.
        """
        return key.index_select(0, self.key_nodes), value.index_select(0, self.key_nodes)

    def options(self) -> tuple[Tensor, Tensor, int, int, float, bool]:
        """Returns the arguments that torch's forward and backward flash operators both take after their tensors."""
        dropout = 0.0
        return self.cu_seqlens_q, self.cu_seqlens_k, self.max_seqlen_q, self.max_seqlen_k, dropout, self.causal


class FlashAttention:
    """Computes attention over one prefix tree on a GPU, with torch's variable-length flash attention kernel.

    One instance is made for a forward pass, and every layer calls it. It uses a second kernel call for the shared
    prefixes if that avoids copying more than `min_keys_saved` keys.
    """

    def __init__(self, tree: PrefixTree, device: torch.device, min_keys_saved: int = MIN_KEYS_SAVED) -> None:
        groups = [(group, _trunk(group)) for group in _group_branches(tree.branches)]
        keys_saved = sum((len(group) - 1) * len(trunk) for group, trunk in groups)
        if keys_saved > min_keys_saved:
            below_trunks = [
                (branch.stop - branch.start, branch.path[len(trunk) :]) for group, trunk in groups for branch in group
            ]
            trunks = [(group[-1].stop - group[0].start, trunk) for group, trunk in groups]
            self.calls = [
                KernelCall.from_sequences(below_trunks, device, causal=True),
                KernelCall.from_sequences(trunks, device, causal=False),
            ]
        else:
            whole_paths = [(branch.stop - branch.start, branch.path) for branch in tree.branches]
            self.calls = [KernelCall.from_sequences(whole_paths, device, causal=True)]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return flash_attention(query, key, value, self.calls, scale)


def flash_attention(query: Tensor, key: Tensor, value: Tensor, calls: list[KernelCall], scale: float) -> Tensor:
    """Computes the attention that `calls` describe, for tensors of the shape [1, heads, nodes, head size]."""
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    return _FlashFunction.apply(query, key, value, calls, scale).transpose(0, 1)[None]


def _group_branches(branches: list[Branch]) -> list[list[Branch]]:
    """Groups neighbouring branches of a prefix tree that fork at about the same depth, and so share most ancestors.

    Flash attention then needs only one copy of those ancestors' keys for a group. A branch with no ancestors stays
    alone.
    """
    groups = [branches[:1]]
    for branch in branches[1:]:
        group_depth = len(groups[-1][0].ancestors)
        if group_depth == 0 or abs(len(branch.ancestors) - group_depth) > MAX_FORK_DISTANCE:
            groups.append([])
        groups[-1].append(branch)
    return groups


def _trunk(group: list[Branch]) -> NodeIndices:
    """Returns the nodes that are ancestors of every branch in a group of neighbouring branches.

    Because the tree is in depth-first order, these are the ancestors of the branch that has the fewest.
    """
    return min((branch.ancestors for branch in group), key=len)


class _FlashFunction(torch.autograd.Function):
    """Attention over a prefix tree on a GPU: one flash kernel call, and a second if many branches share a long prefix.

    The query, the key, the value and the output are [nodes, heads, head size]. The forward pass also saves each
    softmax's log-sum-exp, as [heads, nodes], for the backward pass.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, calls: list[KernelCall], scale: float) -> Tensor:
        # Two calls over disjoint keys, with outputs O₁ and O₂ and log-sum-exps L₁ and L₂, are merged exactly by
        #     L = log(exp(L₁) + exp(L₂))
        #     O = O₁ + exp(L₂ - L) (O₂ - O₁)
        return_debug_mask = False
        results = [
            flash_forward(query, *call.gather(key, value), *call.options(), return_debug_mask, scale=scale)
            for call in calls
        ]
        output, logsumexp, rng_state, unused, _ = results[0]
        if len(results) > 1:
            trunk_output, trunk_logsumexp = results[1][:2]
            # The kernel returns +inf for a query that has no keys, as in a group without a trunk.
            trunk_logsumexp = trunk_logsumexp.nan_to_num(posinf=-torch.inf)
            logsumexp = torch.logaddexp(logsumexp, trunk_logsumexp)
            trunk_weight = (trunk_logsumexp - logsumexp).exp().T[..., None]  # [nodes, heads, 1]
            output = output.lerp_(trunk_output, trunk_weight.to(output.dtype))
        ctx.save_for_backward(query, key, value, output, logsumexp)
        ctx.calls, ctx.scale = calls, scale
        ctx.dropout_state = rng_state, unused  # The backward operator requires these, even without dropout.
        return output

    # For the keys K and values V of one call, the kernel computes
    #     P      = exp(scale Q Kᵀ - L)
    #     grad_S = P * (grad_O Vᵀ - rowsum(grad_O * O))
    #     grad_Q = scale grad_S K,    grad_K = scale grad_Sᵀ Q,    grad_V = Pᵀ grad_O
    # where * is elementwise. Given the merged O and L, P is that call's columns of the softmax over all the keys. So
    # grad_Q is the sum over the calls, and a node's grad_K and grad_V are the sums over all its copies.
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        grad_output = grad_outputs[0].contiguous()
        query, key, value, output, logsumexp = ctx.saved_tensors
        grad_query = None
        # A prefix has many copies, so their gradients are summed in float32.
        grad_key_and_value = key.new_zeros((2, *key.shape), dtype=torch.float32)
        grad_key, grad_value = grad_key_and_value
        for call in ctx.calls:
            tensors = grad_output, query, *call.gather(key, value), output, logsumexp
            call_grad_query, grad_key_copies, grad_value_copies = flash_backward(
                *tensors, *call.options(), *ctx.dropout_state, scale=ctx.scale
            )
            grad_query = call_grad_query if grad_query is None else grad_query.add_(call_grad_query)
            grad_key.index_add_(0, call.key_nodes, grad_key_copies.float())
            grad_value.index_add_(0, call.key_nodes, grad_value_copies.float())
        return grad_query, *grad_key_and_value.to(key.dtype), None, None
