"""`--env bfcl`: the multi-turn categories of the Berkeley Function Calling Leaderboard (BFCL).

The classes, tool definitions and questions are those of an installed `bfcl-eval` (`package`). `questions` turns each
question into a task, `backend` runs its calls, and `judging` applies the rules of the leaderboard's checker.
"""

from functools import partial

from fctrain.rollout.bfcl.backend import BfclBackend
from fctrain.rollout.bfcl.judging import judge_turn
from fctrain.rollout.bfcl.package import load_package
from fctrain.rollout.bfcl.questions import task_rows
from fctrain.rollout.environment import Environment


def bfcl_environment() -> Environment:
    """Returns the environment, or raises a FctrainError that says how to install `bfcl-eval`."""
    package = load_package()
    return Environment(
        name="bfcl",
        version=package.digest,
        create=partial(BfclBackend, package),
        task_rows=lambda source, seed: task_rows(package, source),
        judge_turn=judge_turn,
        judges_only_calls=True,
        is_benchmark=True,
    )
