"""Compares the CUDA code with the plain reference. These tests need a GPU, and scripts/gpu_check.sh runs them."""

import math
import os

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from fctrain.chat.conversation import Assistant, User
from fctrain.chat.model import Request
from fctrain.demo.conversations import demo_conversations
from fctrain.models.local.adapters import save_adapter
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.local.memory import free_memory
from fctrain.training.trainers import DpoTrainer, SftTrainer
from fctrain.tree import attention, decoding, kernels
from fctrain.tree.decoding_graphs import DecodingGraphs
from fctrain.tree.flash import FlashAttention
from fctrain.tree.layout import build_tree
from fctrain.tree.prefix_cache import PrefixCache
from fctrain.tree.tiled import TiledAttention
from fctrain.tree.training_graphs import TrainingGraphs
from tests.trainers import (
    UNCLIPPED,
    adapted,
    encoded_pairs,
    first_step,
    job_for,
    move_from_reference,
    random_pairs,
    random_rows,
    read,
)
from tests.tree.test_graphs import scores_and_gradient

pytestmark = pytest.mark.skipif(not os.environ.get("FCTRAIN_GPU_TESTS"), reason="scripts/gpu_check.sh runs these")
CUDA = torch.device("cuda", 0)


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def forest(prefixes, branches):
    rng = np.random.default_rng(0)
    rows = [
        np.r_[[root] * (prefix - rng.integers(20)), rng.integers(9, 99, rng.integers(1, 80))]
        for root, prefix in enumerate(prefixes)
        for _ in range(branches)
    ]
    return build_tree([ids.astype(np.int32) for ids in rows])


def heads(tree, dtype):
    torch.manual_seed(0)
    drawn = (torch.randn(1, len(tree.tokens), count, 128, device=CUDA).bfloat16() for count in (28, 4, 4, 28))
    return [tensor.to(dtype).transpose(1, 2).requires_grad_() for tensor in drawn]


def attended(attend, tree, dtype):
    query, key, value, gradient = heads(tree, dtype)
    inputs = query[:, :, tree.num_kept :], key, value
    output = attend(*inputs, 0.15)
    return output.detach(), *torch.autograd.grad(output, inputs, gradient[:, :, tree.num_kept :])


def test_the_kernels_pass_their_own_checks():
    assert {attention.attention_back_end(CUDA, torch.bfloat16, size) for size in (16, 64, 128)} == {"flash"}
    assert kernels._compiler_works(CUDA)


@pytest.mark.parametrize(("prefixes", "branches", "calls"), [([500], 16, 1), ([30, 900], 3, 1), ([2000, 700], 16, 2)])
@pytest.mark.parametrize("kept_share", [0, 0.9])
def test_attention_equals_the_dense_mask(prefixes, branches, calls, kept_share):
    whole = forest(prefixes, branches)
    tree = whole.subtree(*np.split(np.arange(len(whole.tokens)), [int(kept_share * (prefixes[0] - 20))]))
    nodes, ends = torch.arange(len(tree.tokens), device=CUDA), torch.tensor(tree.subtree_end, device=CUDA)
    queries = nodes[tree.num_kept :, None]
    mask = (nodes <= queries) & (queries < ends)

    def dense(query, key, value, scale):
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)

    expected, flash = attended(dense, tree, torch.float32), FlashAttention(tree, CUDA)
    assert len(flash.calls) == calls
    assert max(map(error, attended(flash, tree, torch.bfloat16), expected)) < 1e-2
    assert max(map(error, attended(TiledAttention(tree, CUDA), tree, torch.float32), expected)) < 1e-5


