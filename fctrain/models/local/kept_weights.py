"""Keeping a base model's weights in memory, so that all the stages of a run load them only once.

PEFT, TRL and FSDP each change the model that they are given, and do not undo it fully. So the loaded model is never
handed out. Each stage gets a copy of its modules, whose parameters are new objects over the same memory. That copy is
quick to make, and whatever a stage does to it is gone with it.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from transformers import PreTrainedModel

from fctrain.models.local.memory import free_memory

# On a CPU, the stages of a model with fewer parameters leave too little behind to be worth a garbage collection each.
MIN_PARAMETERS_TO_COLLECT = 1 << 24


class KeptWeights:
    """Keeps a base model's weights in memory, and gives each stage of a run a new model object that shares them."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._model: PreTrainedModel | None = None
        self._should_collect = device.type != "cpu"

    def model(self, read: Callable[[], PreTrainedModel], *, writable: bool) -> PreTrainedModel:
        """Returns a new base model object over the weights that are in memory. If none are, `read` loads them first.

        The caller must not change the weights unless it passes `writable=True`, which gives it a copy of them. The
        originals are then moved to the host's memory, so that a GPU never holds both.
        """
        if self._should_collect:
            free_memory()
        if self._model is None:
            self._model = read()
            self._should_collect |= self._model.num_parameters() >= MIN_PARAMETERS_TO_COLLECT

        replacements: dict[int, Any] = {}  # What `deepcopy` uses in place of a copy of the object with that id.
        for parameter in self._model.parameters():
            if hasattr(parameter, "quant_state"):  # A 4-bit weight is never written, and is shared as it is.
                replacements[id(parameter)] = parameter
                replacements[id(parameter.quant_state)] = parameter.quant_state
            else:
                parameter.data = parameter.data.to("cpu" if writable else self.device)
                data = parameter.data.to(self.device, copy=writable)
                replacements[id(parameter)] = torch.nn.Parameter(data, parameter.requires_grad)
        return copy.deepcopy(self._model, replacements)

    def release(self) -> None:
        """Stops keeping the base model's weights. Their memory is freed once no model that shares them is in use."""
        if self._model is not None:
            # The modules are in reference cycles, and would hold the weights until the next garbage collection.
            for module in self._model.modules():
                module._parameters.clear()
        self._model = None
