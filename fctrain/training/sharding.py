"""Sharding the base model's frozen layers over the processes, with FSDP2.

The frozen layers are nearly all of the model. The adapter and its optimizer stay whole in every process. Gradients are
therefore summed and checkpoints written just as without sharding, and a run can be resumed with or without it.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from peft import PeftModel
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from fctrain.chat.encoder import Encoded
from fctrain.training.distributed import DistributedContext
from fctrain.tree.packing import Packing


def shard_frozen_layers(model: PeftModel, distributed: DistributedContext) -> None:
    """Leaves each process with its share of the decoder layers' frozen weights. A layer is gathered while it runs."""
    decoder = model.get_decoder()
    mesh = init_device_mesh(distributed.device.type, (distributed.world_size,))
    frozen = {parameter for parameter in decoder.layers.parameters() if not parameter.requires_grad}
    unsharded = set(model.parameters()) - frozen
    # The decoder itself holds no shards. It is wrapped so that FSDP can prefetch the next layer's.
    for module in (*decoder.layers, decoder):
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=unsharded)


class _NextPass(IntEnum):
    """The kind of pass through a sharded model that a process wants to run next.

    If the processes want different kinds, they all run the one with the lowest value first.
    """

    FORWARD_ONLY = 0
    FORWARD_AND_BACKWARD = 1
    NONE = 2


@dataclass(frozen=True)
class Lockstep:
    """Makes all processes run the same kinds of pass in the same order, which a model sharded with FSDP requires.

    Every process must take part whenever a layer's weights are gathered, in the forward pass and again in the backward
    pass. So a process that has to wait for another's pass runs a dummy pass of the same kind, over one token and with
    its loss multiplied by zero.
    """

    model: PeftModel
    packing: Packing
    distributed: DistributedContext
    enabled: bool  # Without sharding, the processes need not wait for each other.

    def before_pass(self, backward: bool) -> None:
        """Waits until all processes can run the kind of pass that this one needs: forward only, or also backward.

        Meanwhile it runs dummy passes, because the other processes need this one's shards of the weights.
        """
        self._run_fillers_until(_NextPass.FORWARD_AND_BACKWARD if backward else _NextPass.FORWARD_ONLY)

    def finish(self) -> None:
        """Runs dummy passes until the other processes have finished theirs, as they need this one's weight shards."""
        self._run_fillers_until(_NextPass.NONE)

    def _run_fillers_until(self, wanted: _NextPass) -> None:
        while self.enabled and (next_pass := min(self.distributed.gather(wanted))) != wanted:
            filler = Encoded(np.zeros(2, dtype=np.int32), np.array([False, True]))
            backward = next_pass == _NextPass.FORWARD_AND_BACKWARD
            with torch.set_grad_enabled(backward):
                log_probs = self.packing.score(self.model, [filler]).log_probs
                if backward:
                    (0 * log_probs.sum()).backward()
