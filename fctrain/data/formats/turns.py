"""Puts together the messages that make up one turn of the assistant, and gives each turn its results in order."""

import re
from dataclasses import dataclass
from typing import Any

from fctrain.chat.conversation import Assistant, Message, System, ToolResult, User
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.pairing import in_call_order, split_results
from fctrain.data.formats.parts import Result

# Hermes's calls are parsed later, when the results have lost their names. To order the results now, the calls'
# names are picked out of the text.
_NAME_IN_TEXT = re.compile(r"""<tool_call>\s*\{\s*["']name["']:\s*["']([^"']+)""")


@dataclass(slots=True)
class Turn:
    """An assistant's turn, or a piece of one, with the ids of its calls."""

    message: Assistant
    ids: list[Any]
    continues: bool = False  # It holds calls in a role of their own, which belong to the assistant's message before.


Item = System | User | Turn | Result


def assembled(items: list[Item]) -> tuple[Message, ...]:
    """Returns the messages, with the calls that were made together in one turn, and their results in the same order."""
    messages: list[Message] = []
    turns: list[Turn] = []
    results: list[Result] = []
    for item in [*items, None]:
        if isinstance(item, Result):
            results.append(item)
            continue
        if results or (turns and not isinstance(item, Turn)):
            if len(turns) > 1:
                turns = _with_calls_joined(turns, bool(results))
            for turn in turns:
                messages.append(turn.message)
            if results:
                messages += [ToolResult(result.text) for result in (_paired(results, turns[-1]) if turns else results)]
            turns, results = [], []
        if isinstance(item, Turn):
            turns.append(item)
        elif item:
            messages.append(item)
    return tuple(messages)


def with_turns_joined(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Joins an assistant's message without calls to the assistant's next one, since a model writes both at once.

    This comes last, once any calls in the text have been parsed. Messages of different weights stay apart, unless that
    would train the model to stop before a call.
    """
    if is_earlier_reading():
        return messages
    joined: list[Message] = []
    last = None  # the message before, if it is an assistant's without calls
    for message in messages:
        if not isinstance(message, Assistant):
            joined.append(message)
            last = None
            continue
        if last and (last.trained == message.trained or not last.content or (message.calls and last.trained)):
            joined.pop()
            message = _joined(last, message)
        joined.append(message)
        last = None if message.calls else message
    return tuple(joined)


def _joined(first: Assistant, second: Assistant) -> Assistant:
    return Assistant(
        "\n".join(filter(None, (first.content, second.content))),
        first.calls + second.calls,
        first.trained and second.trained,
        "\n".join(filter(None, dict.fromkeys((first.reasoning, second.reasoning)))),
    )


def _with_calls_joined(turns: list[Turn], has_results: bool) -> list[Turn]:
    """Joins the consecutive messages whose calls were made together, so that the results after them can be paired."""
    joined = turns[:1]
    for turn in turns[1:]:
        last = joined[-1]
        is_only_reasoning = not turn.message.content and not turn.message.calls
        adds_to_calls = last.message.calls and (has_results or is_only_reasoning)
        if turn.continues or (adds_to_calls and not is_earlier_reading()):
            joined[-1] = Turn(_joined(last.message, turn.message), last.ids + turn.ids, turn.continues)
        else:
            joined.append(turn)
    return joined


def _paired(results: list[Result], turn: Turn) -> list[Result]:
    first = results[0]
    if len(results) == 1 == len(turn.ids) and not first.name and first.id in (None, turn.ids[0]):
        return results
    names = [call.name for call in turn.message.calls]
    if len(results) == 1 < len(names) and not first.id and (turn.continues or first.may_be_several):
        results = split_results(first, names)
    names = names or _NAME_IN_TEXT.findall(turn.message.content)
    return in_call_order(results, turn.ids or [None] * len(names), names)
