# accelerate launch -m fctrain train recipe=qwen2_5_7b run_dir=runs/qwen data.train=YOUR_FILE.jsonl
#
# Qwen2.5-7B-Instruct with bf16 LoRA. Without data.train it learns from Glaive AI's function-calling data
# (Apache-2.0), with generated conversations for the multi-step rows that glaive lacks.

model:
  dtype: bfloat16
data:
  train:
    - {path: hiyouga/glaive-function-calling-v2-sharegpt, rows: 20000}
    - {path: demo, rows: 3000}
  on_error: drop
general_chat: {rows: 160}
sft:
  epochs: 1
runtime:
  device: cuda
