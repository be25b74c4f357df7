# The recipe for docs/tutorial.md. It applies the quickstart's settings to the library's data. To run it:
# fctrain train recipe=examples/library/recipe.yaml run_dir=runs/library
defaults: [quickstart, _self_]

model: {dtype: fastest}
data:
  train: data/library/train.jsonl
  validation: data/library/validation.jsonl
  test: data/library/test.jsonl
curriculum: mixed
sft: {epochs: 2}
dpo: {rounds: 1}
