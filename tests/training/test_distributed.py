"""Training inside a caller's own process, which must be left as it was found."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

from fctrain.errors import FctrainError
from fctrain.training.distributed import DistributedContext, distributed_context
from fctrain.training.trainers import SftTrainer
from tests.trainers import UNCLIPPED, adapted, first_step, job_for, random_rows


@pytest.fixture
def train_one_step(open_tiny, tmp_path):
    """Trains for one step in the given dtype, and returns the gradient."""

    def train(dtype):
        with distributed_context("cpu"):
            base = open_tiny(dtype=dtype)
            trainer = SftTrainer(adapted(base), random_rows(0, 2), job_for(base, tmp_path, [[0, 1]]), UNCLIPPED.sft)
            assert trainer.accelerator.mixed_precision == {"float32": "no", "bfloat16": "bf16"}[dtype]
            return first_step(trainer)[1]

    return train


@pytest.fixture
def callers_accelerator():
    AcceleratorState._reset_state(reset_partial_state=True)
    yield Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def test_one_process_trains_in_two_precisions_and_off_the_main_thread(train_one_step):
    first = train_one_step("float32")
    assert not torch.equal(train_one_step("bfloat16"), first)
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(train_one_step, "float32").result(), first)


def test_the_callers_accelerator_keeps_its_settings(train_one_step, callers_accelerator):
    train_one_step("float32")
    assert callers_accelerator.mixed_precision == "bf16"
    assert callers_accelerator.gradient_accumulation_steps == 4
    assert callers_accelerator.prepare(torch.nn.Linear(2, 2))(torch.ones(2)).shape == (2,)


def test_the_callers_environment_and_random_generators_are_restored(train_one_step, monkeypatch):
    def seed():
        random.seed(7)
        np.random.seed(7)
        torch.manual_seed(7)

    def draw():
        return random.random(), np.random.random(), torch.rand(1).item()

    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    environment = dict(os.environ)
    seed()
    expected = draw()
    seed()
    train_one_step("float32")
    assert draw() == expected
    assert dict(os.environ) == environment


def test_the_callers_process_group_stays_open(tmp_path):
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        with distributed_context("cpu") as distributed:
            assert distributed.gather("own") == ["own"]
        assert dist.is_initialized()
    finally:
        dist.destroy_process_group()


def test_two_runs_at_once_are_refused_and_a_failed_run_allows_the_next():
    with pytest.raises(FctrainError, match="already training"), distributed_context("cpu"), distributed_context("cpu"):
        pass
    with distributed_context("cpu") as distributed:
        assert distributed.is_main


def test_training_sends_no_telemetry(train_one_step, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)  # TRL sends none when this is set.
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda *_, **details: sent.append(details))
    train_one_step("float32")
    assert not sent


def test_an_error_on_the_main_process_is_raised_in_every_process(monkeypatch):
    sent = []

    def gather(context, value):
        sent.append(value)
        return sent

    def refuse():
        raise FctrainError("The folder is taken.")

    monkeypatch.setattr(DistributedContext, "gather", gather)
    for rank in (0, 1):
        with pytest.raises(FctrainError, match="The folder is taken"):
            DistributedContext(torch.device("cpu"), rank, world_size=2).on_main(refuse)
    assert len(sent) == 2


@pytest.fixture
def broadcast_in_two_threads(monkeypatch):
    """Calls `broadcast` as two ranks, with threads in place of processes, and returns each rank's finished future."""
    values, barrier = [None, None], threading.Barrier(2, timeout=30)  # A rank that is left waiting fails the test.

    def gather(context, value):
        values[context.rank] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered

    def broadcast(action):
        contexts = [DistributedContext(torch.device("cpu"), rank, world_size=2) for rank in (0, 1)]
        with ThreadPoolExecutor(2) as pool:
            return [pool.submit(context.broadcast, action) for context in contexts]

    monkeypatch.setattr(DistributedContext, "gather", gather)
    return broadcast


def test_a_broadcast_result_is_made_once_and_arrives_whole(broadcast_in_two_threads, monkeypatch):
    monkeypatch.setattr("fctrain.training.distributed.BROADCAST_BYTES", 100)
    results = iter([list(range(1000)), "a second call"])
    main, other = broadcast_in_two_threads(lambda: next(results))
    assert main.result() == other.result() == list(range(1000))


@pytest.mark.parametrize("error", [FctrainError("There is nothing to train on."), OSError("The disk is full.")])
def test_an_error_in_a_broadcast_is_raised_in_every_process(broadcast_in_two_threads, error):
    def fail():
        raise error

    main, other = broadcast_in_two_threads(fail)
    assert main.exception() is error
    assert isinstance(other.exception(), FctrainError) and str(other.exception()) == str(error)
