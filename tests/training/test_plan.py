import json

import pytest
import torch
from transformers import Qwen3Config

from fctrain.config.compose import RECIPES
from fctrain.training.memory import GIB, MemoryEstimator, training_advice
from fctrain.tree.packing import TREE
from fctrain.tree.schedule import pack
from scripts.speed.qwen import qwen_7b_config
from tests.families import save_tokenizer
from tests.trainers import adapted, random_rows, read, smoke


@pytest.fixture(scope="module")
def qwen_7b(tmp_path_factory, tiny_folder, open_tiny):
    """The real dimensions, and no weights."""
    folder = tmp_path_factory.mktemp("7b")
    qwen_7b_config().save_pretrained(folder)
    open_tiny().tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def plan_7b(fctrain, qwen_7b):
    def plan(recipe, *words):
        data = ["data.train=[{path:demo,rows:20}]"]
        if "agent" in recipe:
            data = ["environment.tasks=train:20", "dpo.mining.max_prompts=4"]
        code, out, err = fctrain("plan", f"recipe={recipe}", f"model.name={qwen_7b}", *data, "--json", *words)
        assert code == 0, err
        return json.loads(out)["memory"]

    return plan


@pytest.mark.parametrize("recipe", [name for name in RECIPES if name.startswith("qwen2_5_7b")])
def test_each_7b_recipe_fits_the_gpu_that_it_is_for(plan_7b, recipe):
    memory = plan_7b(recipe)
    # 7.62 billion weights in 2 bytes, or the layers' 6.53 billion in 0.52; and an adapter of 40 million in 4.
    assert memory["weight_bytes"] / 1e9 == pytest.approx(5.84 if "qlora" in recipe else 15.39, abs=0.02)
    fitting = [device["device_bytes"] / GIB for device in memory["devices"] if device["fits"]]
    assert min(fitting) == (24 if "qlora" in recipe else 80 if "multi_gpu" in recipe else 40)


def test_the_qwen3_recipe_fits_40_gb(fctrain, tmp_path, tiny_folder):
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
    Qwen3Config(vocab_size=151936, num_attention_heads=32, head_dim=128, **sizes).save_pretrained(tmp_path)
    save_tokenizer(tmp_path, "qwen3", tiny_folder)
    code, out, err = fctrain(
        "plan", "recipe=qwen3_8b", f"model.name={tmp_path}", "data.train=[{path:demo,rows:20}]", "--json"
    )
    assert code == 0, err
    memory = json.loads(out)["memory"]
    assert memory["weight_bytes"] / 1e9 == pytest.approx(2 * 8.19 + 4 * 0.044, abs=0.02)
    assert [device["fits"] for device in memory["devices"]] == [False, True, True]


def test_the_suggested_budgets_fit_and_sharding_leaves_more_room(plan_7b):
    [device] = plan_7b("qwen2_5_7b", "--gpu-memory", "24")["devices"]
    suggested = [f"runtime.{key}={value}" for key, value in device["suggested"].items()]
    assert not device["fits"] and plan_7b("qwen2_5_7b", "--gpu-memory", "24", *suggested)["devices"][0]["fits"]
    assert plan_7b("qwen2_5_7b", "--gpu-memory", "12")["devices"][0]["suggested"] is None
    assert plan_7b("qwen2_5_7b", "runtime.shard_base=true", "--processes", "8")["weight_bytes"] < 5e9


