"""A small environment with its tasks, and scripted models that play them, for the tests of rollouts."""

import copy
import json

from fctrain.chat.conversation import Assistant
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.data.sources import MemoryRows
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.loading import load_environment
from fctrain.rollout.reference import load_tasks
from tests.scripted import call
from tests.servers import completion


class Orders:
    system = "Ask before you cancel."

    def reset(self, orders, **_):
        self._orders = copy.deepcopy(orders)

    @property
    def state(self):
        return self._orders

    def get_order(self, order_id: str) -> dict:
        """Looks an order up."""
        return self._orders[order_id]

    def cancel_order(self, order_id: str) -> dict:
        """Cancels an order."""
        self._orders[order_id]["status"] = "cancelled"
        return {"refund": self._orders[order_id]["total"]}

    def set_status(self, order_id: str, status: str) -> dict:
        """Sets an order's status."""
        self._orders[order_id]["status"] = status
        return self._orders[order_id]


SETUP = {"orders": {"A1": {"status": "open", "total": 42.5}, "B2": {"status": "open", "total": 7}}}
LOOK, CANCEL = call("get_order", order_id="A1"), call("cancel_order", order_id="A1")
ASK, DONE = "Shall I cancel A1?", "It is cancelled, and you get $42.50 back."
CANCEL_TASK = {
    "id": "cancel",
    "language": "en",
    "setup": SETUP,
    "goal": "You want order A1 cancelled.",
    "turns": [
        {"user": "Cancel A1.", "says": [["?", "confirm"]], "reply": ASK},
        {
            "user": "Yes.",
            "calls": [{"name": "cancel_order", "arguments": {"order_id": "A1"}}],
            "says": ["42.5"],
            "reply": DONE,
        },
    ],
}
READ_TASK = {
    "id": "read",
    "language": "zh",
    "setup": SETUP,
    "turns": [{"user": "A1 怎么样了？", "calls": [{"name": "get_order", "arguments": {"order_id": "A1"}}]}],
}


class Player:
    """Says the text whose index is the number of assistant turns in the prompt, so any number of attempts share it."""

    def __init__(self, *texts):
        self.texts, self.batches = texts, []

    def reply(self, requests):
        self.batches.append(requests)
        counts = [sum(isinstance(message, Assistant) for message in request.prompt.messages) for request in requests]
        return [reply_of(self.texts[min(count, len(self.texts) - 1)], False, QWEN) for count in counts]


def served(*texts):
    """The same player, as the `answer` of a stand-in server."""

    def answer(body):
        count = sum(message["role"] == "assistant" for message in body["messages"])
        turn = QWEN.parse(texts[min(count, len(texts) - 1)])
        return completion(turn.content, *((made.name, json.dumps(made.arguments)) for made in turn.calls))

    return answer


def checked(task=CANCEL_TASK, cls=Orders):
    tasks, problems = load_tasks([MemoryRows([task])], load_environment(cls))
    assert not problems
    return tasks[0]


def attempt(*texts, task=CANCEL_TASK, cls=Orders, **settings):
    made = Attempt(checked(task, cls), Player(*texts), AttemptSettings(load_environment(cls), **settings))
    run_attempts([made])
    return made
