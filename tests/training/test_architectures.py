"""Models other than Qwen2, on the prefix tree or off it. test_parity.py compares their training steps with TRL's."""

import math

import pytest
import torch

import fctrain as api
from fctrain.chat.conversation import Conversation, User
from fctrain.chat.model import Request
from fctrain.exporting.options import ExportFormat
from fctrain.exporting.serving import serving_instructions
from fctrain.models.local.adapters import check_adapter, save_adapter
from fctrain.models.local.cuda import why_no_gpu
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.training.memory import MemoryEstimator
from tests.architectures import TEXT_MODELS, save_architecture
from tests.trainers import adapted, read, smoke


@pytest.fixture
def folder_of(open_tiny, tmp_path):
    return lambda model_type: save_architecture(model_type, tmp_path / model_type, open_tiny().tokenizer)


@pytest.mark.parametrize("model_type", TEXT_MODELS)
def test_a_batch_gives_the_replies_that_transformers_gives_each_prompt_alone(open_tiny, folder_of, model_type):
    folder = folder_of(model_type)
    requests = [Request(Conversation((User(text),), ())) for text in ("Hi", "What is the weather like in Oslo?")]
    base, plain = (open_tiny(tree, folder) for tree in (True, False))
    batched = LocalModel(base, load_for_generation(base, None), 5, 10**6).reply(requests)
    alone = LocalModel(plain, load_for_generation(plain, None), 5, 10**6)
    assert batched == [alone.reply([request])[0] for request in requests]
    assert batched[0] != batched[1]


@pytest.mark.parametrize(
    ("model_type", "targets", "attention"),
    [
        ("qwen3_moe", ["q_proj", "gate_proj", "up_proj", "down_proj"], {"tiled", "cpu_flash"}),  # LoRA on the experts
        ("gemma4", "all-linear", {"padded"}),
    ],
)
def test_a_run_trains_both_stages_and_records_its_attention(folder_of, tmp_path, model_type, targets, attention):
    settings = {
        "model.name": str(folder_of(model_type)),
        "adapter.target_modules": targets,
        "curriculum": "mixed",
        "dpo.rounds": 1,
        "data.train": [{"path": "demo", "rows": 14}],
        "sft.epochs": 0.2,
        "dpo.mining.max_prompts": 1,
        "dpo.mining.min_pairs": 2,
        "eval.max_cases": 1,
        "eval.max_new_tokens": 2,
        "general_chat.check": False,
    }
    run = api.train("smoke", tmp_path / "run", settings=settings)
    assert [stage.name for stage in run.stages] == ["base", "sft:mixed", "dpo:1"]
    assert run.stages[-1].first_sigmoid_loss == pytest.approx(math.log(2), abs=1e-4)
    recorded = read(tmp_path / "run/run.json")["attention"]
    assert recorded in attention
    wording = "trained on padded batches" if recorded == "padded" else f"the {recorded} attention back end"
    assert wording in (tmp_path / "run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model_type", "frozen"), [("qwen3_moe", ".mlp."), ("glm4_moe", ".mlp."), ("gemma4", "vision")]
)
def test_all_linear_leaves_out_experts_routers_and_towers(open_tiny, folder_of, model_type, frozen):
    weights = dict(check_adapter(open_tiny(folder=folder_of(model_type)), smoke().adapter).named_parameters())
    trained = [name for name, weight in weights.items() if weight.requires_grad]
    assert any(frozen in name for name in weights) and any("q_proj" in name for name in trained)
    assert [name for name in trained if frozen in name] == []


@pytest.mark.parametrize(("model_type", "serves_the_adapter"), [("qwen3_5", False), ("gemma4", True)])
def test_a_multimodal_model_is_served_as_text_only(open_tiny, folder_of, tmp_path, model_type, serves_the_adapter):
    base = open_tiny(folder=folder_of(model_type))
    save_adapter(adapted(base), tmp_path)
    merged, adapter = (
        serving_instructions(to, base, tmp_path, name="m", revision=None, context_length=9)
        for to in (ExportFormat.MERGED, ExportFormat.ADAPTER)
    )
    assert "--language-model-only" in merged.commands[0]
    has_vllms_names = b"language_model" in (tmp_path / "adapter_model.safetensors").read_bytes()
    assert bool(adapter.commands) == has_vllms_names == serves_the_adapter


def test_the_plan_counts_all_experts_as_memory_and_the_chosen_ones_as_work(open_tiny, folder_of):
    model = check_adapter(open_tiny(folder=folder_of("qwen3_moe")), smoke().adapter)
    estimator = MemoryEstimator.from_model(model, element_bytes=2, quantized=True, device="cuda")
    one_expert = 3 * 32 * 16
    assert estimator.layer_parameters - estimator.active_layer_parameters == 2 * (4 - 2) * one_expert
    quantized = open_tiny(folder=folder_of("qwen3_moe"), quantization="nf4", dtype="bfloat16").load()
    assert quantized.get_decoder().layers[0].mlp.experts.down_proj.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("cuda", "advice"), [(None, "built without CUDA"), ("13.0", "driver 580 or later"), ("12.8", "driver 525 or later")]
)
def test_without_a_gpu_the_error_names_the_build_and_its_driver(fctrain, monkeypatch, tmp_path, cuda, advice):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code, _, err = fctrain("train", "recipe=smoke", f"run_dir={tmp_path}", "runtime.device=cuda")
    assert code == 2 and advice in why_no_gpu() and why_no_gpu() in err
