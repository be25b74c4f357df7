"""FSDP2, for the frozen layers alone.

They are nearly all of the model. The adapter and its optimizer stay whole on every process, so gradients are summed
and checkpoints written as without sharding, and a run can go on with or without it.
"""

from peft import PeftModel
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from fctrain.training.distributed import DistributedContext


def shard_frozen_layers(model: PeftModel, distributed: DistributedContext) -> None:
    decoder, mesh = model.get_decoder(), init_device_mesh(distributed.device.type, (distributed.world_size,))
    frozen = {parameter for parameter in decoder.layers.parameters() if not parameter.requires_grad}
    whole = set(model.parameters()) - frozen
    for module in (*decoder.layers, decoder):  # the decoder holds no shards, but prefetches its layers'
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=whole)
