"""The smoke recipe in real processes: killed and run again, and started by accelerate."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.utils.other import get_free_port
from safetensors.torch import load_file

from fctrain.cli.main import main
from tests.trainers import adapter_bytes, read

SCRIPTS = Path(__file__).parents[2] / "scripts"

# Runs the command line, and sends itself SIGKILL just before it would rename a finished file to the named path, or,
# if the path is a file of answers, just before it would append the ninth.
KILLED_AT = """
import os, signal, sys
from fctrain.cli.main import main
from fctrain.cli.train import _import_the_pipeline
_import_the_pipeline()  # before the hook, which would slow the import down
place, appended = sys.argv.pop(1), []
def watch(event, args):
    if event == "os.kill":
        return
    if event == "open" and str(args[0]).endswith(place) and args[1] == "a":
        appended.append(place)
    if len(appended) == 9 or (event == "os.rename" and str(args[1]).endswith(place) and "rank-" not in place):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main()
"""
KILLS = [
    "sft-single_turn/checkpoints/checkpoint-6/complete.json",
    "sft-multi_turn/replies/rank-0.jsonl",
    "dpo-1/samples/rank-0.jsonl",
    "dpo-2/adapter",
]
# Its second step sends SIGTERM to the launcher, and then takes far longer than the launcher waits.
SLOW_STEP = """
import os, signal, time
from fctrain.cli.main import main
from fctrain.training.trainers import SftTrainer
loss = SftTrainer.batch_loss
def batch_loss(self, *inputs):
    if self.state.global_step == 1:
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(60)
    return loss(self, *inputs)
SftTrainer.batch_loss = batch_loss
raise SystemExit(main())
"""
ONE_PROCESS = "-m", "accelerate.commands.launch", "--num_processes=1"


def run(*words, code=0, program=sys.executable, env=None):
    done = subprocess.run([program, *words], env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stderr
    return done


def smoke(folder, *overrides):
    return ["train", "recipe=smoke", f"run_dir={folder}", *overrides]


def test_a_run_killed_in_each_kind_of_stage_ends_with_the_same_bytes(tmp_path):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    (tmp_path / "slow.py").write_text(SLOW_STEP)
    run(*ONE_PROCESS, tmp_path / "slow.py", *smoke(broken), code=128 + signal.SIGTERM)
    logs = [run("-c", KILLED_AT, place, *smoke(broken), code=-signal.SIGKILL).stderr for place in KILLS]
    logs.append(run("-m", "fctrain", *smoke(broken)).stderr)
    assert "sft:single_turn: continuing after step 1" in logs[0]
    assert "checkpoint-6, which is incomplete" in logs[1] and "sft:single_turn: continuing after step 4" in logs[1]
    assert "dpo:2: continuing after step 2" in logs[-1]

    run(*ONE_PROCESS, "-m", "fctrain", *smoke(whole))
    assert adapter_bytes(broken)[0] == adapter_bytes(whole)[0]
    for name in ("metrics.json", "stages/dpo-1/pairs.jsonl", "stages/dpo-1/samples/rank-0.jsonl"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()


# 25 rows and 9 pairs leave a last step with one row for two processes. Adam would magnify rounding.
UNEVEN = [
    "data.train=[{path:demo,rows:30}]",
    "dpo.mining.share=0.17",
    "dpo.mining.min_pairs=9",
    "dpo.rounds=1",
    "curriculum=mixed",
    "sft.optimizer=sgd",
    "dpo.optimizer=sgd",
    "runtime.device=cpu",
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone") / "run"
    assert main(smoke(folder, *UNEVEN)) == 0
    return folder


def assert_same_training(run_dir, expected):
    for stage in ("sft-mixed", "dpo-1"):
        one, two = (folder / "stages" / stage for folder in (expected, run_dir))
        for step, same in zip(read(one / "history.json"), read(two / "history.json"), strict=True):
            assert (same["loss"], same["grad_norm"]) == pytest.approx((step["loss"], step["grad_norm"]), rel=1e-5)
        weights = [load_file(folder / "adapter/adapter_model.safetensors") for folder in (one, two)]
        torch.testing.assert_close(*weights, rtol=1e-5, atol=1e-8)


def two_processes(config):
    place = "--main_process_ip=127.0.0.1", f"--main_process_port={get_free_port()}"
    return "-m", "accelerate.commands.launch", f"--config_file={SCRIPTS / config}", "--num_processes=2", *place


def test_two_processes_give_the_losses_and_weights_of_one(alone, tmp_path):
    done = run(*two_processes("ddp.yaml"), "-m", "fctrain", *smoke(tmp_path, *UNEVEN))
    assert "2 processes" in done.stderr and "25 rows in 4 steps" in done.stderr and done.stdout.count("Adapter:") == 1
    assert_same_training(tmp_path, alone)


# The second process checks that it holds half of a frozen matrix, and dies as its third step begins.
SECOND_DIES = """
import os, signal
from fctrain.cli.main import main
from fctrain.training.trainers import SftTrainer
step = SftTrainer.training_step
def training_step(self, *inputs):
    if (self.job.distributed.rank, self.state.global_step) == (1, 2):
        weight = self.model.get_decoder().layers[0].mlp.up_proj.base_layer.weight
        print("holds", weight.to_local().numel() / weight.numel(), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, *inputs)
SftTrainer.training_step = training_step
raise SystemExit(main())
"""
# Two nodes, both on this machine.
SLURM = {
    "scontrol": "echo 127.0.0.1; echo 127.0.0.1",
    "srun": 'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!',
    "accelerate": f'env | grep ELASTIC; shift; exec "{sys.executable}" -m accelerate.commands.launch "$@"',
}


def test_a_sharded_run_that_loses_a_process_ends_and_is_finished_on_two_nodes(alone, tmp_path):
    # Small passes, so that the processes have different numbers of them.
    words = smoke(tmp_path / "run", *UNEVEN, "runtime.tokens_per_pass=900", "runtime.activation_checkpointing=true")
    (tmp_path / "dies.py").write_text(SECOND_DIES)
    assert "holds 0.5" in run(*two_processes("fsdp2.yaml"), tmp_path / "dies.py", *words, code=1).stdout

    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {
        "SLURM_JOB_NODELIST": "n[1-2]",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_GPUS_ON_NODE": "1",
        "OMP_NUM_THREADS": "1",
    }
    job |= {"LAUNCH_CONFIG": str(SCRIPTS / "fsdp2.yaml"), "MAIN_PORT": str(get_free_port())}
    job |= {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = run(SCRIPTS / "train.sbatch", *words[1:], program="bash", env=os.environ | job)
    assert "2 processes" in done.stderr and "sft:mixed: continuing after step 2" in done.stderr
    assert "TORCH_ELASTIC_SHUTDOWN_TIMEOUT=290" in done.stdout
    assert_same_training(tmp_path / "run", alone)
