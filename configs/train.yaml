# The order in which Hydra merges a run's settings. A later entry overrides an earlier one, and the command line
# overrides them all. Every setting, with its default and its meaning, is in fctrain/config/settings.py.
defaults:
  - settings # the defaults from settings.py
  - model: qwen2_5_7b
  - augment: none
  - augment/extra_requests: none
  - recipe: null
  - _self_
