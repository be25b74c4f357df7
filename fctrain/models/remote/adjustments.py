"""The changes to an OpenAI-style request that some models demand, and recognizing the refusal that asks for each.

A model's name does not say what it accepts, since Azure deployments and proxies rename models. So the plain request is
sent first, and a change is made only once the server has refused a request for lack of it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fctrain.models.remote.errors import says_unsupported

Body = dict[str, Any]

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")

# A turn from a data set or from another model has no reasoning and no signature. The services accept these instead.
_NO_REASONING = " "  # DeepSeek and Kimi refuse an empty string.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass(frozen=True)
class Adjustment:
    """One change to every request for a model."""

    field: str  # the field that it changes; one that the user has set is left alone
    is_asked_for: Callable[[str], bool]  # whether the text of a refusal asks for this change
    apply: Callable[[Body], Body]
    note: str = ""  # What the user must know in order to read the model's scores. It follows the model's name.


def _without(name: str, body: Body) -> Body:
    return {key: value for key, value in body.items() if key != name}


def _rename_token_limit(body: Body) -> Body:
    return {"max_completion_tokens" if key == "max_tokens" else key: value for key, value in body.items()}


def _turn_reasoning_off_for_tools(body: Body) -> Body:
    return body | {"reasoning_effort": "none"} if "tools" in body else body


def _change_turns(change: Callable[[Body], Body], body: Body) -> Body:
    messages = [change(message) if message["role"] == "assistant" else message for message in body["messages"]]
    return body | {"messages": messages}


def _with_reasoning(turn: Body) -> Body:
    return turn | {"reasoning_content": turn.get("reasoning_content") or turn.get("reasoning") or _NO_REASONING}


def _without_reasoning(turn: Body) -> Body:
    return {key: value for key, value in turn.items() if key not in REASONING_FIELDS}


def _with_signature(turn: Body) -> Body:
    """Gemini signs only the first call of a turn."""
    if "tool_calls" not in turn:
        return turn
    first, *others = turn["tool_calls"]
    return turn | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | first, *others]}


def _mentions(patterns: tuple[str, ...], refusal: str) -> bool:
    return all(re.search(pattern, refusal, re.IGNORECASE) for pattern in patterns)


def _dropping(name: str, note: str = "") -> Adjustment:
    return Adjustment(name, partial(says_unsupported, name), partial(_without, name), note)


ADJUSTMENTS = (
    Adjustment("max_tokens", partial(says_unsupported, "max_tokens"), _rename_token_limit),
    _dropping("temperature", "refuses a temperature, so it samples at its own, and its replies vary from run to run."),
    _dropping("parallel_tool_calls"),
    _dropping("seed"),
    Adjustment(
        "reasoning_effort",
        partial(_mentions, ("tools with reasoning_effort",)),
        _turn_reasoning_off_for_tools,
        'takes tools only with reasoning_effort "none", so it does not reason when it is offered any.',
    ),
    Adjustment(
        "messages",
        partial(_mentions, ("reasoning.content", "missing|passed back")),
        partial(_change_turns, _with_reasoning),
    ),
    Adjustment(
        "messages", partial(_mentions, ("thought.signature", "missing")), partial(_change_turns, _with_signature)
    ),
    Adjustment(
        "messages", partial(says_unsupported, "|".join(REASONING_FIELDS)), partial(_change_turns, _without_reasoning)
    ),
)
