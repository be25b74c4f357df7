# fctrain train --multirun recipe=generalist_small,generalist_small_plain data.folder=data run_dir=runs/generalist
#
# The baseline for generalist_small: plain SFT on the same sources, without augmentation or DPO. It computes about as
# many tokens as that recipe, and is scored on the same validation cases.
defaults:
  - generalist_small
  - override /augment/extra_requests: none
  - _self_

augment: {split_requests: false, restyle_names: 0.0}
sft: {epochs: 0.75}
dpo: {rounds: 0}
