"""`fctrain export`, on a run that has learned one call."""

import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain.chat.dialects.qwen import QWEN
from fctrain.exporting import weights
from fctrain.runs.prompt import read_prompt
from tests.samples import END, FEED, PARALLEL, call_text, checked, user
from tests.trainers import read


@pytest.fixture
def export(fctrain, learned_run, tmp_path):
    def run(target, *flags, run_dir=learned_run, out=tmp_path / "导出 1"):
        return fctrain("export", run_dir, "--to", target, "--out", out, "--check", 1, *flags)

    run.out = tmp_path / "导出 1"
    return run


@pytest.mark.parametrize(
    ("target", "loader"), [("merged", AutoModelForCausalLM), ("adapter", AutoPeftModelForCausalLM)]
)
def test_stock_libraries_call_and_stop_with_nothing_but_the_folder(export, target, loader):
    code, out, _ = export(target, "--json", "--check", 2)
    record = json.loads(out)
    assert (code, record["check"]["same_replies"], record) == (0, 2, read(export.out / "export.json"))
    assert sorted(path.name for path in export.out.iterdir()) == record["files"]
    assert read_prompt(export.out).tools == checked(PARALLEL).tools
    assert len({path.stat().st_mode for path in export.out.iterdir()}) == 1

    tokenizer = AutoTokenizer.from_pretrained(export.out)
    prompt = tokenizer.apply_chat_template(
        [user("Feed the goats.")], [FEED], add_generation_prompt=True, return_tensors="pt"
    )
    ids = loader.from_pretrained(export.out).generate(**prompt, max_new_tokens=80)[0, prompt["input_ids"].size(1) :]
    assert tokenizer.decode(ids) == call_text("goats") + END
    text = tokenizer.apply_chat_template(PARALLEL["messages"], [FEED], tokenize=False)
    assert json.dumps(FEED) in text and text == QWEN.render(checked(PARALLEL)).text
    templates = (
        read(export.out / "tokenizer_config.json")["chat_template"],
        (export.out / "chat_template.jinja").read_text(),
    )
    assert templates == (QWEN.template, QWEN.template)

    card = (export.out / "README.md").read_text()
    assert "| Before this run | 0.0% 0/1 |" in card and "| This adapter | 100.0% 1/1 |" in card
    assert record["commands"][0] in card and record["commands"][0].endswith("--tool-call-parser hermes")


def test_a_merged_export_scores_as_its_run_on_the_runs_own_cases(export, fctrain, learned_run, tmp_path):
    export("merged", "--check", 0)
    out = fctrain("eval", learned_run / "held_out/test.jsonl", "--model", export.out, "--out", tmp_path, "--json")[1]
    assert [(model["passed"], model["cases"]) for model in json.loads(out)["models"]] == [(1, 1)]


@pytest.mark.parametrize("target", ["merged", "gguf"])
def test_no_model_that_is_loaded_asks_the_hub_for_kernels(export, monkeypatch, target):
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("kernels were asked for"))
    assert export(target)[0] == 0


def test_ollama_gets_the_gguf_file_a_template_with_tools_and_no_penalty(export):
    code, out, _ = export("ollama", "--precision", "q8_0", "--name", "goats")
    assert code == 0 and "1 of 1 greedy replies" in out and "ollama create goats -f Modelfile" in out
    lines = (export.out / "Modelfile").read_text().splitlines()
    assert lines[0] == "FROM ./model.gguf" and (export.out / "model.gguf").exists()
    assert {f'PARAMETER stop "{END}"', "PARAMETER repeat_penalty 1", "PARAMETER num_ctx 4156"} <= set(lines)
    assert any("range .Tools" in line for line in lines)


@pytest.mark.parametrize("fault", ["weights", "template"])
def test_an_export_that_is_not_the_adapter_is_not_kept(export, monkeypatch, fault):
    def without_tools(base, folder):
        base.tokenizer.save_pretrained(folder)
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")

    if fault == "weights":
        monkeypatch.setattr(weights, "merged", lambda base, *_: base.load())
    else:
        monkeypatch.setattr(weights, "_write_tokenizer", without_tools)
    code, _, err = export("merged")
    assert code == 1 and "Nothing was written" in err and not export.out.exists()
    assert ("0 of 1 replies" if fault == "weights" else "template") in err


def test_nothing_is_overwritten_unasked_and_never_what_is_not_an_export(export, learned_run):
    assert export("merged", "--check", 0, "--precision", "bfloat16")[0] == 0
    assert AutoModelForCausalLM.from_pretrained(export.out).dtype == torch.bfloat16
    assert "were not compared" in (export.out / "README.md").read_text()
    (export.out / "notes.txt").write_text("mine")
    code, _, err = export("gguf")
    assert code == 2 and "--overwrite" in err and (export.out / "model.safetensors").exists()

    assert export("gguf", "--check", 0, "--overwrite")[0] == 0
    assert {path.name for path in export.out.iterdir()} == {"README.md", "export.json", "model.gguf", "notes.txt"}
    for taken in (learned_run, export.out / "notes.txt"):
        code, _, err = export("gguf", "--overwrite", out=taken)
        assert code == 2 and "neither an empty folder nor an export" in err


def test_a_run_whose_data_is_gone_is_still_checked(export, learned_run, tmp_path):
    moved = shutil.copytree(learned_run, tmp_path / "我的 Run")
    (moved / "run.json").write_text((moved / "run.json").read_text().replace("rows.jsonl", "gone.jsonl"))
    code, out, err = export("adapter", "--json", "--stage", "sft-single_turn", run_dir=moved / "final")
    record = json.loads(out)
    assert (code, record["name"], record["stage"], record["check"]["prompts"]) == (0, "run", "sft:single_turn", 1)
    assert "gone.jsonl" in err and "demo tools" in err
    assert read(export.out / "adapter_config.json")["base_model_name_or_path"] == str(moved / "base")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("merged --precision q8_0", "is for --to gguf"),
        ("adapter --precision float16", "Leave --precision out"),
        ("gguf --stage dpo:9", "It has sft:single_turn"),
        ("ollama --name a;b", "ASCII letters"),
    ],
)
def test_a_bad_flag_is_named(export, words, said):
    code, _, err = export(*words.split())
    assert code == 2 and said in err and not export.out.exists()


def test_only_a_finished_run_is_exported(export, learned_run, tmp_path):
    assert "is not a run folder" in export("gguf", run_dir=tmp_path)[2]
    unfinished = shutil.copytree(learned_run, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json"))
    assert "is not finished" in export("gguf", run_dir=unfinished)[2]
