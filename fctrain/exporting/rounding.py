"""Rounding merged weights to 16 bits without losing the adapter's update.

A base weight is exact in bfloat16, and an update is often less than half the gap to the next value. Rounding to the
nearest value would then give the base weight back, in every such weight alike. Stochastic rounding moves a few weights
by a whole gap instead, so that a layer's sums keep the update on average.
"""

import torch
from torch import Tensor


def round_stochastically(exact: Tensor, dtype: torch.dtype, generator: torch.Generator) -> Tensor:
    """Rounds each value to one of its two neighbours in `dtype`, with the probabilities that make the mean exact.

    For a value x between the neighbours a and b, P(b) = (x - a) / (b - a). A value that `dtype` holds is unchanged.
    """
    nearest = exact.to(dtype)
    if dtype == exact.dtype:
        return nearest
    error = exact - nearest
    other = nearest.nextafter(torch.full_like(nearest, torch.inf).copysign(error).to(dtype))
    gap = (other - nearest).abs()
    draws = torch.rand(exact.shape, generator=generator, device=exact.device)
    return torch.where(draws * gap < error.abs(), other, nearest)
