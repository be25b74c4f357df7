# fctrain train recipe=examples/support/recipe.yaml run_dir=runs/support-1
#
# The recipe for the tutorial's gateway log. Its tiny random model runs offline and learns nothing of use, so that you
# can try every step quickly. For a real model, replace `smoke` with `qwen2_5_7b` and keep only `data.train`.
defaults: [smoke, _self_]

data:
  train: data/support/rows.jsonl
  validation_size: 6
  test_size: 10
curriculum: mixed
dpo: {rounds: 0}
