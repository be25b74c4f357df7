"""Accounts for the keys of a row that no reader takes, so that nothing is lost in silence.

Such a key is harmless, like a timestamp, or is named in a warning. If it looks like a call, a result, a loss mask, a
label or an answer, the row is refused, because it would teach something else without that key.
"""

import json
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from fctrain.chat.conversation import Assistant, Conversation, Message, Preference
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.literals import read_literal
from fctrain.errors import RowError


def keys(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Identifiers, sampling parameters and the bookkeeping of APIs and tracers. They are compared without case or
# underscores, so that `top_p` also stands for `topP`.
_HARMLESS = keys(
    """
    id uuid uid idx index name type kind object role source category split subset subsetname dataset language lang tags
    metadata meta info extra extrainfo model modelgroup provider user created timestamp status state usage metrics
    usagemetadata responsemetadata providermetadata provideroptions providerspecificfields callprovidermetadata extras
    extracontent cachecontrol signature thoughtsignature encryptedcontent annotations citations logprobs example
    temperature topp topk n seed stop stopsequence stopsequences stream streamoptions store maxtokens frequencypenalty
    presencepenalty paralleltoolcalls toolchoice reasoningeffort generationconfig inferenceconfig safetysettings details
    safetyratings avglogprobs finishreason stopreason donereason systemfingerprint servicetier
    additionalmodelrequestfields
    """
)
_BOOKKEEPING_WORDS = keys(
    "id at date added updated time timestamp nano ms latency duration tokens cost usage count version"
)

_CALL_WORDS = keys("call calls toolcall toolcalls functioncall invocation invocations arguments args")
_ANSWER_WORDS = keys(
    "result results observation observations output outputs response responses answer answers reply completion "
    "target solution truth gold reference expected label"
)
_MASK_WORDS = keys("mask masks masked")
_WEIGHT_WORDS = keys("loss weight weights train trainable training learn supervise supervised")
_SKIP_WORDS = keys("skip ignore exclude excluded rejected bad wrong incorrect negative failed down disliked")
_LABEL_WORDS = keys(
    "label kto correct good accepted approved chosen preferred desirable liked helpful thumbs thumb success successful "
    "passed resolved completed valid verdict feedback vote"
)
_SCORE_WORDS = keys("reward score rating quality")
_BAD_LABELS = keys("false no bad wrong incorrect negative rejected down thumbsdown dislike disliked fail failed 0 -1")

_NAME_KEYS = ("name", "tool_name", "toolName", "tool", "function", "function_name", "api")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "kwargs", "tool_input")
_CALL_TAG = re.compile(r"<(tool_call|TOOLCALL|functioncall)>")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_INDEX = re.compile(r"\[\d+\]")
_EMPTY: tuple[Any, ...] = (None, "", [], {}, "[]", "{}")


Holder = Literal["row", "turn", "prompt", "result"]  # what a key is in; a prompt is a user or a system message


class _Key(NamedTuple):
    field: str  # its place in the row, such as `messages[2].score`
    words: tuple[str, ...]
    value: Any
    harmless: bool
    holder: Holder


