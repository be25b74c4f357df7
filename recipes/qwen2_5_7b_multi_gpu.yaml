# accelerate launch --config_file scripts/ddp.yaml -m fctrain train recipe=qwen2_5_7b_multi_gpu run_dir=runs/qwen-8 data.train=YOUR_FILE.jsonl
#
# Qwen2.5-7B-Instruct on eight 80 GB GPUs. Each GPU computes a shared prefix for itself, so the steps are large enough
# to give each many rows. For several nodes, use scripts/train.sbatch. The learning rates have not been tuned.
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
