"""The Muon optimizer, which steps along the orthogonalized momentum of each matrix.

A step of Adam is dominated by the few directions that all tokens share. Muon moves equally far in every direction, so a
short run learns rare distinctions sooner. `torch.optim.Muon` always orthogonalizes in bfloat16, which on a CPU without
such instructions can take as long as the forward and backward passes. This one stays in the adapter's float32.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.8  # Lower than the usual 0.95, because a stage may have only a few dozen steps.
# These are the published coefficients. Five iterations bring all but the smallest singular values close to 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_UPDATE_RMS = 0.2  # The root mean square of an update, in learning rates. It is about that of Adam's in a long run.


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay. Every parameter must be a matrix, as LoRA's are."""

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = self.state[parameter]
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM)
                update = _orthogonalized(parameter.grad.lerp(state["momentum"], MOMENTUM))
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update, alpha=-group["lr"] * _UPDATE_RMS * math.sqrt(max(parameter.shape)))


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Returns a matrix with the same singular vectors, and singular values near 1. A matrix of zeros stays zero."""
    if matrix.size(0) > matrix.size(1):  # The iteration is cheaper on the wide side.
        return _orthogonalized(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
