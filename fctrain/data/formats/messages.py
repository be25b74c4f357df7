"""Normalises a list of messages, whichever API or data set wrote it. Every layout's messages go through here.

It settles the spellings of roles and keys, and splits reasoning off the text. `parts.py` reads the typed parts of the
content, and `turns.py` joins the messages of one turn and sorts its results.
"""

import re
from typing import Any

from fctrain.chat.conversation import Assistant, Message, System, User
from fctrain.chat.reasoning import UNFINISHED_REASONING, split_reasoning
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.fields import (
    REASONING_KEYS,
    Entry,
    decoded,
    first_of,
    invalid,
    objects,
    read_reasoning,
    read_text,
)
from fctrain.data.formats.langchain import unwrap_message
from fctrain.data.formats.literals import read_literal
from fctrain.data.formats.parts import (
    Call,
    Part,
    Result,
    Thought,
    check_summary,
    holds_results,
    labelled_result,
    read_labelled_call,
    read_parts,
    read_plain_text,
    read_result,
)
from fctrain.data.formats.turns import Item, Turn, assembled
from fctrain.data.formats.unread import Unread, words_of
from fctrain.errors import RowError

_SPELLINGS = {
    "system": "system developer",
    "user": "human user",
    "assistant": "gpt assistant chatgpt model bot ai",
    "call": "function_call tool_call tool_calls",
    "tool": "observation tool function ipython tool_response function_response tool_result function_call_output",
    "reasoning": "reasoning",
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_ROLE_KEYS = ("from", "role", "type")
_CONTENT_KEYS = ("parts", "value", "content", "text")
_CALL_KEYS = ("tool_calls", "function_call", "toolCalls")
_MASK_KEYS = ("masked", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask")
_WEIGHT_KEYS = ("weight", "loss", "train", "training", "trainable", *_MASK_KEYS)
_MEDIA_KEYS = ("images", "audio", "attachments", "experimental_attachments")
_MISPLACED = {"function_calls": "tool_calls", "tools": "the row's tools", "functions": "the row's tools"}

_REFUSED_KEYS = frozenset((*_MEDIA_KEYS, *_MISPLACED))
_PLAIN_CALL_KEYS = frozenset(("role", "content", "tool_calls"))
_COMMON_KEYS = frozenset((*_ROLE_KEYS, *_WEIGHT_KEYS))
_TURN_KEYS = _COMMON_KEYS | {*_CALL_KEYS, *REASONING_KEYS, "refusal", "toolInvocations"}
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def is_message(entry: Any) -> bool:
    """Whether the value is a message in one of the known spellings, and not some other JSON."""
    if not isinstance(entry, dict):
        return False
    entry = unwrap_message(entry, "", Unread())
    role = entry.get(first_of(entry, _ROLE_KEYS) or "")
    if role in ("function_call", "function_call_output", "reasoning"):
        return not entry.keys().isdisjoint(("content", "value", "arguments", "call_id", "summary"))
    has_body = not entry.keys().isdisjoint(("parts", "value", "content", *_CALL_KEYS))
    return has_body and (isinstance(entry.get("role", entry.get("from")), str) or str(role) in _ROLES)


def read_messages(entries: list[Entry], unread: Unread, *, may_be_broken: bool = False) -> tuple[Message, ...]:
    """Reads raw messages, each of which comes with its place in the row, such as `messages[2]`.

    `may_be_broken` is for the rejected side of a pair, whose reasoning need not end.
    """
    items: list[Item] = []
    for entry, field in entries:
        if item := _plain_message(entry, field, unread) or _plain_calls(entry, field, unread):
            items.append(item)
        else:
            items += _read_message(entry, field, unread, may_be_broken)
    return assembled(items)


def _plain_message(entry: dict[str, Any], field: str, unread: Unread) -> Item | None:
    """Reads a message that is only a role and its text, as most are, more quickly. Any other gives None."""
    role_key, key = ("from", "value") if "from" in entry else ("role", "content")
    spelling, text = entry.get(role_key), entry.get(key)
    if type(text) is not str or type(spelling) is not str:
        return None
    role = _ROLES.get(spelling)
    if len(entry) > (3 if role == "tool" and "tool_call_id" in entry else 2):
        return None
    if not text.isascii():
        read_text(text, f"{field}.{key}")
    if role == "user":
        return User(text)
    if role == "assistant" and "think>" not in text:
        return Turn(Assistant(text), [])
    if role == "tool":
        return Result(text, field, entry.get("tool_call_id"), may_be_several=_may_list_results(entry))
    if role == "call" and text.startswith("{") and isinstance(value := _literal(text, f"{field}.{key}"), dict):
        call = read_labelled_call(value, f"{field}.{key}", unread)
        return Turn(Assistant("", (call.call,)), [call.id], continues=True)
    return System(text) if role == "system" else None


def _plain_calls(entry: dict[str, Any], field: str, unread: Unread) -> Turn | None:
    """Does the same for a message of OpenAI's that has only text and `tool_calls`."""
    listed, text = entry.get("tool_calls"), entry.get("content")
    if type(listed) is not list or entry.get("role") != "assistant" or not entry.keys() <= _PLAIN_CALL_KEYS:
        return None
    if text is not None and (type(text) is not str or "think>" in text):
        return None
    calls = [read_labelled_call(call, at, unread) for call, at in objects(listed, f"{field}.tool_calls")]
    message = Assistant(read_text(text, f"{field}.content") if text else "", tuple([call.call for call in calls]))
    return Turn(message, [call.id for call in calls])


def _may_list_results(entry: dict[str, Any]) -> bool:
    return entry.get("role") not in ("tool", "function") or isinstance(entry.get("content"), list)


def _read_message(entry: dict[str, Any], field: str, unread: Unread, may_be_broken: bool) -> list[Item]:
    entry = unwrap_message(entry, field, unread)
    role = _role(entry, field)
    for key in sorted(_REFUSED_KEYS.intersection(entry)):
        if entry[key] and key not in unread.ignored:
            if key in _MISPLACED:
                raise invalid(f"{field}.{key}", f"is not read there; move it to {_MISPLACED[key]}")
            raise RowError("not_text", f"{field} has {key}, and only text can be trained")
    if role in ("assistant", "call", "reasoning"):
        parts = _TURN_READERS[role](entry, field, unread)
        return _turns(parts, _is_trained(entry, field, unread), role == "call", field, may_be_broken)
    if any(entry.get(key) not in (None, "", [], {}, "[]", "null") for key in _CALL_KEYS):
        raise invalid(field, f"has calls, but its role is {role}")
    return _tool_message(entry, field, unread) if role == "tool" else _prompt_message(entry, role, field, unread)


def _role(entry: dict[str, Any], field: str) -> str:
    kind = entry.get("type")
    if kind in ("function_call_output", "reasoning"):
        return _ROLES[kind]
    if kind == "function_call" and entry.get("name"):
        return "call"
    key = first_of(entry, _ROLE_KEYS)
    if key is None and "parts" in entry:  # Gemini's default
        return "user"
    spelling = str(entry.get(key or "role"))
    if not (role := _ROLES.get(spelling) or _ROLES.get("_".join(words_of(spelling)))):
        known = "system, user, assistant, function_call or tool, in one of their usual spellings"
        raise invalid(f"{field}.{key or 'role'}", f"must be {known}, not {entry.get(key or 'role')!r}")
    return role


def _content(entry: dict[str, Any], field: str, unread: Unread) -> tuple[list[Part] | None, set[str]]:
    """Returns the parts of a message's content, or None if it has no content, and the keys that were read for it."""
    key = first_of(entry, _CONTENT_KEYS if entry.get("parts") else _CONTENT_KEYS[1:])
    if key is None:
        return None, set()
    value, at = entry[key], f"{field}.{key}"
    if isinstance(value, dict) and isinstance(value.get("parts"), list):
        unread.check(value, {"parts"}, at)
        value, at = value["parts"], f"{at}.parts"
    if not isinstance(value, list):
        return [read_text(value, at)], {key}
    parts = read_parts(value, at, unread)
    if key != "parts" or not isinstance(entry.get("content"), str):
        return parts, {key}
    # The AI SDK's messages have their text both in `parts` and in `content`.
    texts = [part for part in parts if isinstance(part, str)]
    if not texts and entry["content"]:
        return [*parts, read_text(entry["content"], f"{field}.content")], {key, "content"}
    is_copy = "".join(entry["content"].split()) in "".join("".join(texts).split())
    return parts, {key, "content"} if is_copy else {key}


def _prompt_message(entry: dict[str, Any], role: str, field: str, unread: Unread) -> list[Item]:
    """Reads a message of text or of result parts. Anthropic, Gemini and Bedrock put the results in the user's."""
    parts, read = _content(entry, field, unread)
    if parts is None:
        raise invalid(f"{field}.{'value' if 'from' in entry else 'content'}", "is missing")
    unread.check(entry, _COMMON_KEYS | read, field, "prompt")
    if any(isinstance(part, Call | Thought) for part in parts):
        raise invalid(field, f"has calls or reasoning, but its role is {role}")
    items: list[Item] = [part for part in parts if isinstance(part, Result)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if text or not items:
        items.append(System(text) if role == "system" else User(text))
    return items


def _tool_message(entry: dict[str, Any], field: str, unread: Unread) -> list[Item]:
    key = first_of(entry, (*_CONTENT_KEYS, "output", "result")) or "content"
    value, at = entry.get(key), f"{field}.{key}"
    if holds_results(value):
        return _prompt_message(entry, "tool", field, unread)
    text = read_plain_text(value, at, unread) if key == "parts" else read_result(value, at, unread)
    result = labelled_result(text, entry, {key, *_COMMON_KEYS}, field, unread)
    result.may_be_several = _may_list_results(entry)
    return [result]


def _assistant_parts(entry: dict[str, Any], field: str, unread: Unread) -> list[Part]:
    content, read = _content(entry, field, unread)
    if not entry.keys() - read <= _TURN_KEYS:
        unread.check(entry, _TURN_KEYS | read, field)
    parts = content or []
    if entry.get("refusal") and not any(parts):
        parts = [read_text(entry["refusal"], f"{field}.refusal")]
    if entry.get("toolInvocations"):
        listed = objects(entry["toolInvocations"], f"{field}.toolInvocations")
        wrapped = [{"type": "tool-invocation", "toolInvocation": invocation} for invocation, _ in listed]
        invoked = read_parts(wrapped, f"{field}.toolInvocations", unread)
        if any(isinstance(part, Call) for part in parts):
            if not all(call in parts for call in invoked if isinstance(call, Call)):
                raise invalid(field, "has other calls in toolInvocations than in its parts")
        else:  # The text is the reply to the results, if they have come.
            parts = invoked + parts if isinstance(invoked[-1], Result) else parts + invoked
    if calls := _calls_beside(entry, field, unread):
        # LangChain repeats them in the content, as the provider sent them.
        parts = [part for part in parts if not isinstance(part, Call) or not _is_among(part, calls)] + calls
    if entry.keys().isdisjoint(REASONING_KEYS):
        return parts
    return [*(Thought(read_text(entry[key], f"{field}.{key}")) for key in REASONING_KEYS if entry.get(key)), *parts]


def _is_among(call: Call, calls: list[Call]) -> bool:
    return any(call.call == other.call or (call.id and call.id == other.id) for other in calls)


def _calls_beside(entry: dict[str, Any], field: str, unread: Unread) -> list[Call]:
    """Reads a message's `tool_calls`, or its legacy `function_call`."""
    given = [(key, value) for key in _CALL_KEYS if entry.get(key) and (value := decoded(entry[key], f"{field}.{key}"))]
    if not given:
        return []
    if len(given) > 1:
        raise invalid(field, f"has both {given[0][0]} and {given[1][0]}; keep one")
    [(key, value)] = given
    at = f"{field}.{key}"
    calls = [(value, at)] if key == "function_call" else objects(value, at)
    return [read_labelled_call(call, place, unread) for call, place in calls]


def _call_parts(entry: dict[str, Any], field: str, unread: Unread) -> list[Part]:
    """Reads a message whose role is a call: an item of the Responses API, or ShareGPT's and ms-swift's JSON text."""
    key = first_of(entry, ("value", "content"))
    if key is None and entry.get("name"):
        return [read_labelled_call({name: entry[name] for name in entry if name not in _COMMON_KEYS}, field, unread)]
    key = key or ("value" if "from" in entry else "content")
    unread.check(entry, _COMMON_KEYS | {key, "tool_call_id"}, field)
    value, at = entry.get(key), f"{field}.{key}"
    parts: list[Part] = []
    if isinstance(value, str):
        if value.lstrip().startswith("<think>"):
            reasoning, value, _ = split_reasoning(value)
            parts.append(Thought(read_text(reasoning, at)))
        tagged = (
            []
            if not value.lstrip().startswith("<") or _TAGGED_CALL.sub("", value).strip()
            else _TAGGED_CALL.findall(value)
        )
        value = [_literal(text, at) for text in tagged] if tagged else _literal(value, at)
    calls = [read_labelled_call(call, at, unread) for call in (value if isinstance(value, list) else [value])]
    if len(calls) == 1:
        calls[0].id = calls[0].id or entry.get("tool_call_id")
    return [*parts, *calls]


def _literal(text: str, field: str) -> Any:
    try:
        return read_literal(text)
    except ValueError:
        return decoded(text, field)  # raises, with the place at which the JSON is broken


def _reasoning_parts(entry: dict[str, Any], field: str, unread: Unread) -> list[Part]:
    unread.check(entry, _COMMON_KEYS | {"summary", "content", "value", "text"}, field)
    check_summary(entry, field, unread)
    return [Thought(read_reasoning(entry | {"type": "reasoning"}, field))]


_TURN_READERS = {"assistant": _assistant_parts, "call": _call_parts, "reasoning": _reasoning_parts}


def _turns(parts: list[Part], trained: bool, continues: bool, field: str, may_be_broken: bool) -> list[Item]:
    """Returns the turn that an assistant message's parts make up, or several if there are results among them."""
    items: list[Item] = []
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Call] = []
    for part in [*parts, None]:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Call):
            calls.append(part)
        elif isinstance(part, Thought):
            thoughts.append(part.text)
        else:
            text = _without_reasoning("\n".join(texts), thoughts, field, may_be_broken)
            if text or calls or not (items or part):
                reasoning = "\n".join(filter(None, dict.fromkeys(thoughts))) if thoughts else ""
                message = Assistant(text, tuple([call.call for call in calls]), trained, reasoning)
                items.append(Turn(message, [call.id for call in calls], continues))
            if part:
                items.append(part)
                texts, thoughts, calls = [], [], []
    return items


def _without_reasoning(text: str, thoughts: list[str], field: str, may_be_broken: bool) -> str:
    """Returns the text without the `<think>` blocks that open it, and adds their reasoning to `thoughts`."""
    if is_earlier_reading():
        return text
    # Beside reasoning that has a key of its own, a lone closing tag is only text.
    while "think>" in text and (not any(thoughts) or text.lstrip().startswith("<think>")):
        reasoning, answer, finished = split_reasoning(text)
        if not finished and not may_be_broken:
            raise invalid(field, f"cannot be read: {UNFINISHED_REASONING}")
        if answer == text or not finished:
            break
        text = answer
        thoughts.append(reasoning)
    return text


def _is_trained(entry: dict[str, Any], field: str, unread: Unread) -> bool:
    """Returns whether an assistant message carries the loss. It does unless its `weight`, `loss` or the like is 0."""
    if entry.keys().isdisjoint(_WEIGHT_KEYS):
        return True
    given = [key for key in _WEIGHT_KEYS if entry.get(key) is not None and key not in unread.ignored]
    for key in given:
        if entry[key] not in (0, 1):
            raise invalid(f"{field}.{key}", "must be 0 or 1")
    return all(not entry[key] if key == "masked" else entry[key] for key in given)  # `masked` is torchtune's
