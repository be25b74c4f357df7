# fctrain train recipe=quickstart run_dir=runs/quickstart
#
# SmolLM2-135M-Instruct learns the six demo tools, on a CPU or a GPU. It is tested on phrasings and values that it
# was not trained on.
defaults:
  - override /model: smollm2_135m
  - _self_

model: {dtype: fastest}
adapter: {rank: 64, alpha: 128}
data:
  train: [{path: "demo:2", rows: 500}]
  validation_size: 20
  test_size: 160
general_chat: {rows: 0, kl_weight: 0.3}
curriculum: cumulative
sft: {epochs: 1, rows_per_step: 8, optimizer: muon, learning_rate: 4.0e-3, scheduler: linear, max_grad_norm: 0.1}
dpo:
  rounds: 1
  rows_per_step: 12
  learning_rate: 5.0e-5
  scheduler: linear
  max_grad_norm: 0.1
  beta: 0.5
  preference_weight: 0.1
  rehearsal_weight: 1.0
  promotion: no_worse # The validation cases are too few for a paired test to refuse anything.
  mining: {share: 0.035, max_prompts: 48, samples: 3, min_pairs: 4}
eval: {max_cases: 90, max_new_tokens: 96}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 5}