def test_a_prefix_longer_than_the_budget_is_shared_and_needs_no_larger_passes(fctrain, qwen_7b, tmp_path):
    def plan(system, *words):
        chat = [("system", system), ("user", "{0} " * 10), ("assistant", "Yes.")]
        rows = ([{"role": role, "content": text.format(n + 100)} for role, text in chat] for n in range(32))
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
        data = f"data.train={tmp_path / 'rows.jsonl'}", "data.validation_size=0", "dpo.rounds=0", "sft.rows_per_step=32"
        data += "curriculum=mixed", "general_chat.rows=0"
        code, out, err = fctrain("plan", "recipe=qwen2_5_7b", f"model.name={qwen_7b}", *data, "--json", *words)
        assert code == 0, err
        return json.loads(out)

    small_passes = "runtime.tokens_per_pass=1024", "--gpu-memory", "80"
    short, long = plan("Be brief.", *small_passes), plan("x" * 6000, *small_passes)
    assert long["longest_row"] > 6000 and long["stages"][0]["sharing"] > 12
    # The long prefix adds only its keys and values (57 KB a token), their float32 gradients, and one layer's copy.
    added = long["memory"]["training_bytes"] - short["memory"]["training_bytes"]
    assert added / 6000 == pytest.approx(57344 * (3 + 1 / 28), rel=0.03)
    assert not long["memory"]["devices"][0]["suggested"]["activation_checkpointing"]


def test_the_plan_is_what_the_run_does(fctrain, tmp_path):
    words = "recipe=smoke", "data.train=[{path:demo,rows:30}]", "dpo.rounds=1", f"run_dir={tmp_path / 'run'}"
    *stages, dpo = json.loads(fctrain("plan", *words, "--json")[1])["stages"]
    assert "sft:multi_turn" in fctrain("plan", *words)[1] and not (tmp_path / "run").exists()
    assert fctrain("train", *words, "eval.max_new_tokens=2")[0] == 0
    for stage in stages:
        history = read(tmp_path / "run/stages" / stage["name"].replace(":", "-") / "history.json")
        assert (stage["steps"], stage["tokens"]) == (len(history), sum(step["num_tokens"] for step in history))
    assert stages[0]["sharing"] > 3
    assert 0 < len(read(tmp_path / "run/stages/dpo-1/history.json")) <= dpo["steps_at_most"]


def test_the_estimate_counts_what_autograd_keeps(open_tiny):
    model, rows, kept = adapted(open_tiny()), random_rows(0, 40), {}
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        scores = TREE.score(model, rows)
    assert scores.log_probs.requires_grad
    size, tokens = MemoryEstimator.from_model(model, 4, False, "cpu"), len(pack(rows).tree.tokens)
    with_and_without = (size.training_bytes(tokens, "sgd", checkpointing=on) for on in (False, True))
    assert next(with_and_without) > next(with_and_without)
    measured = sum(count for place, count in kept.items() if place not in weights)
    assert size.num_layers * size.activations_per_layer() * tokens * 4 == pytest.approx(measured, rel=0.2)


def test_the_out_of_memory_advice_halves_the_budget_until_that_saves_little():
    def advice(budget, tree=True):
        runtime = smoke("runtime.activation_checkpointing=true", f"runtime.tokens_per_pass={budget}").runtime
        return training_advice(runtime, tree=tree)

    assert advice(8192) == "Run again with runtime.tokens_per_pass=4096, and the run continues."
    assert "tokens_per_pass=256," in advice(300)
    assert "tokens_per_pass" not in advice(256) and "nf4" in advice(256)
    assert "still goes through in one pass" in advice(8192, tree=False)


def test_a_large_stage_is_estimated_from_a_sample_of_its_steps(fctrain, monkeypatch):
    words = "plan", "recipe=smoke", "curriculum=mixed", "sft.rows_per_step=4", "dpo.rounds=0", "--json"
    [exact] = json.loads(fctrain(*words)[1])["stages"]
    monkeypatch.setattr("fctrain.training.plan.COUNTED_ROWS", 10)
    monkeypatch.setattr("fctrain.training.plan.SAMPLED_ROWS", 32)
    _, out, err = fctrain(*words)
    [estimated] = json.loads(out)["stages"]
    assert exact["counted_steps"] == exact["steps"] == estimated["steps"] > estimated["counted_steps"] == 8
    assert estimated["tokens"] == pytest.approx(exact["tokens"], rel=0.15)
    assert "estimated from 8 of its" in err
