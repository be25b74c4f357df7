defaults:
  - qwen2_5_7b
  - _self_

environment:
  name: shop
  tasks: train:4000
  failure_rate: 0.02
data:
  train: []
  validation_size: 0.1
  test_size: 0.15
  on_error: stop
general_chat: {rows: 160}
dpo:
  rounds: 3
  rehearsal_weight: 1.0
  shared_schedule: true
  promotion: paired
  mining: {max_prompts: 500}
