# fctrain train recipe=examples/library/recipe.yaml run_dir=runs/library
#
# The recipe for docs/tutorial.md. SmolLM2-135M-Instruct learns the library's three tools, in one shuffled SFT stage and
# one DPO round.
defaults:
  - override /model: smollm2_135m
  - _self_

model: {dtype: fastest}
adapter: {rank: 64, alpha: 128}
data:
  train: data/library/train.jsonl
  validation: data/library/validation.jsonl
  test: data/library/test.jsonl
  validation_size: 28 # The two sizes apply only if you remove the two files above.
  test_size: 100
general_chat: {rows: 0}
curriculum: mixed
sft: {epochs: 2, rows_per_step: 12, learning_rate: 6.0e-4, scheduler: linear, max_grad_norm: 0.1}
dpo:
  rounds: 1
  rows_per_step: 8
  learning_rate: 2.0e-5
  mining: {share: 0.08, max_prompts: 32, samples: 3, min_pairs: 16}
eval: {max_new_tokens: 96}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 5}
