# fctrain train recipe=qwen2_5_7b_qlora run_dir=runs/qwen-qlora data.train=YOUR_FILE.jsonl
#
# Qwen2.5-7B-Instruct on one 24 GB GPU, with the full context window. The frozen layers are held in NF4, and the
# optimizer's state in 8 bits.
defaults: [qwen2_5_7b, _self_]

model:
  quantization: nf4
sft:
  optimizer: adamw_8bit
dpo:
  optimizer: adamw_8bit
runtime:
  generation_tokens: 65536
