"""Trains the tutorial's second run, on the log and on the first run's failures.

python examples/support/train_again.py
"""

import fctrain

first = fctrain.load_run("runs/support-1")
second = fctrain.train(
    "examples/support/recipe.yaml",
    "runs/support-2",
    data=["data/support/rows.jsonl", "data/support/failures.jsonl"],
    validation=first.path / "held_out/validation.jsonl",
    test=first.path / "held_out/test.jsonl",
)
print(f"Test accuracy was {first.accuracy:.1%}, and is now {second.accuracy:.1%}.")
