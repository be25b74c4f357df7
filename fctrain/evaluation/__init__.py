"""The one evaluator, used by `fctrain eval`, `fctrain.evaluate` and training runs.

It works in four steps: `generation` asks a model, `grading` judges each answer, `metrics` sums the verdicts up and
compares models, and `report` presents them. `evaluator` runs the first three for a list of models.
"""
