"""Checks the private parts of other libraries that fctrain depends on, so that an upgrade cannot break them silently.

If a library renames a method that we override, nothing raises: our version is just never called. So the overrides are
found by introspection and compared with the installed libraries. The other private names are listed here by file.
"""

import importlib
import inspect
import pkgutil

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from bitsandbytes.nn import Linear4bit
from transformers import Qwen2Config, Trainer
from trl import DPOTrainer, SFTConfig, SFTTrainer

import fctrain
from fctrain.models.local.adapters import load_with_new_adapter
from fctrain.training.trainers import DpoTrainer, SftTrainer
from tests.trainers import smoke

LIBRARIES = {"accelerate", "bitsandbytes", "peft", "torch", "transformers", "trl"}


def package_of(cls):
    return cls.__module__.partition(".")[0]


def our_subclasses_of_library_classes():
    modules = [module.name for module in pkgutil.walk_packages(fctrain.__path__, "fctrain.")]
    found = set()
    for name in modules:
        if name != "fctrain.__main__":
            for _, cls in inspect.getmembers(importlib.import_module(name), inspect.isclass):
                if package_of(cls) == "fctrain" and LIBRARIES & set(map(package_of, cls.__mro__)):
                    found.add(cls)
    # A base class of ours is checked through its subclasses, which add the library classes that it is mixed with.
    return [cls for cls in found if not found & set(cls.__subclasses__())]


def override_problems(cls):
    """Describes each way in which the overrides in `cls`, and in our classes above it, do not match the libraries."""
    library_classes = [base for base in cls.__mro__ if package_of(base) in LIBRARIES]
    problems = []
    for owner in cls.__mro__:
        if package_of(owner) in LIBRARIES:
            continue
        for name, ours in vars(owner).items():
            if not inspect.isfunction(ours) or name.startswith("__"):
                continue
            theirs = [getattr(base, name) for base in library_classes if name in vars(base)]
            is_marked = getattr(ours, "__override__", False)
            if is_marked and not theirs:
                problems.append(f"{cls.__name__}.{name} overrides a method that the library no longer has.")
            elif theirs and name.startswith("_") and not is_marked:
                problems.append(f"{cls.__name__}.{name} overrides a private method, and must be marked with @override.")
            elif is_marked and not parameters_match(ours, theirs):
                problems.append(f"{cls.__name__}.{name} no longer has the parameters of the library's method.")
    return problems


def named_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def parameters_match(ours, theirs):
    """Whether the library's parameters begin with those that we name, and our method accepts all the rest."""
    # TRL wraps some methods of transformers as (self, *args, **kwargs), so the fullest signature is the real one.
    expected = max(map(named_parameters, theirs), key=len)
    named = named_parameters(ours)
    has_varargs = inspect.getfullargspec(ours).varargs is not None
    return expected[: len(named)] == named and (has_varargs or len(expected) == len(named))


def test_every_override_matches_the_installed_libraries():
    classes = our_subclasses_of_library_classes()
    assert {SftTrainer, DpoTrainer} <= {base for cls in classes for base in cls.__mro__}
    assert [problem for cls in classes for problem in override_problems(cls)] == []


def test_a_method_that_disappears_from_the_library_is_named(monkeypatch):
    monkeypatch.delattr(Trainer, "_get_grad_norm")
    monkeypatch.delattr(DPOTrainer, "_prepare_dataset")
    assert override_problems(DpoTrainer) == [
        f"DpoTrainer.{name} overrides a method that the library no longer has."
        for name in ("_prepare_dataset", "_get_grad_norm")
    ]


@pytest.mark.parametrize("changed", [lambda self, trial, model: None, lambda self, model, grad_norm, extra: None])
def test_a_method_whose_parameters_change_is_named(monkeypatch, changed):
    monkeypatch.setattr(Trainer, "_get_grad_norm", changed)
    [problem] = override_problems(SftTrainer)
    assert problem.startswith("SftTrainer._get_grad_norm no longer has the parameters")


def test_a_new_private_override_must_be_marked():
    class Unmarked(SFTTrainer):
        def _load_rng_state(self, checkpoint):
            pass

    [problem] = override_problems(Unmarked)
    assert problem.startswith("Unmarked._load_rng_state overrides a private method")


