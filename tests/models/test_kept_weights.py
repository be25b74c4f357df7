"""A model whose weights are kept behaves as one that is loaded anew, whatever was done with it before."""

import weakref

import pytest
import torch

from fctrain.chat.model import Request
from fctrain.models.local.adapters import load_with_adapter, save_adapter
from fctrain.models.local.generation import LocalModel, load_for_generation
from tests.samples import ONE_CALL, checked
from tests.trainers import adapted, move_from_reference

REQUESTS = [Request(checked(ONE_CALL).before(1), 1.0, f"{n}") for n in range(2)]


@pytest.mark.parametrize(
    "settings", [{"dialect": "chatml"}, {"tree": False}, {"dtype": "bfloat16"}, {"quantization": "nf4"}], ids=str
)
def test_each_adapter_starts_from_the_unchanged_base_model(open_tiny, tmp_path, settings):
    fresh = open_tiny(**settings)
    for seed in (0, 1):
        model = adapted(fresh, seed, train_markers=True)
        move_from_reference(model)
        save_adapter(model, tmp_path / f"{seed}")

    with fresh.keeping_weights() as kept:
        for adapter in (tmp_path / "0", None, tmp_path / "1"):
            modules = [load_for_generation(base, adapter) for base in (kept, fresh)]
            ours, expected = (LocalModel(fresh, module, 4, 10_000).reply(REQUESTS) for module in modules)
            assert ours == expected
            torch.testing.assert_close(modules[0].state_dict(), modules[1].state_dict(), atol=0, rtol=0)
        ours, expected = (load_with_adapter(base, tmp_path / "0").state_dict() for base in (kept, fresh))
        torch.testing.assert_close(ours, expected, atol=0, rtol=0)


def test_the_models_share_memory_until_the_weights_are_released(open_tiny):
    with open_tiny().keeping_weights() as base:
        first, second = base.load(), base.load()
        assert first.lm_head is not second.lm_head
        assert first.lm_head.weight.data_ptr() == second.lm_head.weight.data_ptr()
        storage = weakref.ref(first.model.norm.weight.untyped_storage())
        first.model.norm.weight = second.model.norm.weight = None  # as sharding replaces a layer's weights
        assert storage() is not None
        base.release_weights()
        assert storage() is None
        assert torch.equal(base.load().lm_head.weight, first.lm_head.weight)
