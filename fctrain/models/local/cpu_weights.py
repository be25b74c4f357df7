"""Rearranging a model's weights in memory so that it generates faster on a CPU.

Most of a decoding step's time goes into multiplying a few hidden states by large weight matrices.
"""

import torch
from torch import Tensor

from fctrain.tree.kernels import matmul

MAX_PACKED_ROWS = 128  # A product with more rows gains nothing from a packed weight.
# A model with a smaller output head fits in the CPU's cache, and gains nothing either.
MIN_WEIGHTS_TO_PACK = 1 << 22
TYPICAL_ROWS = 32  # oneDNN chooses its layout for this many rows, and the layout works for any number.


def lay_out_for_decoding(model: torch.nn.Module, head: torch.nn.Module) -> None:
    """Gives each linear layer's weight the layout in which a CPU multiplies a small batch fastest.

    On AMD's CPUs in float32, that is oneDNN's own, because torch's product spends most of its time rearranging the
    weight. Elsewhere it is column-major order. `head` is the model's output head, whose size shows if packing pays.
    """
    packing_pays = type(head) is torch.nn.Linear and _packing_pays(head.weight)
    for layer in model.modules():
        if type(layer) is not torch.nn.Linear:
            continue
        weight = layer.weight.detach()
        if packing_pays:
            layer.__class__ = _PackedLinear
            layer.packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        else:
            layer.weight = torch.nn.Parameter(weight.T.contiguous().T, requires_grad=False)


class _PackedLinear(torch.nn.Linear):
    """A linear layer for inference, which multiplies small batches by a copy of its weight in oneDNN's layout."""

    packed_weight: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[:-1].numel() <= MAX_PACKED_ROWS:
            return torch.ops.mkldnn._linear_pointwise(input, self.packed_weight, self.bias, "none", [], "")
        if self.bias is None:
            return matmul(input.flatten(0, -2), self.weight.T).unflatten(0, input.shape[:-1])
        return super().forward(input)


def _packing_pays(weight: Tensor) -> bool:
    is_amd = "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    is_large = weight.numel() >= MIN_WEIGHTS_TO_PACK
    return is_amd and is_large and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