def test_the_trainers_attributes_that_we_set_are_still_read(tmp_path):
    """The modules in fctrain/training/trainers/ set these. Setting a renamed attribute would raise nothing."""
    args = SFTConfig(str(tmp_path), use_cpu=True, bf16=False)
    args._n_gpu = 7
    assert args.n_gpu == 7
    for trainer in (SFTTrainer, DPOTrainer):
        assert "self._metrics[mode]" in inspect.getsource(trainer.log)
    assert "self.precompute_ref_logps" in inspect.getsource(DPOTrainer._compute_loss)


@pytest.mark.parametrize("state", [PartialState, AcceleratorState, GradientState])
def test_accelerate_keeps_each_singleton_in_one_dictionary(state):
    """fctrain/training/distributed.py saves and restores these."""
    assert isinstance(state._shared_state, dict)


@pytest.mark.parametrize("name", ["attn_implementation", "experts_implementation"])
def test_a_model_config_keeps_its_implementations_in_private_attributes(name):
    """fctrain/models/local/loading.py resets both, and fctrain/tree/layers.py sets the first."""
    assert getattr(Qwen2Config(**{name: "eager"}), f"_{name}") == "eager"


def test_bitsandbytes_still_has_the_switch_for_repacking_on_a_cpu():
    """fctrain/models/local/base.py turns it off, but only on the layers that have it."""
    assert "self.support_avx512bf16_for_cpu" in inspect.getsource(Linear4bit.forward)


def test_pefts_layers_have_the_attributes_that_the_tree_reads(open_tiny):
    """fctrain/tree/projections.py reads the first group, and fctrain/tree/head.py and adapters.py the second."""
    model = load_with_new_adapter(open_tiny(dialect="chatml"), smoke("adapter.target_modules=[q_proj]").adapter, 0)
    lora, tokens = model.get_decoder().layers[0].self_attn.q_proj, model.get_output_embeddings().token_adapter
    for name in ("lora_A", "lora_B", "r", "scaling", "lora_bias", "lora_dropout"):
        assert "default" in getattr(lora, name), name
    assert not (lora.lora_variant or lora.merged or lora.disable_adapters)
    assert len(tokens.trainable_tokens_delta["default"]) == len(tokens.token_indices["default"]) > 0
    assert isinstance(lora.base_layer, torch.nn.Linear) and isinstance(tokens.base_layer, torch.nn.Linear)


FLASH_OPTIONS = "cum_seq_q cum_seq_k max_q max_k dropout_p is_causal"


@pytest.mark.parametrize(
    ("operator", "positional", "keywords", "outputs"),
    [
        # fctrain/tree/flash.py
        ("aten._flash_attention_forward.default", f"query key value {FLASH_OPTIONS} return_debug_mask", {"scale"}, 5),
        (
            "aten._flash_attention_backward.default",
            f"grad_out query key value out logsumexp {FLASH_OPTIONS} rng_state unused",
            {"scale"},
            3,
        ),
        # fctrain/tree/tiled.py
        ("aten._softmax_backward_data.out", "grad_output output dim input_dtype", {"grad_input"}, 1),
        # fctrain/tree/cpu_flash.py
        (
            "aten._scaled_dot_product_flash_attention_for_cpu.default",
            "query key value dropout_p is_causal",
            {"attn_mask", "scale"},
            2,
        ),
        (
            "aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
            "grad_out query key value out logsumexp dropout_p is_causal",
            {"attn_mask", "scale"},
            3,
        ),
        # fctrain/tree/elementwise.py
        ("aten.silu_backward.default", "grad_output self", set(), 1),
        # fctrain/models/local/cpu_weights.py
        ("mkldnn._reorder_linear_weight.default", "self batch_size", set(), 1),
        # fctrain/tree/kernels.py
        ("mkldnn._linear_pointwise.default", "X W B attr scalars algorithm", set(), 1),
        ("mkldnn._linear_pointwise.binary", "X other W B attr", set(), 1),
    ],
)
def test_torchs_private_operators_take_the_arguments_that_we_pass(operator, positional, keywords, outputs):
    namespace, name, overload = operator.split(".")
    if namespace == "mkldnn" and not torch.backends.mkldnn.is_available():
        pytest.skip("This build of torch has no oneDNN, so fctrain does not call it.")
    schema = getattr(getattr(getattr(torch.ops, namespace), name), overload)._schema
    assert [argument.name for argument in schema.arguments if not argument.kwarg_only] == positional.split()
    assert keywords <= {argument.name for argument in schema.arguments}
    assert len(schema.returns) == outputs
