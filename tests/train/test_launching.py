"""The smoke recipe in real processes: killed and run again, and started by accelerate."""

import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.training import adapter_bytes, read

# Runs the command line, and sends itself SIGKILL just before it would rename a finished file into the named place.
KILLED_AT = """
import os, signal, sys
from fctrain.cli.main import main
place = sys.argv.pop(1)
def watch(event, args):
    if event == "os.rename" and str(args[1]).endswith(place):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main()
"""
KILLS = [
    "sft-single_turn/checkpoints/checkpoint-6/complete.json",
    "sft-multi_turn/replies/000008.json",
    "dpo-1/samples/000008.json",
    "dpo-2/adapter",
]


def run(*words, code=0):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stderr
    return done


def smoke(folder, *overrides):
    return ["train", "recipe=smoke", f"run_dir={folder}", *overrides]


def test_a_run_killed_in_each_kind_of_stage_ends_with_the_same_bytes(tmp_path):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    logs = [run("-c", KILLED_AT, place, *smoke(broken), code=-signal.SIGKILL).stderr for place in KILLS]
    logs.append(run("-m", "fctrain", *smoke(broken)).stderr)
    assert "checkpoint-6, which is incomplete" in logs[1] and "sft:single_turn: continuing after step 4" in logs[1]
    assert "dpo:2: continuing after step 2" in logs[-1]

    run("-m", "accelerate.commands.launch", "--num_processes=1", "-m", "fctrain", *smoke(whole))
    assert adapter_bytes(broken)[0] == adapter_bytes(whole)[0]
    for name in ("metrics.json", "stages/dpo-1/pairs.jsonl", "stages/dpo-1/samples/000008.json"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_two_processes_give_the_losses_and_weights_of_one(fctrain, tmp_path):
    # 25 rows and 9 pairs leave a last step with one row for two processes. Adam would magnify rounding.
    overrides = [
        "data.train=[{path:demo,rows:30}]",
        "dpo.mining.share=0.17",
        "dpo.mining.min_pairs=9",
        "dpo.rounds=1",
        "curriculum=mixed",
        "sft.optimizer=sgd",
        "dpo.optimizer=sgd",
        "runtime.device=cpu",
    ]
    assert fctrain(*smoke(tmp_path / "one", *overrides))[0] == 0
    done = run(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "fctrain",
        *smoke(tmp_path / "two", *overrides),
    )
    assert "2 processes" in done.stderr and "25 rows in 4 steps" in done.stderr and done.stdout.count("Adapter:") == 1
    for stage in ("sft-mixed", "dpo-1"):
        one, two = (tmp_path / name / "stages" / stage for name in ("one", "two"))
        for step, same in zip(read(one / "history.json"), read(two / "history.json"), strict=True):
            assert (same["loss"], same["grad_norm"]) == pytest.approx((step["loss"], step["grad_norm"]), rel=1e-5)
        weights = [load_file(folder / "adapter/adapter_model.safetensors") for folder in (one, two)]
        torch.testing.assert_close(*weights, rtol=1e-5, atol=1e-8)