class Unread:
    """Collects the keys of one row that its readers leave.

    `ignored` holds the keys that the user has said to leave, at any depth. `used` holds the row's own keys that serve
    another purpose, such as choosing rows.
    """

    def __init__(self, ignored: Set[str] = frozenset(), used: Set[str] = frozenset()) -> None:
        self.ignored = ignored
        self._used = used
        self._keys: list[_Key] = []
        self._named: list[str] = []

    def copy(self) -> "Unread":
        copied = Unread(self.ignored, self._used)
        copied._keys, copied._named = list(self._keys), list(self._named)
        return copied

    def check(self, entry: dict[str, Any], read: Set[str], field: str, holder: Holder = "turn") -> None:
        """Records the keys of a message, or of an object within one, that are not among those `read`."""
        if not entry.keys() <= read:
            self._record(entry, read, field, frozenset(), holder)

    def check_row(
        self, entry: dict[str, Any], read: Set[str], field: str = "", harmless: Set[str] = frozenset()
    ) -> None:
        """Does the same for a row, or for an object around its messages. `harmless` adds a layout's own such keys."""
        if not entry.keys() <= read:
            self._record(entry, read, field, harmless, "row")

    def name(self, field: str) -> None:
        """Has the warning name a key, whatever it holds."""
        if field.rpartition(".")[2] not in self.ignored:
            self._named.append(field)

    def _record(self, entry: dict[str, Any], read: Set[str], field: str, known: Set[str], holder: Holder) -> None:
        for key, value in entry.items():
            if key in read or key in self.ignored or value in _EMPTY or (not field and key in self._used):
                continue
            words = words_of(key)
            harmless = key in known or is_harmless(key)
            if not harmless or isinstance(value, dict | list | str):
                self._keys.append(_Key(f"{field}.{key}" if field else key, words, value, harmless, holder))

    def settle(self, item: Conversation | Preference) -> list[str]:
        """Returns the keys to warn of, as in `messages[].score`, given what the row was read as.

        Raises RowError for a key that the row cannot do without. One that only repeats what was read is not such a key.
        """
        if not self._keys and not self._named:
            return []
        if is_earlier_reading():  # It knew one label of a bad example, and passed over every other key.
            self._keys = [key for key in self._keys if key.field == "label" and key.value is False]
        messages = item.messages if isinstance(item, Conversation) else item.sides()[0].messages + item.rejected
        named = list(self._named)
        for key in self._keys:
            if key.harmless:
                if not all(_was_read(found, messages) for found in _calls_in(key.value)):
                    named.append(key.field)
                continue
            advice = "If it does not matter, name it in --ignore-key or data.ignore_keys"
            if _is_bad_label(key):
                message = f"{key.field} labels the row as a bad example; make it the rejected side of a pair"
                raise RowError("nothing_to_train", f"{message}. {advice}")
            if kind := _what_is_lost(key, messages):
                raise RowError("unread_key", f"{key.field} looks like {kind}, and is not read there. {advice}")
            named.append(key.field)
        return list(dict.fromkeys(_INDEX.sub("[]", field) for field in named))


@lru_cache(maxsize=4096)
def words_of(key: str) -> tuple[str, ...]:
    """Splits a key such as `toolCallId` or `tool_call_id` into its words, in lower case."""
    return tuple(word.lower() for word in _WORD.findall(key)) or (key,)


@lru_cache(maxsize=4096)
def is_harmless(key: str) -> bool:
    words = words_of(key)
    if words[-1] in _BOOKKEEPING_WORDS:
        return _CALL_WORDS.isdisjoint(words) and _MASK_WORDS.isdisjoint(words)
    return "".join(words) in _HARMLESS


def _is_bad_label(key: _Key) -> bool:
    value = key.value
    if key.holder == "result" or key.words[-1] in ("answer", "index", "idx"):  # A tool may fail in a good example.
        return False
    if not _SKIP_WORDS.isdisjoint(key.words):
        return value is True
    is_score = not _SCORE_WORDS.isdisjoint(key.words)
    if not is_score and _LABEL_WORDS.isdisjoint(key.words):
        return False
    if isinstance(value, dict):  # as in `feedback: {rating: "down"}`
        return any(_is_bad_label(key._replace(value=value.get(inner))) for inner in ("value", "rating", "score"))
    if isinstance(value, str):
        return re.sub(r"[_ ]|(?<=\w)-", "", value.lower()) in _BAD_LABELS and not (is_score and value == "0")
    # A score may be on any scale, so only the -1 of a thumb that points down is taken as a label.
    return value is False or (type(value) is int and value == -1) or (not is_score and value == 0)


