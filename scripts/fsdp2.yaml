# accelerate launch --config_file scripts/fsdp2.yaml [--num_processes N] -m fctrain train …
#
# In training, each GPU holds a share of the frozen layers. fctrain shards them itself, and reads no other FSDP setting.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_cpu_ram_efficient_loading: false
mixed_precision: "no"
num_machines: 1
num_processes: 8
use_cpu: false
