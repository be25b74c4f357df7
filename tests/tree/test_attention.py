from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from fctrain.tree import attention, cpu_flash, flash, tiled
from fctrain.tree.flash import FlashAttention
from fctrain.tree.layout import build_tree
from fctrain.tree.tiled import TiledAttention

CPU = torch.device("cpu")
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=10).map(
    lambda rows: [np.array(ids, dtype=np.int32) for ids in rows]
)


def kernel_sequences(query, key, query_bounds, key_bounds, max_q, max_k, causal, scale):
    """Yields each sequence's queries, keys and scores, as the CUDA kernel is documented to compute them."""
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    assert max_q >= query_bounds.diff().max() and max_k >= key_bounds.diff().max()
    assert (query_bounds[-1], key_bounds[-1]) == (len(query), len(key))
    for (q0, q1), (k0, k1) in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        scores = torch.einsum("qhd,khd->hqk", query[q0:q1], ungrouped(key[k0:k1], query)) * scale
        seen = torch.ones(q1 - q0, k1 - k0, dtype=torch.bool).tril((k1 - k0) - (q1 - q0) if causal else k1)
        yield slice(q0, q1), slice(k0, k1), scores.masked_fill(~seen, -torch.inf)


def ungrouped(tensor, query):
    return tensor.repeat_interleave(query.size(1) // tensor.size(1), 1)


def forward_on_cpu(query, key, value, *options, scale):
    outputs, logsumexps = [], []
    for _, keys, scores in kernel_sequences(query, key, *options[:4], options[5], scale):
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), ungrouped(value[keys], query)))
        logsumexps.append(scores.logsumexp(-1).nan_to_num(neginf=torch.inf))
    return torch.cat(outputs), torch.cat(logsumexps, 1), None, None, None


@torch.enable_grad()
def backward_on_cpu(gradient, query, key, value, output, logsumexp, *options, scale):
    """Stands in for the backward kernel, which uses the output and log-sum-exp that it is given and checks neither."""
    query, key, value = inputs = [tensor.detach().requires_grad_() for tensor in (query, key, value)]
    total = 0
    for queries, keys, scores in kernel_sequences(query, key, *options[:4], options[5], scale):
        pull = torch.einsum("qhd,khd->hqk", gradient[queries], ungrouped(value[keys], query))
        pull = pull - (gradient * output.detach())[queries].sum(-1).T[..., None]
        total = total + ((scores - logsumexp[:, queries, None]).exp() * pull).sum()
    return torch.autograd.grad(total, inputs)


@given(sequences)
def test_each_distinct_prefix_is_one_node(rows):
    tree = build_tree(rows)
    assert len(tree.tokens) == len({tuple(ids[: n + 1]) for ids in rows for n in range(len(ids))})
    for ids, path in zip(rows, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == ids.tolist()
        assert tree.positions[path].tolist() == list(range(len(ids)))


@given(sequences, st.sampled_from([2, 5, 128]), st.booleans(), st.data())
def test_the_fast_paths_equal_the_dense_mask(rows, block_size, is_piece, data):
    tree = build_tree(rows)
    size = len(tree.tokens)
    mask = torch.zeros(size, size, dtype=torch.bool)
    for path in tree.paths:
        for position, node in enumerate(path):
            mask[node, path[: position + 1]] = True
    if is_piece:  # Only some consecutive nodes are computed. Of their ancestors, some are kept and the rest repeated.
        start = data.draw(st.integers(0, size - 1))
        ancestors = np.flatnonzero(mask[start].numpy())[:-1]
        kept, repeated = np.split(ancestors, [data.draw(st.integers(0, len(ancestors)))])
        computed = np.r_[repeated, start : data.draw(st.integers(start + 1, size))]
        tree, mask = tree.subtree(kept, computed), mask[computed][:, np.r_[kept, computed]]
    generator = torch.Generator().manual_seed(0)
    shapes = (4, mask.size(0)), (2, mask.size(1)), (2, mask.size(1))
    inputs = [torch.randn(1, *shape, 8, generator=generator, requires_grad=True) for shape in shapes]

    def with_gradients(output):
        return output, *torch.autograd.grad(output.square().sum(), inputs)

    dense = with_gradients(scaled_dot_product_attention(*inputs, mask, scale=0.3, enable_gqa=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiled.NODES_PER_TILE, "cpu", block_size)
        patch.setattr(cpu_flash, "NODES_PER_TILE", block_size)
        patch.setattr(flash, "MAX_FORK_DISTANCE", block_size)
        patch.setattr(flash, "flash_forward", forward_on_cpu)
        patch.setattr(flash, "flash_backward", backward_on_cpu)
        for attend in (
            TiledAttention(tree, CPU),
            cpu_flash.CpuFlashAttention(tree),
            FlashAttention(tree, CPU),
            FlashAttention(tree, CPU, min_keys_saved=0),
        ):
            torch.testing.assert_close(with_gradients(attend(*inputs, 0.3)), dense, rtol=1e-4, atol=1e-5)


def test_masks_grow_with_the_tree_and_not_with_its_square():
    tree = build_tree([np.array([0] * 500 + [n] * 50, dtype=np.int32) for n in range(1, 201)])
    assert sum(tile.mask.numel() for tile in TiledAttention(tree, CPU).tiles) < len(tree.tokens) * 256


@pytest.mark.parametrize(("prefix", "calls", "most_keys"), [(500, 1, 16 * 540), (4000, 2, 2 * 4000 + 16 * 40)])
def test_a_long_prefix_is_not_gathered_for_every_branch(prefix, calls, most_keys):
    tree = build_tree([np.array([0] * prefix + [n] * 40, dtype=np.int32) for n in range(1, 17)])
    made = FlashAttention(tree, CPU).calls
    assert len(made) == calls and sum(len(call.key_nodes) for call in made) <= most_keys


def without_causality(query, key, value, *options, scale):
    return forward_on_cpu(query, key, value, *options[:5], False, scale=scale)


@pytest.mark.parametrize(
    ("kernel", "works"), [(forward_on_cpu, True), (without_causality, False), (flash.flash_forward, False)]
)
def test_a_flash_kernel_that_is_wrong_or_absent_is_refused_with_a_warning(monkeypatch, caplog, kernel, works):
    monkeypatch.setattr(flash, "flash_forward", kernel)
    monkeypatch.setattr(flash, "flash_backward", backward_on_cpu)
    assert attention._flash_works.__wrapped__(CPU, torch.bfloat16, 64) == works
    assert ("failed its check" in caplog.text) != works


def test_the_flash_kernel_is_checked_at_the_models_own_head_size(monkeypatch):
    def wrong_for_wide_heads(query, *others, scale):
        return (without_causality if query.size(-1) > 64 else forward_on_cpu)(query, *others, scale=scale)

    monkeypatch.setattr(flash, "flash_forward", wrong_for_wide_heads)
    monkeypatch.setattr(flash, "flash_backward", backward_on_cpu)
    assert [attention._flash_works.__wrapped__(CPU, torch.bfloat16, size) for size in (64, 128)] == [True, False]
