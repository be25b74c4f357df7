# fctrain train recipe=smoke
#
# Runs every stage on a tiny random model, offline, in under a minute. Use it to check an installation or a data file.
# The model learns nothing of use.
defaults:
  - override /model: tiny
  - _self_

run_dir: runs/smoke
adapter: {rank: 4, alpha: 8}
data:
  train: [{path: demo, rows: 80}]
general_chat: {rows: 0}
curriculum: staged
sft: {epochs: 1, rows_per_step: 8, learning_rate: 1.0e-2}
dpo:
  rows_per_step: 4
  learning_rate: 1.0e-3
  mining: {max_prompts: 8, samples: 2, min_pairs: 12}
eval: {max_cases: 12, max_new_tokens: 16}
runtime: {activation_checkpointing: false, save_steps: 2, save_replies: 8}
