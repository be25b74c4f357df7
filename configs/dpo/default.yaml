rounds: 2
beta: 0.1
nll_weight: 0.2 # of the chosen turn's loss, which keeps it from growing less likely

epochs: 1
rows_per_step: 16 # pairs, over all processes
learning_rate: 5.0e-6
scheduler: cosine
warmup: 0.1
optimizer: adamw_torch_fused
weight_decay: 0.0
max_grad_norm: 1.0

mining:
  share: 0.15 # of the training rows, at most, are kept from SFT to be sampled on
  max_prompts: 1000 # a round
  samples: 4 # a prompt
  temperature: 1.0
  pairs_per_prompt: 2
  min_pairs: 128 # with fewer sampled pairs, negatives made by rule fill the round; 0 turns them off
