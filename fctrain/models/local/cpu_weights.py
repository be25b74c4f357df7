"""Rearranging a model's weights in memory so that it generates faster on a CPU.

Most of a decoding step's time goes into multiplying a few hidden states by large weight matrices.
"""

from functools import cache

import torch
from torch import Tensor

# With fewer rows, the output head is faster by columns than packed.
MIN_ROWS_TO_PACK = 3
# A smaller head fits in the CPU's cache, and gains nothing from packing.
MIN_WEIGHTS_TO_PACK = 1 << 22
TYPICAL_ROWS = 32  # oneDNN chooses its layout for this many rows, and the layout works for any number.


def store_weights_by_column(model: torch.nn.Module) -> None:
    """Stores linear weights in column-major order, in which a CPU multiplies a small batch about twice as fast."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.weight = torch.nn.Parameter(layer.weight.detach().T.contiguous().T, requires_grad=False)


def pack_output_head(head: torch.nn.Module) -> None:
    """Speeds up the output head on AMD's CPUs, by giving it a copy of its weight in oneDNN's own memory layout.

    There, torch's product of a few hidden states with a matrix as wide as the vocabulary spends most of its time
    rearranging that matrix. The copy is made when a batch first has enough sequences, so a chat never pays for it.
    """
    if type(head) is not torch.nn.Linear or not _packing_pays(head.weight):
        return
    weight, bias = head.weight, head.bias
    packed_weight = cache(lambda: torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS))

    def forward(hidden: Tensor) -> Tensor:
        if hidden.shape[:-1].numel() < MIN_ROWS_TO_PACK:
            return torch.nn.functional.linear(hidden, weight, bias)
        return torch.ops.mkldnn._linear_pointwise(hidden, packed_weight(), bias, "none", [], "")

    head.forward = forward  # type: ignore[method-assign,assignment]


def _packing_pays(weight: Tensor) -> bool:
    is_amd = "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    is_large = weight.numel() >= MIN_WEIGHTS_TO_PACK
    return is_amd and is_large and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()
