"""The padding and the fixed tensors of the CUDA graphs. Threads stand in for the graphs; tests/gpu has real ones."""

import queue
import threading

import numpy as np
import pytest
import torch

from fctrain.models.local.generation import load_for_generation
from fctrain.tree import capture, decoding, flash
from fctrain.tree.decoding_graphs import DecodingGraphs
from fctrain.tree.passes import run_passes
from fctrain.tree.prefix_cache import PrefixCache
from fctrain.tree.schedule import training_schedule
from fctrain.tree.training_graphs import TrainingGraphs
from tests.trainers import adapted, random_rows
from tests.tree.test_attention import backward_on_cpu, forward_on_cpu


@pytest.fixture
def recordings(monkeypatch):
    """A replay runs the recorded work again up to its next cut, so it sees only what is in the fixed tensors."""
    recorded = []

    def record(_, work):
        cuts, go, done = [], queue.Queue(), queue.Queue()
        work(lambda: cuts.append(None))

        def run():
            try:
                work(lambda: (done.put(None), go.get()))
            finally:
                done.put(None)

        def first():
            threading.Thread(target=run, daemon=True).start()
            done.get()

        recorded.append(work)
        return [first] + [lambda: (go.put(None), done.get())] * len(cuts)

    monkeypatch.setattr(capture.Recorder, "_record", record)
    monkeypatch.setattr(flash, "flash_forward", forward_on_cpu)
    monkeypatch.setattr(flash, "flash_backward", backward_on_cpu)
    return recorded


def scores_and_gradient(model, rows, graphs=None):
    model.zero_grad()
    schedule = training_schedule([(row,) for row in rows], 4096)
    scores = run_passes(model, schedule, lambda scores: scores.log_probs.sum().backward(), graphs=graphs)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return scores.log_probs.detach(), torch.cat([weight.grad.flatten() for weight in weights])


@pytest.mark.parametrize("checkpointing", [False, True])
def test_padded_steps_give_the_scores_and_gradients_of_ordinary_ones(open_tiny, recordings, checkpointing):
    model = adapted(open_tiny(), train_markers=True).train()
    graphs = TrainingGraphs(model, 1024, checkpointing=checkpointing)
    steps = [random_rows(seed, count) for seed, count in [(0, 4), (1, 4), (2, 14), (3, 1), (0, 4), (4, 40)]]
    for rows in steps:
        found, expected = (scores_and_gradient(model, rows, way) for way in (graphs, None))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data -= 0.001 * weight.grad.sign()
    # The second and fifth steps reuse graphs. The third starts a new pool, and the last is too large for a graph.
    assert len(recordings) == 3


def test_a_failed_recording_warns_once_and_training_goes_on(open_tiny, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(capture.Recorder, "_record", fail)
    model, rows = adapted(open_tiny()).train(), random_rows(0, 4)
    graphs = TrainingGraphs(model, 1024, checkpointing=False)
    for _ in range(2):
        assert torch.equal(scores_and_gradient(model, rows, graphs)[1], scores_and_gradient(model, rows)[1])
    assert caplog.text.count("could not be recorded") == 1


def test_decoding_gives_the_same_replies_as_its_rows_finish(open_tiny, recordings):
    model = load_for_generation(open_tiny(), None)
    prompts = [np.r_[row.ids, number].astype(np.int32) for number, row in enumerate(random_rows(0, 20))]

    def replies(graphs):
        steps = iter(range(99))

        def sample(logits, indices, rows):
            step = next(steps)
            return logits[:, 1:].argmax(-1).add(1)[rows] * torch.tensor([index % 6 > step for index in indices])

        return decoding.generate(model, prompts, sample, 0, 8, PrefixCache(10**4), graphs)

    assert replies(DecodingGraphs(model)) == replies(None)
    assert len(recordings) == 1