def test_a_long_prefix_with_many_branches_takes_little_memory_and_no_host_sync():
    tree = forest([4000], 100)
    attend, (*inputs, gradient) = FlashAttention(tree, CUDA), heads(tree, torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        attend(*inputs, 0.1).backward(gradient)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < 2**30


def sft(base, folder, **runtime):
    return SftTrainer(
        adapted(base), random_rows(0, 24), job_for(base, folder, [list(range(24))], **runtime), UNCLIPPED.sft
    )


def dpo(base, folder, **runtime):
    pairs = encoded_pairs(random_pairs(0))
    trainer = DpoTrainer(
        adapted(base), pairs, job_for(base, folder, [list(range(len(pairs)))], **runtime), UNCLIPPED.dpo
    )
    trainer.reference = trainer.log_probs()
    move_from_reference(trainer.model)
    return trainer


@pytest.mark.parametrize("quantization", [None, "nf4"])
@pytest.mark.parametrize("make", [sft, dpo])
@pytest.mark.parametrize("budget", [16, 150])  # The smaller one cuts the trunks, and the two sides of a pair.
def test_a_step_is_as_near_to_plain_float32_as_plain_bfloat16_is(
    open_tiny, tmp_path, monkeypatch, make, quantization, budget
):
    def step(tree, dtype, **runtime):
        base = open_tiny(tree, device=CUDA, dtype=dtype, quantization=quantization)
        logs, gradient = first_step(make(base, tmp_path, **runtime))
        return logs["loss"], gradient

    loss, gradient = step(False, "float32")
    allowed = 1.5 * error(step(False, "bfloat16")[1], gradient)
    for dtype, smallest_compiled, checkpointing in (
        ("float32", 2**40, False),
        ("bfloat16", 2**40, False),
        ("bfloat16", 1, True),
    ):
        monkeypatch.setattr(kernels, "MIN_COMPILED_ELEMENTS", smallest_compiled)
        found = step(True, dtype, activation_checkpointing=checkpointing, tokens_per_pass=budget)
        assert found[0] == pytest.approx(loss, rel=1e-5 if dtype == "float32" else 1e-2)
        assert error(found[1], gradient) < (1e-5 if dtype == "float32" else allowed)


def test_greedy_replies_equal_those_of_transformers(open_tiny):
    requests = [Request(row.before(1)) for row in demo_conversations(12, "test", 0)]
    bases = [open_tiny(tree, device=CUDA) for tree in (True, False)]
    ours, plain = (LocalModel(base, load_for_generation(base, None), 12, 10**6).reply(requests) for base in bases)
    assert ours == plain


def test_later_turns_and_forked_samples_equal_those_of_transformers(open_tiny):
    prompts = [row.before(1) for row in demo_conversations(4, "test", 0)]
    bases = [open_tiny(tree, device=CUDA) for tree in (True, False)]
    ours, plain = (LocalModel(base, load_for_generation(base, None), 12, 10**6) for base in bases)
    for _ in range(2):
        requests = [Request(prompt, 0.6, f"{n}") for prompt in prompts for n in range(4)]
        assert ours.reply(requests) == plain.reply(requests)
        prompts = [prompt.then(Assistant("Yes."), User("Why?")) for prompt in prompts]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_kept_weights_are_on_the_gpu_once(open_tiny, tmp_path, dtype):
    save_adapter(adapted(open_tiny()), tmp_path)
    with open_tiny(device=CUDA, dtype=dtype).keeping_weights() as base:
        weight_bytes = base.load().get_memory_footprint()
        allocated = []
        for adapter in (tmp_path, None, tmp_path, None):
            model = load_for_generation(base, adapter)
            free_memory()
            allocated.append(torch.cuda.memory_allocated())
            del model
    assert max(allocated) - min(allocated) < 0.9 * weight_bytes


@pytest.mark.parametrize(
    "overrides",
    [
        ["adapter.train_markers=true"],
        ["runtime.cuda_graphs=true", "runtime.tokens_per_pass=32768"],
        ["model.quantization=nf4", "sft.optimizer=adamw_8bit", "dpo.optimizer=adamw_8bit", "adapter.rank=64"],
    ],
)
def test_the_smoke_recipe_in_bfloat16(fctrain, tmp_path, overrides):
    words = "model.dtype=bfloat16", "runtime.activation_checkpointing=true", *overrides
    code, _, err = fctrain("train", "recipe=smoke", f"run_dir={tmp_path}", *words)
    assert code == 0 and "Running on cuda" in err and "warning" not in err, err
    assert read(tmp_path / "metrics.json")["stages"][-1]["first_sigmoid_loss"] == pytest.approx(math.log(2), abs=0.03)
    losses = [step["loss"] for step in read(tmp_path / "stages/sft-single_turn/history.json")]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("quantization", "checkpointing"), [(None, False), (None, True), ("nf4", True)])
def test_steps_from_cuda_graphs_equal_ordinary_ones(open_tiny, monkeypatch, quantization, checkpointing):
    monkeypatch.setattr(kernels, "MIN_COMPILED_ELEMENTS", 1 if checkpointing else 2**40)
    base = open_tiny(device=CUDA, dtype="bfloat16", quantization=quantization)
    model = adapted(base, train_markers=True).train()
    graphs = TrainingGraphs(model, 8192, checkpointing=checkpointing)
    for seed, count in [(0, 4), (1, 4), (2, 40), (3, 1), (0, 4), (2, 40)]:
        rows = random_rows(seed, count)
        (scores, found), (expected_scores, expected) = (scores_and_gradient(model, rows, way) for way in (graphs, None))
        assert error(scores, expected_scores) < 1e-2 and error(found, expected) < 3e-2
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data -= 0.002 * weight.grad.sign()
    assert len(graphs._by_shape) >= 3 and not graphs._recorder.has_failed


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_decoding_from_cuda_graphs_gives_the_ordinary_logits(open_tiny, quantization):
    model = adapted(open_tiny(device=CUDA, dtype="bfloat16", quantization=quantization), train_markers=True).eval()
    prompts = [np.r_[row.ids, number].astype(np.int32) for number, row in enumerate(random_rows(0, 70))]

    def all_logits(graphs):
        seen = []

        def sample(logits, indices, _):
            seen.append(logits.float())
            return torch.tensor([(index + 9) * (index % 12 > len(seen)) for index in indices], device=CUDA)

        decoding.generate(model, prompts, sample, 0, 16, PrefixCache(10**5), graphs)
        return torch.cat(seen)

    graphs = DecodingGraphs(model)
    assert error(all_logits(graphs), all_logits(None)) < 1e-2 and set(graphs._by_rows) == {16, 64}