def _what_is_lost(key: _Key, messages: tuple[Message, ...]) -> str | None:
    """Says what an unread key looks like, such as "a call", or returns None if the row means the same without it."""
    words, value = key.words, key.value
    if calls := list(_calls_in(value)):
        return None if all(_was_read(call, messages) for call in calls) else "a call"
    if _is_mask(words, value):
        return "a loss mask" if key.holder in ("row", "turn") else None
    if replies := list(_replies_in(value)):
        return None if all(_repeats(reply, messages) for reply in replies) else "an answer"
    if isinstance(value, bool) or _repeats(value, messages):
        return None
    if words[-1] in _CALL_WORDS or words[-2:] in (("action", "input"), ("tool", "input")):
        return None if isinstance(value, int | float) else "a call"
    if words[-1] not in _ANSWER_WORDS or (words[-1] == "label" and not isinstance(value, dict | list)):
        return None
    # Beside a conversation that has its last reply, a column such as `answer` is only what that reply is graded by.
    last = messages[-1] if messages else None
    is_complete = isinstance(last, Assistant) and "tool" not in words and not (last.calls and "result" in words[-1])
    return None if is_complete and key.holder == "row" else "a result or an answer"


def _is_mask(words: tuple[str, ...], value: Any) -> bool:
    if not _MASK_WORDS.isdisjoint(words):
        return True
    if _WEIGHT_WORDS.isdisjoint(words):
        return False
    if isinstance(value, str):
        return "loss" in words or value.lower() in _BAD_LABELS
    return not (isinstance(value, int | float) and value > 0)


def _objects_in(value: Any) -> Iterator[dict[str, Any] | str]:
    """Yields each object at any depth, also within JSON strings, and each other string."""
    if isinstance(value, str):
        if value.startswith(("{", "[")):
            with suppress(ValueError):
                yield from _objects_in(read_literal(value))
                return
        yield value
    elif isinstance(value, dict):
        yield value
        for inner in value.values():
            if isinstance(inner, dict | list | str):
                yield from _objects_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _objects_in(inner)


def _calls_in(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the arguments of everything within the value that has the shape of a call."""
    for found in _objects_in(value):
        if isinstance(found, str):
            for tag in _CALL_TAG.finditer(found):
                body = found[tag.end() :].partition(f"</{tag[1]}>")[0].strip()
                if body.startswith(("{", "[")):
                    yield from list(_calls_in(body) if not _CALL_TAG.search(body) else ()) or [("", None)]
        elif call := as_call(found):
            yield call


def as_call(value: dict[str, Any]) -> tuple[str, Any] | None:
    """Returns the name and the arguments of an object that has the shape of a call, and not of a tool's definition."""
    name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    if name is None or "description" in value:
        return None
    arguments = next((value[key] for key in _ARGUMENT_KEYS if isinstance(value.get(key), dict | str)), None)
    if arguments is None or (isinstance(arguments, dict) and "properties" in arguments and "type" in arguments):
        return None
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = read_literal(arguments or "{}")
    return name, arguments


def _replies_in(value: Any) -> Iterator[str]:
    for found in _objects_in(value):
        if isinstance(found, dict) and found.get("role", found.get("from")) in ("assistant", "gpt", "model", "tool"):
            text = found.get("content") or found.get("value") or found.get("parts")
            parts = text if isinstance(text, list) else [text]
            texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
            yield from (text for text in texts if isinstance(text, str) and text.strip())


def _was_read(call: tuple[str, Any], messages: tuple[Message, ...]) -> bool:
    turns = (message for message in messages if isinstance(message, Assistant))
    return any(read.name == call[0] and read.arguments == call[1] for turn in turns for read in turn.calls)


def _repeats(value: Any, messages: tuple[Message, ...]) -> bool:
    """Whether the value is the text of a message that was read, or the name or the arguments of one of its calls."""
    text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    for message in messages:
        content = message.content.strip()
        if content == text or (content and text.endswith(content) and "</think>" in text):
            return True
        if isinstance(message, Assistant) and any(text in (call.name, call.arguments_json) for call in message.calls):
            return True
    return isinstance(value, list) and all(_repeats(item, messages) for item in value)
