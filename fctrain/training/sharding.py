"""Sharding the base model's frozen layers over the processes, with FSDP2.

The frozen layers are nearly all of the model. The adapter and its optimizer stay whole in every process. Gradients are
therefore summed and checkpoints written just as without sharding, and a run can be resumed with or without it.
"""

from peft import PeftModel
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from fctrain.training.distributed import DistributedContext


def shard_frozen_layers(model: PeftModel, distributed: DistributedContext) -> None:
    """Leaves each process with its share of the decoder layers' frozen weights. A layer is gathered while it runs."""
    decoder = model.get_decoder()
    mesh = init_device_mesh(distributed.device.type, (distributed.world_size,))
    frozen = {parameter for parameter in decoder.layers.parameters() if not parameter.requires_grad}
    unsharded = set(model.parameters()) - frozen
    # The decoder itself holds no shards. It is wrapped so that FSDP can prefetch the next layer's.
    for module in (*decoder.layers, decoder):
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=unsharded)
