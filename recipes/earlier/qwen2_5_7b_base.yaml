defaults: [qwen2_5_7b, _self_]

model:
  name: Qwen/Qwen2.5-7B
adapter:
  train_markers: true
