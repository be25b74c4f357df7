# fctrain train recipe=quickstart run_dir=runs/quickstart
#
# SmolLM2-135M-Instruct learns the six demo tools, on a CPU or a GPU. It is tested on phrasings and values that it
# was not trained on.
defaults:
  - override /model: smollm2_135m
  - _self_

data:
  train: [{path: demo, rows: 520}]
  validation_size: 0.07
  test_size: 0.16
sft: {epochs: 1, rows_per_step: 16, learning_rate: 1.5e-3, scheduler: linear}
dpo:
  rows_per_step: 8
  learning_rate: 5.0e-5
  mining: {share: 0.1, max_prompts: 40, samples: 3, min_pairs: 24}
eval: {max_new_tokens: 96}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 5}
