# These change speed and memory, and the result only by rounding. A run may be continued with other values.
device: auto # or cpu, cuda
tokens_per_pass: 8192 # computed in one forward pass; lower it if training runs out of memory
activation_checkpointing: true
generation_tokens: 131072 # cached while generating; lower it if evaluation or mining runs out of memory
shard_base: false # divide the frozen layers between the processes with FSDP2, as launching with FSDP does
mining_server: null # a vLLM server that samples for DPO in place of these processes; its samples are its own
save_steps: 50
save_replies: 256 # generated replies are saved this many at a time
