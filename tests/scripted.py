"""A model that says what it is told to, for the tests of the agent."""

import json

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of

CUT = "…"  # a text that ends in this ran into the token limit


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def results(messages):
    return [json.loads(message["content"]) for message in messages if message["role"] == "tool"]


class Scripted:
    def __init__(self, *texts):
        self.texts, self.prompts = iter(texts), []

    def reply(self, requests):
        self.prompts.append(requests[0].prompt)
        if isinstance(text := next(self.texts), BaseException):
            raise text
        return [reply_of(text, text.endswith(CUT), QWEN)]

    def shown(self, turn=-1):
        return [tool.name for tool in self.prompts[turn].tools]
