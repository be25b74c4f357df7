"""Checks that the benchmark gives both trainers the same work. No test here depends on a timing."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fctrain.chat.encoder import Encoded
from fctrain.tree.layout import shared_length
from tests.trainers import encoded_pairs, random_pairs, random_rows

SFT = [(row,) for row in random_rows(0, 4)]
DPO = [(pair.chosen, pair.rejected) for pair in encoded_pairs(random_pairs(0))[:4]]


@pytest.fixture
def comparison(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    from speed import comparison

    monkeypatch.setattr(comparison, "micro_batches", lambda *_: [2])
    return comparison


@pytest.fixture
def benchmark_model(comparison, tiny_folder):
    from speed.model import load_benchmark_model

    return load_benchmark_model(str(tiny_folder), torch.device("cpu"))


@pytest.mark.parametrize("step", [SFT, DPO])
def test_both_trainers_do_the_same_work(comparison, benchmark_model, step):
    found = comparison.compare(benchmark_model, [[step]], 0, 1e9, comparison.DEFAULT_SETTINGS["cpu"])
    assert found["agrees"] and found["loss_difference"] < 1e-5
    for trainer in (found["fctrain"], found["trl"]):
        tokens = trainer["dataset_tokens_per_second"] * trainer["step_seconds"]
        assert tokens == pytest.approx(sum(len(sequence) for row in step for sequence in row))
    assert found["from_sharing"] > 1


def test_a_trainer_that_skips_a_label_does_not_agree(comparison, benchmark_model, monkeypatch):
    run_fctrain, [(first,), *others] = comparison.run_fctrain, SFT
    fewer = (Encoded(first.ids, first.loss_mask & (np.arange(len(first)) > 1)),)
    monkeypatch.setattr(
        comparison,
        "run_fctrain",
        lambda benchmark_model, _, budget: run_fctrain(benchmark_model, [[fewer, *others]], budget),
    )
    assert not comparison.compare(benchmark_model, [[SFT]], 0, 1e9, comparison.DEFAULT_SETTINGS["cpu"])["agrees"]


def test_the_frozen_rows_share_their_tools(comparison, encoder):
    from speed.workloads import WORKLOADS

    [step] = WORKLOADS["own_tools_sft"].steps(1, encoder, None)
    assert len(step) == 16 and min(shared_length(step[0][0].ids, row.ids) for (row,) in step) == 433


@pytest.mark.parametrize(
    ("tokens", "loss", "agrees"), [(1010, 2.0001, True), (800, 2.0, False), (1000, 2.1, False)], ids=str
)
def test_a_peer_that_was_timed_apart_is_merged_and_checked(comparison, tokens, loss, agrees):
    from benchmark import merge

    def part(**result):
        return {"device": "CPU", "dtype": "float32", "workloads": [{"name": "own_tools_sft", **result}]}

    ours = {"step_seconds": 2.0, "steps": [{"tokens": 1000, "loss": 2.0}]}
    peer = {"step_seconds": 16.0, "steps": [{"tokens": tokens, "loss": loss}]}
    parts = [part(peers={"ms-swift": peer}), part(fctrain=ours, trl={"step_seconds": 20.0}, from_sharing=7.0)]
    [result] = merge(parts)["workloads"]
    assert (result["fastest_peer"], result["speedup_over_fastest_peer"]) == ("ms-swift", 8.0)
    assert result["peers"]["ms-swift"]["agrees"] == agrees


def test_the_plain_whole_run_does_what_the_pipeline_does(benchmark_model, tiny_folder, tmp_path):
    from speed.whole_run import compare_whole_run

    tools = tmp_path / "tools.json"
    tools.write_text(json.dumps([{"name": "shout", "parameters": {"properties": {"n": {"type": "integer"}}}}]))
    rows = tmp_path / "rows.jsonl"
    with rows.open("w") as file:
        for number in range(36):
            call = {"type": "function", "function": {"name": "shout", "arguments": {"n": number}}}
            messages = [{"role": "user", "content": f"Shout {number}."}, {"role": "assistant", "tool_calls": [call]}]
            print(json.dumps({"messages": messages}), file=file)
    changes = {"data.train": str(rows), "data.tools": str(tools), "eval.max_new_tokens": 2}
    found = compare_whole_run(str(tiny_folder), benchmark_model, 2, changes)
    assert found["agrees"] and found["trl"]["losses"] == pytest.approx(found["fctrain"]["losses"], rel=1e-4)
    assert (len(found["trl"]["losses"]), found["trl"]["replies"], found["trl"]["samples"]) == (3, 24, 16)
