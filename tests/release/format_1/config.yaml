run_dir: run
seed: 0
packing: tree
report_to: []
init_from: null
resume_from: null
model:
  name: tiny-random
  revision: null
  dtype: float32
  dialect: qwen
  max_length: 4096
adapter:
  rank: 4
  alpha: 8
  dropout: 0.0
  target_modules: all-linear
  train_markers: false
data:
  train:
  - path: rows.jsonl
    rows: null
    weight: 1.0
    split: train
    tools: null
    fields: {}
    where: {}
  validation: []
  test: []
  preferences: []
  validation_size: 0.05
  test_size: 0.1
  hold_out: rows
  group_key: null
  tools: null
  reasoning: drop
  on_error: stop
augment:
  distractors: 0
  distractor_tools: null
  shuffle_tools: false
  mask_names: 0.0
  refusals: 0.0
  parallel: 0.0
curriculum:
  single_turn:
    rows:
    - single_turn
    replay: 0.0
    epochs: null
    learning_rate: null
    rows_per_step: null
  multi_turn:
    rows:
    - multi_turn
    replay: 0.2
    epochs: null
    learning_rate: null
    rows_per_step: null
  multi_step:
    rows:
    - multi_step
    replay: 0.2
    epochs: null
    learning_rate: null
    rows_per_step: null
sft:
  epochs: 1.0
  rows_per_step: 8
  learning_rate: 0.01
  scheduler: cosine
  warmup: 0.05
  optimizer: adamw_torch_fused
  weight_decay: 0.0
  max_grad_norm: 1.0
dpo:
  epochs: 1.0
  rows_per_step: 4
  learning_rate: 0.001
  scheduler: cosine
  warmup: 0.1
  optimizer: adamw_torch_fused
  weight_decay: 0.0
  max_grad_norm: 1.0
  rounds: 1
  beta: 0.1
  nll_weight: 0.2
  mining:
    share: 0.15
    max_prompts: 8
    samples: 2
    temperature: 1.0
    pairs_per_prompt: 2
    min_pairs: 2
eval:
  max_cases: 12
  max_new_tokens: 2
runtime:
  device: auto
  tokens_per_pass: 8192
  activation_checkpointing: false
  generation_tokens: 131072
  save_steps: 2
  save_replies: 8
