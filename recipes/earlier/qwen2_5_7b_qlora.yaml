defaults: [qwen2_5_7b, _self_]

model:
  quantization: nf4
sft:
  optimizer: adamw_8bit
dpo:
  optimizer: adamw_8bit
runtime:
  generation_tokens: 65536
