# accelerate launch --config_file scripts/ddp.yaml -m fctrain train recipe=qwen2_5_7b_multi_gpu run_dir=runs/qwen-8 data.train=YOUR_FILE.jsonl
#
# Qwen2.5-7B-Instruct on eight 80 GB GPUs. Each computes a shared prefix once, so a step has rows enough to keep
# sharing it. For several nodes, use scripts/train.sbatch. The learning rates are starting points.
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
