"""That the benchmark compares equal work. Its times are not judged."""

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
def subject(comparison, tiny_folder):
    from speed.subject import load_subject

    return load_subject(str(tiny_folder), torch.device("cpu"))


@pytest.mark.parametrize("step", [SFT, DPO])
def test_both_trainers_do_the_same_work(comparison, subject, step):
    found = comparison.compare(subject, [[step]], 0, 1e9, comparison.USUAL["cpu"])
    assert found["agrees"] and found["loss_difference"] < 1e-5
    for trainer in (found["fctrain"], found["trl"]):
        tokens = trainer["dataset_tokens_per_second"] * trainer["step_seconds"]
        assert tokens == pytest.approx(sum(len(sequence) for row in step for sequence in row))
    assert found["from_sharing"] > 1


def test_a_trainer_that_skips_a_label_does_not_agree(comparison, subject, monkeypatch):
    run_ours, [(first,), *others] = comparison.run_ours, SFT
    fewer = (Encoded(first.ids, first.loss_mask & (np.arange(len(first)) > 1)),)
    monkeypatch.setattr(
        comparison, "run_ours", lambda subject, _, budget: run_ours(subject, [[fewer, *others]], budget)
    )
    assert not comparison.compare(subject, [[SFT]], 0, 1e9, comparison.USUAL["cpu"])["agrees"]


def test_the_frozen_rows_share_their_tools(comparison, encoder):
    from speed.workloads import WORKLOADS

    [step] = WORKLOADS["own_tools_sft"].steps(1, encoder, None)
    assert len(step) == 16 and min(shared_length(step[0][0].ids, row.ids) for (row,) in step) == 433
