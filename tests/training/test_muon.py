"""The Muon optimizer."""

import pytest
import torch

from fctrain.models.local.adapters import load_with_new_adapter
from fctrain.training.trainers import SftTrainer
from fctrain.training.trainers.muon import MOMENTUM, Muon
from tests.trainers import job_for, random_rows, smoke


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 16)])
def test_it_takes_the_steps_of_torchs_muon_up_to_that_ones_rounding(shape):
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(shape, generator=generator)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizers = [
        Muon([ours], lr=0.1, weight_decay=0.1),
        torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        ours.grad = torch.randn(shape, generator=generator)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()


def test_a_matrix_with_a_zero_gradient_stays_as_it_is():
    """LoRA's A has one in the first step, because B starts at zero."""
    matrix = torch.nn.Parameter(torch.ones(4, 6))
    matrix.grad = torch.zeros(4, 6)
    Muon([matrix], lr=0.1).step()
    assert matrix.eq(1).all()


def test_a_trainer_gives_it_the_settings_and_every_trained_weight(open_tiny, tmp_path):
    config = smoke("sft.optimizer=muon", "sft.learning_rate=0.02", "sft.weight_decay=0.3", "adapter.train_markers=true")
    base = open_tiny()
    model = load_with_new_adapter(base, config.adapter, 0)
    trainer = SftTrainer(model, random_rows(0, 2), job_for(base, tmp_path, [[0], [1]]), config.sft)
    trainer.train()
    optimizer = trainer.optimizer.optimizer
    assert isinstance(optimizer, Muon) and len(optimizer.state) == len(trainer.adapter_parameters)
    assert (optimizer.defaults["lr"], optimizer.param_groups[0]["weight_decay"]) == (0.02, 0.3)
