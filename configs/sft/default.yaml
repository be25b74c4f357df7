epochs: 2 # may be a fraction
rows_per_step: 32 # over all processes
learning_rate: 1.0e-4
scheduler: cosine # or linear, constant_with_warmup; each stage has a schedule of its own
warmup: 0.05 # a share of the stage's steps
optimizer: adamw_torch_fused # or adamw_torch, adamw_8bit, sgd
weight_decay: 0.0
max_grad_norm: 1.0 # 0 turns clipping off
