"""Digests of how an environment behaves on a run's tasks, by which a continued run notices an edited class.

They cover behaviour and not source code, so a comment, a log line or a refactoring does not end a run.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from fctrain.rollout.reference import CheckedTask
from fctrain.rollout.state import state_differences
from fctrain.runs.record import ENVIRONMENT_REPLAYS, ENVIRONMENT_TOOLS


def environment_fingerprints(tasks: Sequence[CheckedTask]) -> dict[str, str]:
    """Returns a digest of the tools on offer, and one of what the tasks' reference calls return, change and earn."""
    tools = {tool.definition_json for task in tasks for offered in task.tools for tool in offered}
    replays = hashlib.sha256()
    for task in tasks:
        replays.update(json.dumps(_replay_of(task)).encode())
    return {
        ENVIRONMENT_TOOLS: hashlib.sha256(json.dumps(sorted(tools)).encode()).hexdigest(),
        ENVIRONMENT_REPLAYS: replays.hexdigest(),
    }


def _replay_of(task: CheckedTask) -> list[Any]:
    """A state may hold a whole database, so only what each turn changes in it is taken."""
    replay: list[Any] = [[message.content for message in task.opening.messages], task.passing_reward]
    for number, records in enumerate(task.reference):
        changes = state_differences(task.state_after(number), task.state_after(number + 1))
        replay += [[record.result for record in records], sorted(json.dumps(change) for change in changes)]
    return replay
