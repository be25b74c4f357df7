"""The estimate of generation's memory, against the tensors that a loaded model really holds."""

from dataclasses import replace

import pytest

from fctrain.models.local.adapters import save_adapter
from fctrain.models.local.generation import load_for_generation
from fctrain.training.memory import MemoryEstimator
from tests.trainers import adapted


def bytes_by_storage(model):
    return {weight.untyped_storage().data_ptr(): weight.untyped_storage().nbytes() for weight in model.parameters()}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_generation_on_a_cpu_counts_its_own_copy_of_the_weights(open_tiny, tmp_path, dtype):
    with open_tiny(dtype=dtype).keeping_weights() as base:
        model = adapted(base)
        save_adapter(model, tmp_path)
        estimator = MemoryEstimator.from_model(model, base.dtype.itemsize, quantized=False, device="cpu")
        generating = load_for_generation(base, tmp_path)
        held = bytes_by_storage(base.load()) | bytes_by_storage(generating)
    # In float32 the adapter is merged, and so takes no memory of its own.
    merged_bytes = 4 * estimator.adapter_parameters if dtype == "float32" else 0
    assert estimator.generation_bytes(0) - merged_bytes == pytest.approx(sum(held.values()), rel=0.01)
    assert replace(estimator, device="cuda").generation_bytes(0) == estimator.weight_bytes()
