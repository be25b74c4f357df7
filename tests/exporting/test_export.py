"""`fctrain export` and `fctrain.export`, on a run that has learned one call."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain import FctrainError, load_run
from fctrain import export as export_from_python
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
def test_transformers_and_peft_generate_the_call_from_the_exported_folder_alone(export, target, loader):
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
def test_an_export_that_fails_its_check_is_not_kept(export, monkeypatch, fault):
    def without_tools(base, folder):
        base.tokenizer.save_pretrained(folder)
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")

    if fault == "weights":
        monkeypatch.setattr(weights, "merge_adapter", lambda base, *_: base.load())
    else:
        monkeypatch.setattr(weights, "_write_tokenizer", without_tools)
    code, _, err = export("merged")
    assert code == 1 and "Nothing was written" in err and not export.out.exists()
    assert ("0 of 1 replies" if fault == "weights" else "template") in err


def test_overwrite_is_needed_and_replaces_only_an_earlier_exports_files(export, learned_run):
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


def test_a_stage_of_a_moved_run_is_checked_without_its_data(export, learned_run, tmp_path):
    moved = shutil.copytree(learned_run, tmp_path / "我的 Run")
    (moved / "run.json").write_text((moved / "run.json").read_text().replace("rows.jsonl", "gone.jsonl"))
    code, out, err = export("adapter", "--json", "--stage", "sft-single_turn", run_dir=moved / "final")
    record = json.loads(out)
    assert (code, record["name"], record["stage"], record["check"]["prompts"]) == (0, "run", "sft:single_turn", 1)
    assert "gone.jsonl" not in err
    assert read(export.out / "adapter_config.json")["base_model_name_or_path"] == str(moved / "base")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("merged --precision q8_0", "is for --to gguf"),
        ("adapter --precision float16", "Leave --precision out"),
        ("gguf --stage dpo:9", "It has sft:single_turn"),
        ("ollama --name a;b", "ASCII letters"),
        ("merged --public", "--push-to-hub"),
    ],
)
def test_a_bad_flag_is_named(export, words, said):
    code, _, err = export(*words.split())
    assert code == 2 and said in err and not export.out.exists()


def test_what_the_server_cannot_do_is_said_before_any_weights_are_loaded(export, monkeypatch, tmp_path):
    def load(*_, **__):
        raise FctrainError("The weights were loaded.")

    monkeypatch.setattr("fctrain.models.local.base.BaseLM.load", load)
    assert "Ollama reorders" in export("ollama")[2].partition("The weights were loaded")[0]
    monkeypatch.setattr("fctrain.exporting.ollama.modelfile._path", lambda name: tmp_path / name)
    code, _, err = export("ollama")
    assert code == 2 and "no Ollama template for the qwen dialect" in err and not export.out.exists()


def test_only_a_finished_run_is_exported(export, learned_run, tmp_path):
    assert "is not a run folder" in export("gguf", run_dir=tmp_path)[2]
    unfinished = shutil.copytree(learned_run, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json"))
    assert "is not finished" in export("gguf", run_dir=unfinished)[2]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("adapter/adapter_model.safetensors", lambda content: content[:100]),
        ("adapter/adapter_model.safetensors", lambda content: content[:-4] + bytes(4)),  # It still loads.
        ("adapter/adapter_config.json", lambda content: content.replace(b'"lora_alpha": 8', b'"lora_alpha": 9')),
        ("stage.json", lambda content: content[:20]),
    ],
    ids=["truncated", "other weights", "other settings", "no digests"],
)
def test_a_stage_whose_adapter_has_changed_is_refused_by_name(export, learned_run, tmp_path, file, change):
    run = shutil.copytree(learned_run, tmp_path / "run")
    path = run / "stages/sft-single_turn" / file
    path.write_bytes(change(path.read_bytes()))
    code, _, err = export("adapter", "--stage", "sft:single_turn", run_dir=run)
    assert code == 2 and str(path) in err and "sft:single_turn" in err and not export.out.exists()


def test_the_function_takes_a_run_or_a_path_on_any_thread_and_prints_nothing(learned_run, tmp_path, capsys):
    async def inside_a_loop():
        return export_from_python(load_run(learned_run), "adapter", tmp_path, name="goats", check=1)

    capsys.readouterr()
    first = asyncio.run(inside_a_loop())
    assert (first.path, first.name, first.check.same_replies) == (tmp_path, "goats", 1)
    assert first.scores[first.stage].accuracy == 1 and first.as_dict() == read(tmp_path / "export.json")
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(export_from_python, str(learned_run), "gguf", str(tmp_path), check=0, overwrite=True)
    assert (second.result().precision, second.result().check) == ("float16", None)
    assert sorted(path.name for path in tmp_path.iterdir()) == list(second.result().files)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("run", None),
        ("out", None),
        ("to", "onnx"),
        ("precision", "int4"),
        ("stage", 1),
        ("name", 1),
        ("check", -1),
        ("check", True),
        ("overwrite", "no"),
        ("dtype", torch.float16),
        ("device", "tpu"),
        ("push_to_hub", True),
        ("public", "no"),
    ],
)
def test_the_function_names_a_bad_argument(tmp_path, argument, value):
    with pytest.raises(FctrainError, match=f"^{argument} must be"):
        export_from_python(**{"run": tmp_path, "to": "gguf", "out": tmp_path / "out", argument: value})


def test_the_function_raises_a_file_error_as_its_own(learned_run):
    with pytest.raises(FctrainError, match="Not a directory"):
        export_from_python(learned_run, "adapter", learned_run / "run.json/out")


def test_a_second_export_is_refused_while_the_first_is_writing(export, monkeypatch):
    write_adapter, second = weights.write_adapter, []

    def write_and_then_start_another(*arguments):
        write_adapter(*arguments)
        with ThreadPoolExecutor(1) as pool:
            second.extend(pool.submit(export, "gguf", "--overwrite").result())

    monkeypatch.setattr(weights, "write_adapter", write_and_then_start_another)
    assert export("adapter")[0] == 0
    assert second[0] == 2 and f"Another export or review is writing to {export.out}" in second[2]
    record = read(export.out / "export.json")
    assert (record["to"], record["files"]) == ("adapter", sorted(path.name for path in export.out.iterdir()))
