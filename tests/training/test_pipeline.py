"""Whole runs of the tiny model, through the command line."""

import json
import math
import os
import re
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from fctrain import Agent
from fctrain.chat.dialects.qwen import QWEN
from fctrain.cli.main import main
from fctrain.models.local.base import BaseLM
from fctrain.models.local.generation import LocalModel
from fctrain.runs.folder import RunFolder
from fctrain.runs.prompt import read_prompt
from fctrain.training import scoring
from fctrain.training.trainers import SftTrainer
from fctrain.tree import decoding
from tests.samples import (
    GOATS_OVER_HENS,
    ONE_CALL,
    PARALLEL,
    TWO_REQUESTS,
    call_text,
    checked,
    feeds,
    json_lines,
    row,
    says,
    user,
    write_rows,
)
from tests.trainers import adapter_bytes, read

ROWS = [
    *(row(user(f"<script>喂 {n}</script>"), feeds(f"{n}") if n % 3 else says("No.")) for n in range(30)),
    TWO_REQUESTS,
]
SMALL = ["recipe=smoke", "eval.max_new_tokens=4", "dpo.mining.min_pairs=4"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert (
        main(["train", *SMALL, f"data.train={write_rows(folder / 'rows.jsonl', ROWS)}", f"run_dir={folder / 'run'}"])
        == 0
    )
    return folder / "run"


@pytest.fixture
def train(fctrain, tmp_path):
    def run(*overrides, rows=ROWS):
        data = write_rows(tmp_path / "数据 (1).jsonl", rows)
        return fctrain("train", *SMALL, f"data.train={data}", f"run_dir={tmp_path / 'run'}", *overrides)

    return run


def test_a_finished_run_holds_its_results(finished):
    stages = read(finished / "metrics.json")["stages"]
    assert [stage["name"] for stage in stages] == ["base", "sft:single_turn", "sft:multi_turn", "dpo:1", "dpo:2"]
    assert all(stage["first_sigmoid_loss"] == pytest.approx(math.log(2), abs=1e-5) for stage in stages[-2:])
    pairs = json_lines((finished / "stages/dpo-1/pairs.jsonl").read_text())
    assert len(pairs) == stages[-2]["pairs"]["total"] and all(pair["verdict"]["failure"] for pair in pairs)
    keys = {"format_version", "libraries", "fingerprints", "config", "dtype", "attention", "earlier_readers"}
    assert read(finished / "run.json").keys() == keys
    report = (finished / "report.html").read_text()
    assert report.count("<polyline") == 4 and "喂" in report and "<script>喂" not in report
    assert "sft:multi_turn against sft:single_turn" in report and "95% interval" in report


@pytest.mark.parametrize("overrides", [["adapter.train_markers=true"], ["packing=none", "model.quantization=nf4"]])
def test_a_run_loads_the_base_model_once_and_leaves_its_weights_as_they_were(train, monkeypatch, overrides):
    load_from, loads = BaseLM.load_from, []

    def recording_load(*arguments, **options):
        model = load_from(*arguments, **options)
        loads.append([(weight, weight.data.clone()) for weight in model.parameters()])
        return model

    monkeypatch.setattr(BaseLM, "load_from", recording_load)
    assert train("dpo.rounds=1", *overrides)[0] == 0
    [weights] = loads
    assert all(torch.equal(weight.data, original) for weight, original in weights)


def test_each_saved_batch_starts_with_an_empty_cache_as_it_would_after_a_resume(train, monkeypatch):
    reply, capacities = LocalModel.reply, []

    def recording_reply(model, requests):
        capacities.append(model.cache.capacity)
        if len(capacities) == 2:
            raise KeyboardInterrupt
        return reply(model, requests)

    monkeypatch.setattr(LocalModel, "reply", recording_reply)
    train("runtime.save_replies=1")
    assert capacities == [0, 0]


def test_the_agent_finds_the_prompt_that_was_trained(finished, tmp_path):
    prompt = read_prompt(shutil.copytree(finished / "final", tmp_path / "moved"))
    assert (prompt.system, prompt.tools) == ("", checked(ONE_CALL).tools)
    assert Agent(finished, []).messages == []  # with no default system prompt


def test_the_final_folder_opens_with_stock_libraries_and_renders_what_was_trained(finished):
    model = AutoPeftModelForCausalLM.from_pretrained(finished / "final")
    assert any(parameter.any() for name, parameter in model.named_parameters() if "lora_B" in name)
    tokenizer = AutoTokenizer.from_pretrained(finished / "final")
    text = tokenizer.apply_chat_template(PARALLEL["messages"], PARALLEL["tools"], tokenize=False)
    assert (text, tokenizer.eos_token) == (QWEN.render(checked(PARALLEL)).text, QWEN.end_of_turn)


def test_a_moved_run_with_moved_data_and_other_runtime_settings_is_the_same_run(finished, train, tmp_path):
    shutil.copytree(finished, tmp_path / "run")
    code, out, err = train("runtime.tokens_per_pass=99", "packing=none")
    assert code == 0 and "dpo:2" in out and "Continuing" in err and "steps" not in err
    assert adapter_bytes(tmp_path / "run") == adapter_bytes(finished)


def test_a_runs_config_is_a_recipe_for_it(finished, fctrain):
    code, _, err = fctrain("train", f"recipe={finished / 'config.yaml'}")
    assert code == 0 and "Continuing" in err


def test_a_change_that_alters_results_is_refused_by_name(finished, train, tmp_path):
    shutil.copytree(finished, tmp_path / "run")
    code, _, err = train("dpo.beta=0.3")
    assert code == 2 and "dpo.beta was 0.1, and is now 0.3" in err
    code, _, err = train(rows=[*ROWS[:-1], row(*TWO_REQUESTS["messages"][:-1], feeds("ducks"))])
    assert code == 2 and "data (train rows) changed" in err


def test_a_folder_that_is_in_use_or_is_not_a_run_is_refused(train, tmp_path):
    with RunFolder(tmp_path / "run").locked():
        code, _, err = train()
    assert code == 2 and "Another run is using" in err
    code, _, err = train(f"run_dir={tmp_path}")
    assert code == 2 and "is not a run" in err


def test_a_run_with_no_row_that_fits_ends_before_step_one_and_can_be_corrected(train, tmp_path):
    code, _, err = train("model.max_length=16", rows=[ONE_CALL])
    assert code == 2 and "nothing to train on" in err and "window of 16" in err
    assert [line["code"] for line in json_lines((tmp_path / "run/dropped.jsonl").read_text())] == ["too_long"]
    assert train(rows=[ONE_CALL])[0] == 0


def test_a_round_without_pairs_ends_the_rounds(train, tmp_path):
    code, _, err = train("dpo.mining.min_pairs=0", "eval.max_new_tokens=1")
    assert code == 0 and "dpo:1 has no pairs" in err
    assert read(tmp_path / "run/metrics.json")["final"] == "sft:multi_turn"


def test_a_round_that_lowers_validation_is_kept_but_not_promoted(train, tmp_path, monkeypatch):
    # Validation, then test, for the base, the SFT stage and three rounds. Test would rank the rounds the other way.
    accuracies, score = iter([0.1, 0.5, 0.6, 0.4, 0.5, 0.9, 0.7, 0.3, 0.6, 1.0]), scoring.summarize
    monkeypatch.setattr(scoring, "summarize", lambda *arguments: replace(score(*arguments), accuracy=next(accuracies)))
    code, _, err = train("curriculum=mixed", "dpo.rounds=3")
    run = tmp_path / "run"
    assert [stage["promoted"] for stage in read(run / "metrics.json")["stages"]] == [True, True, False, True, False]
    assert adapter_bytes(run)[0] == (run / "stages/dpo-2/adapter/adapter_model.safetensors").read_bytes()
    assert (run / "stages/dpo-3/adapter").is_dir()
    assert code == 0 and "The final model (30.0%) is below the base model (50.0%)" in err


def test_ratings_train_on_top_of_an_earlier_run(finished, train, tmp_path):
    ratings = write_rows(tmp_path / "pairs.jsonl", [GOATS_OVER_HENS | {"rated": True}])
    overrides = [
        f"init_from={finished}",
        "data.train=null",
        "curriculum=none",
        f"data.preferences={ratings}",
        "dpo.rounds=1",
    ]
    code, _, err = train(*overrides, "adapter.rank=2")
    assert code == 2 and "adapter.rank=4" in err
    assert train(*overrides)[0] == 0
    [step] = read(tmp_path / "run/stages/dpo-1/history.json")
    assert step["loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert adapter_bytes(tmp_path / "run")[0] != adapter_bytes(finished)[0]


def test_the_model_learns_to_call_and_stop(train, tmp_path):
    test = write_rows(tmp_path / "test.jsonl", [row(user("Feed the goats!"), feeds("goats"))])
    overrides = ["adapter.rank=16", "sft.epochs=80", "sft.rows_per_step=1", "dpo.rounds=0", "eval.max_new_tokens=60"]
    assert train(*overrides, f"data.test={test}", "runtime.save_steps=99", rows=[ONE_CALL])[0] == 0
    assert [stage["accuracy"] for stage in read(tmp_path / "run/metrics.json")["stages"]] == [0, 1]
    assert read(tmp_path / "run/stages/sft-single_turn/results.jsonl")["output"] == call_text("goats")


def test_a_multirun_keeps_each_run_in_its_own_folder(train, tmp_path):
    code, out, _ = train("--multirun", "packing=tree,none", "dpo.rounds=1", "curriculum=mixed")
    assert code == 0 and re.search(r"packing=none .* 0 fixed, 0 broken, p = 1.000", out)
    for stage in ("sft-mixed", "dpo-1"):
        tree, plain = (read(tmp_path / f"run/packing={p}/stages/{stage}/history.json") for p in ("tree", "none"))
        assert [step["loss"] for step in tree] == pytest.approx([step["loss"] for step in plain], rel=1e-4)


def test_bfloat16_with_activation_checkpointing_goes_through(train, tmp_path):
    assert train("model.dtype=bfloat16", "runtime.activation_checkpointing=true", "dpo.rounds=1")[0] == 0
    assert read(tmp_path / "run/metrics.json")["stages"][-1]["first_sigmoid_loss"] == pytest.approx(
        math.log(2), abs=0.02
    )


def test_the_smoke_recipe_passes_with_nf4_on_both_paths(train, tmp_path):
    assert train("--multirun", "packing=tree,none", "model.quantization=nf4", "dpo.rounds=1")[0] == 0
    for stage in ("sft-single_turn", "dpo-1"):
        tree, plain = (read(tmp_path / f"run/packing={p}/stages/{stage}/history.json") for p in ("tree", "none"))
        assert [step["loss"] for step in tree] == pytest.approx([step["loss"] for step in plain], rel=1e-4)


def test_out_of_memory_names_the_setting_and_the_run_goes_on_with_it(train, monkeypatch):
    run_batch, generate = SftTrainer.run_batch, decoding.generate

    def small_training(trainer, *arguments):
        if trainer.state.global_step == 2 and trainer.job.runtime.tokens_per_pass > 4096:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.")
        return run_batch(trainer, *arguments)

    monkeypatch.setattr(SftTrainer, "run_batch", small_training)
    monkeypatch.setattr(decoding, "generate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    code, _, err = train("dpo.rounds=0")
    assert code == 2 and "base evaluation ran out of memory. Run again with runtime.generation_tokens=65536" in err
    monkeypatch.setattr(decoding, "generate", generate)
    code, _, err = train("dpo.rounds=0")
    assert code == 2 and "sft:single_turn ran out of memory" in err and "runtime.tokens_per_pass=4096" in err
    code, _, err = train("dpo.rounds=0", "runtime.tokens_per_pass=4096")
    assert code == 0 and "continuing after step 2" in err


def test_a_full_disk_is_foretold_and_named_and_loses_nothing(finished, train, tmp_path, monkeypatch):
    save = torch.save

    def save_until_full(value, path, **options):
        return save(value, "/dev/full" if "checkpoint-2" in os.fspath(path) else path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_until_full)
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        code, _, err = train("runtime.save_steps=1")
    assert code == 2 and err.index("only 0.0 MB are free") < err.index("base: validation")
    assert "Cannot write step 2's checkpoint" in err and "Make room" in err
    code, _, err = train("runtime.save_steps=1")
    assert code == 0 and "continuing after step 1" in err
    assert adapter_bytes(tmp_path / "run")[0] == adapter_bytes(finished)[0]


def test_drills_add_to_each_step_and_to_the_held_out_cases(fctrain, tmp_path):
    words = "recipe=smoke", "data.train=[{path: demo, rows: 40}]", "run_dir=unused", "--json"
    plain, drilled = (json.loads(fctrain("plan", *words, f"drills={name}")[1]) for name in ("none", "generalist"))
    assert plain["stages"][0]["steps"] == drilled["stages"][0]["steps"]
    assert plain["stages"][0]["trained_tokens"] < drilled["stages"][0]["trained_tokens"]
    assert plain["rows"]["mining"] < drilled["rows"]["mining"]


def test_sigterm_outside_training_ends_the_run_at_once(train, monkeypatch):
    monkeypatch.setattr(decoding, "generate", lambda *_: signal.raise_signal(signal.SIGTERM))
    code, _, err = train()
    assert code == 143 and "The same command continues the run" in err


def test_real_chinese_data_goes_through(train, tmp_path, public_data):
    source = public_data / "glaive/glaive_toolcall_zh_demo.json"
    code, _, err = train(f"data.train=[{{path:{source},rows:40}}]", "data.on_error=drop", "dpo.rounds=1")
    assert code == 0 and "invalid_arguments" in err
    assert read(tmp_path / "run/metrics.json")["stages"][-1]["name"] == "dpo:1"
