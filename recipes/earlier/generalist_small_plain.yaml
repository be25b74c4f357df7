defaults:
  - generalist_small
  - override /augment/extra_requests: none
  - _self_

augment: {split_requests: false, restyle_names: 0.0}
sft: {epochs: 0.75}
dpo: {rounds: 0}
