"""A decoding step on a GPU, with all but its attention replayed from CUDA graphs.

Attention reads a cache whose shape changes from step to step. So there is one graph from each layer's attention to the
next one's, and the attention between them runs as usual. The batch is padded to one of a few numbers of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fctrain.tree.attention import LayerAttentionFunction
from fctrain.tree.capture import Recorder, Replay, embed
from fctrain.tree.layers import decoder_layer

# With more rows than the last of these, a 7B model's kernels take about as long as launching them does.
ROW_COUNTS = (16, 64, 128, 256, 512)


@dataclass(frozen=True)
class _Graphs:
    """The graphs for one number of rows, with the fixed tensors that they read and write."""

    replays: list[Replay]  # One more than there are layers.
    inputs: list[Tensor]  # The embeddings, and the cosines and sines.
    attention: list[Tensor]  # Any layer's query, key and value, and then its attention's output.
    hidden: Tensor


class DecodingGraphs:
    """Computes the logits of decoding steps for one model, whose weights must stay where they are."""

    def __init__(self, model: Any) -> None:
        self._decoder, self._head = model.get_decoder(), model.get_output_embeddings()
        self._scales = [layer.self_attn.scaling for layer in self._decoder.layers]
        self._recorder = Recorder(model.device)
        self._by_rows: dict[int, _Graphs] = {}

    def logits(self, tokens: Tensor, positions: Tensor, attend: LayerAttentionFunction) -> Tensor | None:
        """Returns the logits [rows, vocabulary] after `tokens` [rows, 1], or None if the step has no graphs."""
        rows = len(tokens)
        size = next((count for count in ROW_COUNTS if count >= rows), None)
        if size is None or self._recorder.has_failed:
            return None
        inputs = embed(self._decoder, tokens, positions)
        if size not in self._by_rows:
            self._record(size, inputs)
        if not (graphs := self._by_rows.get(size)):
            return None
        # The other rows keep the values of earlier steps. No row reads another, so they do no harm.
        for fixed, new in zip(graphs.inputs, inputs, strict=True):
            fixed[:rows] = new
        query, key, value, attended = (tensor[:rows] for tensor in graphs.attention)
        for layer, scale in enumerate(self._scales):
            graphs.replays[layer]()
            attended.copy_(attend(layer, query, key, value, scale))
        graphs.replays[-1]()
        return self._head(graphs.hidden[:rows, 0])

    def _record(self, size: int, examples: tuple[Tensor, ...]) -> None:
        embeddings, cos, sin = inputs = [tensor.new_zeros(size, *tensor.shape[1:]) for tensor in examples]
        config, head_size = self._decoder.config, self._decoder.layers[0].self_attn.head_dim
        heads, key_heads = config.num_attention_heads, config.num_key_value_heads
        attention = [embeddings.new_zeros(size, count, 1, head_size) for count in (heads, key_heads, key_heads, heads)]
        output = torch.zeros_like(embeddings)

        @torch.no_grad()
        def step(cut: Callable[[], None]) -> None:
            def attend(_layer: int, query: Tensor, key: Tensor, value: Tensor, _scale: float) -> Tensor:
                for fixed, new in zip(attention[:3], (query, key, value), strict=True):
                    fixed.copy_(new)
                cut()
                return attention[3]

            hidden = embeddings
            for layer in self._decoder.layers:
                hidden = decoder_layer(layer, hidden, position_embeddings=(cos, sin), attend=attend)
            output.copy_(self._decoder.norm(hidden))

        if replays := self._recorder.record(step):
            self._by_rows[size] = _Graphs(replays, inputs, attention, output)
