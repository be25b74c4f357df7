# accelerate launch --config_file scripts/ddp.yaml [--num_processes N] -m fctrain train …
#
# Each GPU holds the whole model. The precision is fctrain's model.dtype.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
num_machines: 1
num_processes: 8
use_cpu: false
