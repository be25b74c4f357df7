# fctrain train recipe=shop run_dir=runs/shop
#
# SmolLM2-135M-Instruct learns the built-in shop, on a CPU or a GPU. It is scored on whole tasks, with phrasings, values
# and combinations of requests that it was not trained on.
defaults:
  - override /model: smollm2_135m
  - _self_

adapter: {rank: 64, alpha: 128}
environment:
  name: shop
  tasks: train:600
data:
  validation_size: 50
  test_size: 100
sft: {epochs: 1, rows_per_step: 8, optimizer: muon, learning_rate: 4.0e-3, scheduler: linear, max_grad_norm: 0.1}
# The rounds gain mostly by rehearsing new tasks. The preference term is light, because heavier ones did harm.
dpo:
  rounds: 2
  rows_per_step: 8
  optimizer: muon
  learning_rate: 1.0e-3
  scheduler: linear
  max_grad_norm: 0.1
  beta: 1.0
  preference_weight: 0.002
  nll_weight: 0.0
  rehearsal_weight: 1.0
  promotion: paired
  mining: {max_prompts: 250, samples: 1, temperature: 0.2}
eval: {max_new_tokens: 96}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 5, save_replies: 128}
