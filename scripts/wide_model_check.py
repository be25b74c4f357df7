"""Trains, interrupts, resumes, exports and reloads a model with Qwen2.5-7B's widths, vocabulary and untied head.

    python3 scripts/run.py python scripts/wide_model_check.py FOLDER [--layers N] [--device cuda] [--recipe NAME …]

The weights are random and the rows are few, so it needs no download, and with one layer no GPU. It runs the commands
that a user would run, each in a process of its own, and stops at the first check that fails.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from speed.qwen import qwen_7b_config, qwen_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from fctrain import load_run
from fctrain.config.settings import ModelConfig
from fctrain.files import atomically, write_json_lines
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import open_model
from fctrain.models.local.memory import free_memory
from fctrain.runs.digests import adapter_digest
from fctrain.training.stopping import SIGTERM_EXIT_CODE

RECIPES = ("qwen2_5_7b", "qwen2_5_7b_qlora")  # One trains in bf16, and one in NF4.
CITIES = ("Oslo", "北京", "Lima", "Accra", "Perth", "成都")
# The merged model's loss may differ from the adapter's by this share of what training gained.
MERGE_TOLERANCE = 0.05
FEW_STEPS = """
    data.validation_size=1 data.test_size=0 curriculum=mixed sft.rows_per_step=1 runtime.save_steps=1 dpo.rounds=1
    dpo.mining.max_prompts=1 dpo.mining.samples=1 dpo.mining.min_pairs=1 eval.max_new_tokens=2 general_chat.check=false
    general_chat.rows=0
"""


def weather_row(city: str) -> dict[str, Any]:
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": city}}}
    messages = [{"role": "user", "content": f"Weather in {city}?"}, {"role": "assistant", "tool_calls": [call]}]
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}


def save_wide_model(folder: Path, layers: int) -> None:
    config = qwen_7b_config()
    config.update({"num_hidden_layers": layers, "layer_types": config.layer_types[:layers]})
    torch.manual_seed(0)
    with atomically(folder) as scratch:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(scratch, max_shard_size="2GB")
        qwen_tokenizer().save_pretrained(scratch)


def run_command(label: str, words: list[str], interrupt_in: Path | None = None) -> None:
    """Runs a fctrain command, and prints its CPU time and peak memory.

    With `interrupt_in`, the command gets SIGTERM as soon as that run folder has a checkpoint.
    """
    process = subprocess.Popen([sys.executable, "-m", "fctrain", *words], stdout=sys.stderr)
    must_interrupt = interrupt_in is not None
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if must_interrupt and interrupt_in and any(interrupt_in.glob("stages/*/checkpoints/checkpoint-*")):
            os.kill(process.pid, signal.SIGTERM)
            must_interrupt = False
        time.sleep(0.05)
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    expected = SIGTERM_EXIT_CODE if interrupt_in else 0
    require(process.returncode == expected, f"{label} exited with {process.returncode}.")
    print(f"  {label}: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss / 1e6:.1f} GB", flush=True)


@torch.no_grad()
def loss_of_call(model: Any, tokenizer: Any) -> float:
    """Returns the mean loss of one row's call, computed with transformers' own code and the tokenizer's template."""
    row = weather_row(CITIES[0])
    options = {"tools": row["tools"], "return_tensors": "pt"}
    prompt = tokenizer.apply_chat_template(row["messages"][:1], add_generation_prompt=True, **options)["input_ids"][0]
    ids = tokenizer.apply_chat_template(row["messages"], **options)["input_ids"][0, :-1].to(model.device)
    targets = ids[len(prompt) :]
    logits = model.eval()(ids[None, :-1], logits_to_keep=len(targets)).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), targets).item()


def check_reloaded(settings: ModelConfig, adapter: Path, merged: Path, device: torch.device) -> None:
    """Checks that training lowered the loss, and that the merged export has the adapter's loss when it is reloaded.

    All three losses are computed in float32, because in bfloat16 PEFT's layers round away part of so small an update.
    """
    base = open_model(settings, device, tree=False, dtype=torch.float32)
    before = loss_of_call(base.load(), base.tokenizer)
    free_memory()
    trained = loss_of_call(load_with_adapter(base, adapter), base.tokenizer)
    free_memory()
    reloaded = AutoModelForCausalLM.from_pretrained(merged, dtype=torch.float32, device_map={"": device})
    exported = loss_of_call(reloaded, AutoTokenizer.from_pretrained(merged))
    print(f"  loss: {before:.3f} before training, {trained:.3f} with the adapter, {exported:.3f} exported", flush=True)
    require(trained < before, "Training did not lower the loss.")
    require(abs(exported - trained) < MERGE_TOLERANCE * (before - trained), "The export differs from the adapter.")


def check_recipe(recipe: str, root: Path, device: str) -> None:
    print(f"{recipe}:", flush=True)
    shutil.rmtree(root / recipe, ignore_errors=True)
    whole, resumed, merged = (root / recipe / name for name in ("whole", "resumed", "merged"))
    train = ["train", f"recipe={recipe}", f"runtime.device={device}", *FEW_STEPS.split()]
    train += [f"model.name={json.dumps(str(root / 'model'))}", f"data.train={json.dumps(str(root / 'rows.jsonl'))}"]
    run_command("train", [*train, f"run_dir={json.dumps(str(whole))}"])
    run_command("interrupt", [*train, f"run_dir={json.dumps(str(resumed))}"], interrupt_in=resumed)
    run_command("resume", [*train, f"run_dir={json.dumps(str(resumed))}"])
    run = load_run(resumed)
    assert run.adapter
    if device == "cpu":  # A GPU's backward pass adds in an order that varies.
        require(adapter_digest(run.adapter) == adapter_digest(whole / "final"), "The resumed run has another adapter.")
        print("  the resumed run's adapter has the same bytes", flush=True)
    run_command("export", ["export", str(resumed), "--to=merged", "--check=1", f"--out={merged}", f"--device={device}"])
    check_reloaded(run.record.config.model, run.adapter, merged, torch.device(device))
    shutil.rmtree(merged)


def require(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the model and the runs are kept; one layer needs 6 GB")
    parser.add_argument("--layers", type=int, default=1, help="used when the model is made; the real one has 28")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--recipe", nargs="+", default=RECIPES, help="default: %(default)s")
    arguments = parser.parse_args()
    root = arguments.folder.resolve()
    root.mkdir(parents=True, exist_ok=True)
    if not (root / "model").exists():
        save_wide_model(root / "model", arguments.layers)
    write_json_lines(root / "rows.jsonl", map(weather_row, CITIES))
    for recipe in arguments.recipe:
        free_memory()
        check_recipe(recipe, root, arguments.device)


if __name__ == "__main__":
    main()
