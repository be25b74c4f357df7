"""The decoder layers' forward and backward pass over a small prefix tree, replayed from CUDA graphs.

A step with a long shared prefix has few tokens, so the GPU finishes its kernels faster than Python can launch them.
Such a step is padded to one of a few shapes, and each shape is recorded when it first occurs. The padding is one more
sequence, which nothing attends to and which gets no gradient.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from fctrain.tree.capture import Recorder, Replay, embed
from fctrain.tree.flash import FlashAttention, KernelCall, flash_attention
from fctrain.tree.layers import decoder_layer
from fctrain.tree.layout import PrefixTree

MAX_SHAPES = 32  # A step of any further shape runs without a graph.
# The graphs keep the memory of their largest step. Above this share of the token budget, a step runs without one.
MAX_SHARE_OF_BUDGET = 0.25


def padded_size(nodes: int) -> int:
    """Returns the next size above `nodes` that has a graph. Above 1,024 tokens, the padding is at most an eighth."""
    step = max(128, 1 << max(0, nodes.bit_length() - 4))
    return (nodes // step + 1) * step


def padded_call(call: KernelCall, size: int) -> KernelCall:
    """Pads a flash attention call to `size` queries, a multiple of `size` keys, and a multiple of eight sequences.

    One added sequence has all the added queries and keys, and the others are empty.
    """
    added_queries = size - int(call.cu_seqlens_q[-1])
    keys = math.ceil((len(call.key_nodes) + added_queries) / size) * size
    added_sequences = 8 - (len(call.cu_seqlens_q) - 1) % 8
    return KernelCall(
        key_nodes=torch.cat([call.key_nodes, torch.arange(keys - len(call.key_nodes)) % size]),
        cu_seqlens_q=pad(call.cu_seqlens_q, (0, added_sequences), value=size),
        cu_seqlens_k=pad(call.cu_seqlens_k, (0, added_sequences), value=keys),
        max_seqlen_q=size,
        max_seqlen_k=keys,
        causal=call.causal,
    )


def _indices_of(calls: Sequence[KernelCall]) -> list[Tensor]:
    return [tensor for call in calls for tensor in (call.key_nodes, call.cu_seqlens_q, call.cu_seqlens_k)]


class _Layers(torch.nn.Module):
    """All the decoder layers as one module, which `functional_call` can run on stand-ins for the adapter's weights."""

    def __init__(self, layers: torch.nn.ModuleList, checkpointing: bool) -> None:
        super().__init__()
        self.layers, self.checkpointing = layers, checkpointing

    def forward(self, hidden: Tensor, cos: Tensor, sin: Tensor, calls: list[KernelCall]) -> Tensor:
        def attend(_layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            return flash_attention(query, key, value, calls, scale)

        for layer in self.layers:
            run = partial(decoder_layer, layer, position_embeddings=(cos, sin), attend=attend)
            if self.checkpointing:  # Nothing here is random, and the random state cannot be read while recording.
                hidden = checkpoint(run, hidden, use_reentrant=False, preserve_rng_state=False)
            else:
                hidden = run(hidden)
        return hidden


@dataclass(frozen=True)
class _Graphs:
    """The two graphs of one shape, with the fixed tensors that they read and write."""

    forward: Replay
    backward: Replay
    inputs: list[Tensor]  # The embeddings, the cosines and sines, and then the attention calls' indices.
    hidden: Tensor  # The forward graph writes the output here, and the backward graph reads the output's gradient.
    grad_embeddings: Tensor
    grad_adapter: Tensor  # The gradients of all the adapter's weights, one after another.


class TrainingGraphs:
    """Runs a model's decoder on small prefix trees. Each result must go backward before the next is asked for."""

    def __init__(self, model: PeftModel, tokens_per_pass: int, *, checkpointing: bool) -> None:
        self._decoder = model.get_decoder()
        self._layers = _Layers(self._decoder.layers, checkpointing)
        self._adapter = {name: weight for name, weight in self._layers.named_parameters() if weight.requires_grad}
        self._max_size = MAX_SHARE_OF_BUDGET * tokens_per_pass
        self._recorder = Recorder(model.device)
        self._by_shape: dict[tuple[int, ...], _Graphs] = {}
        self._grad_adapter: Tensor | None = None

    def hidden_states(self, tree: PrefixTree, output_nodes: Tensor) -> Tensor | None:
        """Returns the decoder's output [output nodes, hidden size], or None if this tree must run without a graph."""
        size = padded_size(len(tree.tokens))
        if size > self._max_size or self._recorder.has_failed:
            return None
        calls = [padded_call(call, size) for call in FlashAttention(tree, torch.device("cpu"), min_keys_saved=0).calls]
        indices = _indices_of(calls)
        shape = (size, *map(len, indices))
        if shape not in self._by_shape and len(self._by_shape) >= MAX_SHAPES:
            return None
        ids = np.pad([tree.tokens, tree.positions], ((0, 0), (0, size - len(tree.tokens))))
        tokens, positions = torch.as_tensor(ids, device=self._recorder.device)[:, None]
        embeddings, cos, sin = embed(self._decoder, tokens, positions)
        if shape not in self._by_shape:
            self._record(shape, [embeddings, cos, sin], calls)
        if not (graphs := self._by_shape.get(shape)):
            return None
        for fixed, new in zip(graphs.inputs, [embeddings, cos, sin, *indices], strict=True):
            fixed.copy_(new.detach())
        hidden = _ReplayFunction.apply(graphs, embeddings, *self._adapter.values())
        return self._decoder.norm(hidden[0].index_select(0, output_nodes))

    def _record(self, shape: tuple[int, ...], inputs: list[Tensor], calls: list[KernelCall]) -> None:
        device = self._recorder.device
        if self._by_shape and shape[0] > max(self._by_shape)[0]:
            # Larger tensors do not fit the pool's blocks, so the pool would grow by a whole step. It is started afresh.
            self._by_shape.clear()
            self._recorder = Recorder(device)
        embeddings, cos, sin = (tensor.detach().clone() for tensor in inputs)
        calls = [
            replace(
                call,
                key_nodes=call.key_nodes.to(device),
                cu_seqlens_q=call.cu_seqlens_q.to(device),
                cu_seqlens_k=call.cu_seqlens_k.to(device),
            )
            for call in calls
        ]
        if self._grad_adapter is None:
            self._grad_adapter = torch.zeros(sum(weight.numel() for weight in self._adapter.values()), device=device)
        hidden, grad_embeddings = torch.zeros_like(embeddings), torch.zeros_like(embeddings)
        gradients = [grad_embeddings, *_split_like(self._grad_adapter, list(self._adapter.values()))]

        @torch.enable_grad()
        def forward_and_backward(cut: Callable[[], None]) -> None:
            # Autograd ties a weight's gradient to the stream on which the weight was first used. These share the
            # weights' memory, but have no such history.
            weights = {name: weight.detach().requires_grad_() for name, weight in self._adapter.items()}
            start = embeddings.detach().requires_grad_()
            output = torch.func.functional_call(self._layers, weights, (start, cos, sin, calls))
            hidden.copy_(output.detach())
            cut()
            computed = torch.autograd.grad(output, [start, *weights.values()], hidden)
            for fixed, gradient in zip(gradients, computed, strict=True):
                fixed.copy_(gradient)

        if replays := self._recorder.record(forward_and_backward):
            forward, backward = replays
            fixed_inputs = [embeddings, cos, sin, *_indices_of(calls)]
            self._by_shape[shape] = _Graphs(
                forward, backward, fixed_inputs, hidden, grad_embeddings, self._grad_adapter
            )


def _split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class _ReplayFunction(torch.autograd.Function):
    """Puts a pair of graphs into autograd's graph, as one step from the embeddings and the adapter to the output."""

    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, _embeddings: Tensor, *adapter: Tensor) -> Tensor:
        ctx.graphs, ctx.adapter = graphs, adapter
        graphs.forward()
        return graphs.hidden.clone()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        graphs = ctx.graphs
        graphs.hidden.copy_(grad_outputs[0])
        graphs.backward()
        return None, graphs.grad_embeddings.clone(), *_split_like(graphs.grad_adapter.clone(), ctx.adapter)
