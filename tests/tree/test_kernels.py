"""The routines that make a step faster on a CPU, each against the plain computation."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from fctrain.tree import elementwise, heap
from fctrain.tree.layers import use_tree


def random_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def assert_same_with_gradients(fast, plain, inputs):
    def run(function):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        output = function(*(leaf.clone() for leaf in leaves))
        return output, *torch.autograd.grad(output, leaves, random_tensors(output.shape))

    torch.testing.assert_close(run(fast), run(plain))
    with torch.no_grad():
        torch.testing.assert_close(fast(*(tensor.clone() for tensor in inputs)), plain(*inputs))


@pytest.mark.parametrize("size", [0.0, 1e-3, 1.0, 1e3])
def test_rms_norm_equals_torchs(size):
    weight, hidden = random_tensors((8,), (2, 5, 8))
    assert_same_with_gradients(
        lambda tensor: elementwise.rms_norm(tensor * size, weight, 1e-5),
        lambda tensor: functional.rms_norm(tensor * size, (8,), weight, 1e-5),
        [hidden],
    )


def test_swiglu_equals_torchs():
    inputs = random_tensors((5, 8), (5, 8))
    assert_same_with_gradients(elementwise.swiglu, lambda gate, up: functional.silu(gate) * up, inputs)


@pytest.mark.parametrize("rotary", [elementwise.apply_rotary, elementwise._rotary_by_rolling])
def test_the_rotary_embeddings_of_the_cpu_and_of_the_gpu_equal_those_of_transformers(rotary):
    angles, *inputs = random_tensors((2, 5, 4), (2, 5, 4, 8), (2, 5, 2, 8))
    cos, sin = angles.repeat(1, 1, 2).cos(), angles.repeat(1, 1, 2).sin()
    assert_same_with_gradients(
        lambda query, key: torch.cat(rotary(query, key, cos, sin), 2),
        lambda query, key: torch.cat(apply_rotary_pos_emb(query, key, cos, sin, unsqueeze_dim=2), 2),
        inputs,
    )


def test_the_last_layer_runs_its_mlp_only_at_the_output_nodes():
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=10, **shape))
    tokens, nodes = torch.arange(10)[None], torch.tensor([7, 2, 2])
    expected = model.get_decoder()(tokens).last_hidden_state[:, nodes]

    def attend(_layer, query, key, value, scale):
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)

    use_tree(model)
    mlp_tokens = []
    for layer in model.get_decoder().layers:
        layer.mlp.register_forward_pre_hook(lambda _, inputs: mlp_tokens.append(inputs[0].size(1)))
    actual = model.get_decoder()(tokens, attend=attend, output_nodes=nodes, use_cache=False).last_hidden_state
    torch.testing.assert_close(actual, expected)
    assert mlp_tokens == [10, 3]


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="This needs Linux's huge pages.")
@pytest.mark.parametrize(("hidden_bytes", "marked"), [(heap.MIN_HIDDEN_BYTES, True), (1, False)])
def test_only_a_large_pass_marks_the_heap_for_huge_pages(hidden_bytes, marked):
    """This runs in a process of its own, because the settings last. `hg` is the kernel's flag for the mark."""
    code = f"from fctrain.tree import heap; heap.use_huge_pages({hidden_bytes}); print(open('/proc/self/smaps').read())"
    mappings = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    flags = mappings.partition("[heap]")[2].partition("VmFlags:")[2].splitlines()[0].split()
    assert ("hg" in flags) == marked


def test_the_heap_is_left_alone_without_glibc(monkeypatch):
    monkeypatch.setattr(heap.platform, "libc_ver", lambda: ("", ""))
    assert heap._configure_heap.__wrapped__() is None
