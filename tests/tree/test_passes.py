"""Running a tree in several passes. tests/training/test_parity.py compares the results with stock TRL's."""

import gc

import numpy as np
import pytest
import torch

from fctrain.chat.encoder import Encoded
from fctrain.training.memory import MemoryEstimator
from fctrain.tree import layers, passes
from fctrain.tree.passes import run_passes
from fctrain.tree.schedule import training_schedule
from tests.trainers import adapted, random_rows


def loss_and_gradient(model, rows, budget, before_pass=lambda _: None):
    model.zero_grad()
    torch.manual_seed(0)
    schedule = training_schedule(rows, budget)
    scores = run_passes(model, schedule, lambda scores: scores.log_probs.sum().backward(), before_pass)
    gradients = [parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad]
    return scores.log_probs.double().sum().item(), torch.cat(gradients)


def long_row(sides):
    """Returns one row of 512 tokens a side, whose second half is trained."""
    rng = np.random.default_rng(0)
    prompt = rng.integers(3, 300, 256)
    all_ids = [np.concatenate([prompt, rng.integers(3, 300, 256)]).astype(np.int32) for _ in range(sides)]
    return tuple(Encoded(ids, np.arange(512) >= 256) for ids in all_ids)


@pytest.mark.parametrize("sides", [1, 2])
def test_saved_activations_follow_the_budget_even_for_one_long_row(open_tiny, sides):
    model = adapted(open_tiny())
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    tokens_by_pass, saved_by_pass = [], []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: tokens_by_pass.append(ids[0].numel()))

    def save(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved_by_pass[-1][storage.data_ptr()] = storage.nbytes()
        return tensor

    def peak_saved_bytes(budget):
        tokens_by_pass.clear()
        saved_by_pass.clear()
        with torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
            loss_and_gradient(model, [long_row(sides)], budget, lambda _: saved_by_pass.append({}))
        assert max(tokens_by_pass) <= budget
        assert sum(tokens_by_pass) == training_schedule([long_row(sides)], budget).computed_tokens
        return max(sum(saved.values()) for saved in saved_by_pass)

    estimator = MemoryEstimator.from_model(model, 4, quantized=False, device="cpu")
    per_token = 4 * estimator.num_layers * estimator.activations_per_layer()
    joined_keys_and_values = 512 * 4 * estimator.num_layers * 2 * estimator.key_size
    for budget in (64, 128):
        assert peak_saved_bytes(budget) < 1.2 * budget * per_token + joined_keys_and_values
    assert peak_saved_bytes(1024) > 3 * peak_saved_bytes(64)


def test_kept_keys_and_values_are_freed_as_the_schedule_says(open_tiny):
    model, rows = adapted(open_tiny()), [long_row(1)]
    kept_tokens = []

    def count_kept(_):
        kept = [found for found in gc.get_objects(generation=0) if type(found) is passes._KeptStates]
        kept_tokens.append(sum(one.states.size(2) for one in kept) / (2 * model.config.num_hidden_layers))

    gc.collect(0)
    gc.disable()  # Nothing may wait for the garbage collector, and all new objects then stay in generation 0.
    try:
        loss_and_gradient(model, rows, 128, count_kept)
        count_kept(None)
    finally:
        gc.enable()
    assert kept_tokens == [0, 127, 255, 383, 383, 255, 127, 0]
    assert training_schedule(rows, 128).peak_kept_tokens() == 383


@pytest.mark.parametrize("checkpointing", [False, True])
def test_with_dropout_the_gradient_is_the_slope_of_the_loss(open_tiny, monkeypatch, checkpointing):
    """It would not be if a trunk's second run drew other masks than its first."""
    monkeypatch.setattr(layers, "MLP_CHUNK_TOKENS", 4)
    model, rows = adapted(open_tiny(), dropout=0.5).train(), [(row,) for row in random_rows(0, 4)]
    if checkpointing:
        model.activation_checkpointing_enable()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    start = torch.nn.utils.parameters_to_vector(parameters).detach()
    loss, gradient = loss_and_gradient(model, rows, 20)

    def loss_after(distance):
        torch.nn.utils.vector_to_parameters(start + distance * gradient / gradient.norm(), parameters)
        return loss_and_gradient(model, rows, 20)[0]

    assert (loss_after(3e-3) - loss_after(-3e-3)) / 6e-3 == pytest.approx(gradient.norm().item(), rel=1e-3)
    assert loss_after(0) == loss != pytest.approx(loss_and_gradient(model.eval(), rows, 20)[0], rel=1e-4)


def test_in_bfloat16_small_passes_are_as_accurate_as_one_pass(open_tiny):
    rows = [(row,) for row in random_rows(0, 6)]
    _, exact = loss_and_gradient(adapted(open_tiny()), rows, 1000)
    model = adapted(open_tiny(dtype="bfloat16"))
    small, whole = ((loss_and_gradient(model, rows, budget)[1] - exact).norm() for budget in (16, 1000))
    assert small < 1.5 * whole


@pytest.mark.parametrize(
    ("model_settings", "adapter_settings"),
    [({"quantization": "nf4"}, {}), ({}, {"train_markers": True}), ({}, {"target_modules": ("v_proj",)})],
)
def test_small_passes_give_the_gradient_of_one_pass(open_tiny, model_settings, adapter_settings):
    base = open_tiny(**model_settings)
    model = adapted(base, **adapter_settings).train()
    # The end-of-turn token, whose embedding may be trained, is in the trunk and is predicted there.
    trunk = np.array([5, base.encoder.end_of_turn_id] * 10, dtype=np.int32)
    rows = [
        (Encoded(np.concatenate([trunk, row.ids]), np.concatenate([np.arange(20) > 14, row.loss_mask])),)
        for row in random_rows(0, 3)
    ]
    (loss, gradient), (whole_loss, whole) = (loss_and_gradient(model, rows, budget) for budget in (12, 1000))
    assert loss == pytest.approx(whole_loss, rel=1e-6)
    assert (gradient - whole).norm() / whole.norm() < 1e-5


def test_activation_checkpointing_keeps_only_each_layers_input(open_tiny):
    def saved_bytes(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: (sizes.append(x.nbytes), x)[1], lambda x: x):
            run_passes(model, training_schedule([(row,) for row in random_rows(0, 12)], 4096))
        return sum(sizes)

    model = adapted(open_tiny()).train()
    without = saved_bytes(model)
    model.activation_checkpointing_enable()
    assert saved_bytes(model) < without / 4
