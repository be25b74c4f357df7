# accelerate launch -m fctrain train recipe=qwen2_5_7b_agent run_dir=runs/agent environment.name=YOUR_FILE.py:Class
#
# Qwen2.5-7B-Instruct learns the tasks of your environment, and is scored on whole tasks. Add environment.tasks=FILE if
# the class does not generate them. These settings have not been tuned on a 7B model.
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
# As in the shop recipe, the rounds have a quarter of SFT's learning rate, and a light preference term.
dpo:
  rounds: 3
  learning_rate: 2.5e-5
  beta: 1.0
  preference_weight: 0.002
  nll_weight: 0.0
  rehearsal_weight: 1.0
  shared_schedule: true
  promotion: paired
  mining: {max_prompts: 500}
