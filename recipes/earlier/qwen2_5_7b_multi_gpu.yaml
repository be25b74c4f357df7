defaults: [qwen2_5_7b, _self_]

sft:
  rows_per_step: 128
  learning_rate: 2.0e-4
dpo:
  rows_per_step: 64
  mining: {max_prompts: 4000, min_pairs: 512}
runtime:
  activation_checkpointing: false
  generation_tokens: 262144
