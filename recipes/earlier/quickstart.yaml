defaults:
  - override /model: smollm2_135m
  - _self_

adapter: {rank: 64, alpha: 128}
data:
  train: [{path: demo, rows: 520}]
  validation_size: 28
  test_size: 100
stages:
  multi_turn: {replay: 0.3}
  multi_step: {replay: 0.35, learning_rate: 3.0e-4}
sft: {epochs: 1, rows_per_step: 12, learning_rate: 6.0e-4, scheduler: linear, max_grad_norm: 0.1}
dpo:
  rows_per_step: 8
  learning_rate: 2.0e-5
  mining: {share: 0.08, max_prompts: 32, samples: 3, min_pairs: 16}
eval: {max_new_tokens: 96}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 5}
