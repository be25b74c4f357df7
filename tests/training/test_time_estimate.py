"""The time that `fctrain plan` estimates, against arithmetic done by hand. No test here depends on a timing."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import fctrain as api
from fctrain.training.memory import MemoryEstimator
from fctrain.training.time_estimate import AnsweredPrompt, DeviceRate, TimeEstimator, TokenCounts

MODEL = MemoryEstimator(
    num_layers=2,
    hidden_size=10,
    intermediate_size=40,
    query_size=10,
    key_size=5,
    vocab_size=100,
    layer_parameters=3000,
    other_parameters=1000,
    adapter_parameters=0,
    element_bytes=4,
    quantized=False,
    device="cpu",
)
CPU = TimeEstimator(MODEL, DeviceRate("cpu", 2.5e-6, "as stated"))  # 40% of this is a million operations a second.
SMALL_RUN = "recipe=smoke", "data.train=[{path:demo,rows:30}]", "dpo.rounds=1"


def layer_parameters(size):
    """Counts the weights in all the decoder layers of a Qwen2 model, from its config.json."""
    width = size["hidden_size"]
    key_width = width * size["num_key_value_heads"] // size["num_attention_heads"]
    # A layer has four attention matrices, three MLP matrices, three biases and two norms.
    weights = width * (2 * width + 2 * key_width + 3 * size["intermediate_size"]) + 3 * width + 2 * key_width
    return size["num_hidden_layers"] * weights


def test_training_time():
    # Forward, linear layers take 2 * (3000 * 100 + 100 * 10 * 20) = 640,000 and attention 4 * 10 * 2 * 500 = 40,000.
    counts = TokenCounts(tokens=100, attended_keys=500, predicted=20)
    assert CPU.training_seconds(counts, steps=5) == pytest.approx(2 * 0.64 + 3 * 0.04)
    assert CPU.training_seconds(counts, steps=5, extra_forward_passes=1) == pytest.approx(1.4 + 0.68)
    assert replace(CPU, devices=2).training_seconds(counts, steps=5) == pytest.approx(0.7)
    half = counts.times(0.5)
    assert CPU.training_seconds(counts, 5, extra_forward_passes=1, forward_only=half) == pytest.approx(2.08 + 0.34)


def test_small_steps_on_a_gpu_take_a_least_time():
    gpu = TimeEstimator(MODEL, DeviceRate("cuda", 500, "as stated"))
    assert gpu.training_seconds(TokenCounts(100, 500, 20), steps=5) == pytest.approx(5 * 2 * 0.008)


def test_generation_time():
    prompts = [AnsweredPrompt(np.array([1, 2, 3], np.int32), 2), AnsweredPrompt(np.array([1, 2, 4], np.int32), 5)]
    # The tree has 4 tokens, which attend to 1 + 2 + 3 + 3 keys. The 7 new tokens attend to their prompts' 3 keys.
    # Each of the 5 decoding steps counts as 16 tokens.
    linear, attention = 2 * (3000 * (4 + 80) + 100 * 10 * 80), 4 * 10 * 2 * (9 + 7 * 3)
    assert CPU.generation_seconds(prompts, batch_size=8) == pytest.approx((linear + attention) / 1e6)
    assert CPU.generation_seconds([], batch_size=8) == 0


def test_a_run_of_one_row_at_a_stated_rate(tiny_folder):
    row = {"messages": [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Good day."}]}
    settings = {"model.name": str(tiny_folder), "data.test_size": 0, "data.validation_size": 0, "dpo.rounds": 0}
    settings |= {"runtime.device": "cpu"}
    plan = api.plan("smoke", data=[row], settings=settings | {"general_chat.check": False}, tflops=0.5)
    [stage], size = plan.stages, json.loads((tiny_folder / "config.json").read_text())
    width, layers = size["hidden_size"], size["num_hidden_layers"]
    linear = 2 * (layer_parameters(size) * stage.computed_tokens + size["vocab_size"] * width * stage.trained_tokens)
    attention = 4 * width * layers * stage.computed_tokens * (stage.tokens + 1) / 2
    assert plan.time.seconds == pytest.approx((2 * linear + 3 * attention) / (0.4 * 0.5e12))
    assert plan.time.tflops_source == "as stated"
    assert api.plan("smoke", data=[row], settings=settings, tflops=0.5).time.seconds > plan.time.seconds


def test_tokens_that_are_computed_a_second_time_cost_only_a_forward_pass(tiny_folder):
    row = {"messages": [{"role": "user", "content": "Hello. " * 60}, {"role": "assistant", "content": "Good day."}]}
    settings = {"model.name": str(tiny_folder), "data.test_size": 0, "data.validation_size": 0, "dpo.rounds": 0}
    whole, cut = (
        api.plan("smoke", data=[row], settings=settings | runtime, tflops=0.5)
        for runtime in ({"runtime.device": "cpu", "runtime.tokens_per_pass": budget} for budget in (4096, 64))
    )
    [stage], size = cut.stages, json.loads((tiny_folder / "config.json").read_text())
    repeated = stage.computed_tokens - whole.stages[0].computed_tokens
    attention = 4 * size["hidden_size"] * size["num_hidden_layers"] * (stage.tokens + 1) / 2
    forward_seconds = repeated * (2 * layer_parameters(size) + attention) / (0.4 * 0.5e12)
    assert repeated > 100
    assert cut.time.seconds - whole.time.seconds == pytest.approx(forward_seconds)


def test_the_kl_penalty_adds_the_same_time_to_every_sft_and_dpo_step(tiny_folder):
    settings = {"model.name": str(tiny_folder), "runtime.device": "cpu"}
    plain, penalized = (
        api.plan("smoke", settings=settings | {"general_chat.kl_weight": weight}, tflops=0.5) for weight in (0, 0.3)
    )
    steps = [getattr(stage, "steps", None) or stage.steps_at_most for stage in plain.stages]
    times = zip(plain.time.stages[1:], penalized.time.stages[1:], steps, strict=True)
    per_step = [(after.training_seconds - before.training_seconds) / count for before, after, count in times]
    assert per_step == pytest.approx([per_step[0]] * len(steps))

    # Four rows go forward twice and backward once. Each has 24 tokens of an answer, after a prompt of under 200.
    size = json.loads((tiny_folder / "config.json").read_text())
    per_token = 3 * 2 * (layer_parameters(size) + size["vocab_size"] * size["hidden_size"]) / (0.4 * 0.5e12)
    assert 4 * 24 * per_token < per_step[0] < 4 * 224 * per_token


def test_every_stage_has_a_time_and_they_add_up(fctrain):
    time = json.loads(fctrain("plan", *SMALL_RUN, "--tflops", "0.01", "--json")[1])["time"]
    base, *sft, dpo = time["stages"]
    assert base["training_seconds"] == 0 and all(stage["training_seconds"] > 0 for stage in (*sft, dpo))
    assert dpo["generation_seconds"] > sft[0]["generation_seconds"] == base["generation_seconds"] > 0
    assert time["seconds"] == pytest.approx(
        sum(s["training_seconds"] + s["generation_seconds"] for s in time["stages"])
    )


def test_the_output_says_where_the_rate_came_from(fctrain, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "on the CPU, as measured on this machine" in fctrain("plan", *SMALL_RUN)[1]
    assert "762 TFLOP/s on each GPU, as recorded for an H200" in fctrain("plan", *SMALL_RUN, "runtime.device=cuda")[1]


def test_pairs_from_a_file_are_timed_without_any_mining():
    reply = [{"role": "assistant", "content": "Good day."}]
    pair = {
        "prompt": [{"role": "user", "content": "Hello."}],
        "chosen": reply,
        "rejected": [reply[0] | {"content": "No"}],
    }
    plan = api.plan("smoke", preferences=[pair], settings={"data.train": [], "dpo.rounds": 1}, tflops=1)
    assert [(stage.name, stage.training_seconds > 0) for stage in plan.time.stages] == [
        ("base", False),
        ("dpo:1", True),
    ]


@pytest.mark.parametrize("tflops", [0, -1, float("nan"), float("inf"), "fast"])
def test_a_rate_must_be_a_positive_number(tflops):
    with pytest.raises(api.FctrainError, match="tflops must be a number"):
        api.plan("smoke", tflops=tflops)
