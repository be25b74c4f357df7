from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from fctrain.tree import attention
from fctrain.tree.attention import BlockAttention, FlashAttention
from fctrain.tree.layout import build_tree

CPU = torch.device("cpu")
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=10).map(
    lambda rows: [np.array(ids, dtype=np.int32) for ids in rows]
)


def varlen_on_cpu(query, key, value, query_bounds, key_bounds, max_q, max_k, *, scale, window_size, enable_gqa):
    """What the CUDA kernel is documented to compute."""
    assert window_size == (-1, 0) and query_bounds.dtype == key_bounds.dtype == torch.int32
    assert (max_q, max_k) == (query_bounds.diff().max(), key_bounds.diff().max())
    outputs = []
    for (q0, q1), (k0, k1) in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        q, k, v = (part.transpose(0, 1)[None] for part in (query[q0:q1], key[k0:k1], value[k0:k1]))
        mask = causal_lower_right(q1 - q0, k1 - k0)
        outputs.append(
            scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=enable_gqa)[0].transpose(0, 1)
        )
    return torch.cat(outputs)


@given(sequences)
def test_each_distinct_prefix_is_one_node(rows):
    tree = build_tree(rows)
    assert len(tree.tokens) == len({tuple(ids[: n + 1]) for ids in rows for n in range(len(ids))})
    for ids, path in zip(rows, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == ids.tolist()
        assert tree.positions[path].tolist() == list(range(len(ids)))


@given(sequences, st.sampled_from([2, 5, 256]))
def test_both_fast_paths_equal_the_dense_mask(rows, block_queries):
    tree = build_tree(rows)
    size = len(tree.tokens)
    mask = torch.zeros(size, size, dtype=torch.bool)
    for path in tree.paths:
        for place, node in enumerate(path):
            mask[node, path[: place + 1]] = True
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(1, heads, size, 8, generator=generator, requires_grad=True) for heads in (4, 2, 2)]

    def with_gradients(output):
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    dense = with_gradients(scaled_dot_product_attention(*inputs, mask, scale=0.3, enable_gqa=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "BLOCK_QUERIES", block_queries)
        patch.setattr(attention, "varlen_attn", varlen_on_cpu)
        for attend in (BlockAttention(tree, CPU, torch.float32), FlashAttention(tree, CPU)):
            torch.testing.assert_close(with_gradients(attend(*inputs, 0.3)), dense, rtol=1e-4, atol=1e-5)


def test_masks_grow_with_the_tree_and_not_with_its_square():
    tree = build_tree([np.array([0] * 500 + [n] * 50, dtype=np.int32) for n in range(1, 201)])
    masks = [mask for _, mask in BlockAttention(tree, CPU, torch.float32).blocks if mask is not None]
    assert sum(mask.numel() for mask in masks) < len(tree.tokens) * (500 + 256)


@pytest.mark.parametrize(
    ("kernel", "works"),
    [(varlen_on_cpu, True), (lambda q, k, v, *_, **__: q + k.sum() + v.sum(), False), (attention.varlen_attn, False)],
)
def test_a_flash_kernel_that_is_wrong_or_absent_is_refused_aloud(monkeypatch, caplog, kernel, works):
    monkeypatch.setattr(attention, "varlen_attn", kernel)
    assert attention._flash_works.__wrapped__(CPU, torch.bfloat16) == works
    assert ("failed its check" in caplog.text) != works
