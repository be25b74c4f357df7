"""Reads the test cases that users write for `fctrain eval`, such as `{test_id, input, expected_tool, expected_params}`.

A case may instead expect several calls in one turn, the steps of an episode, or only an intent label.
"""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, ToolSpec, User
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, encoded, invalid, objects, read_label, read_name, with_system
from fctrain.data.rows import read_item
from fctrain.data.structure import Structure, structure_of
from fctrain.evaluation.cases import Case, Scope
from fctrain.rollout.tasks import read_assertions
from fctrain.verify.rules import ExpectedCall, Rules

LIST_KEYS = ("test_cases", "cases", "tests")  # where a file that is one object holds its cases
SHARED_KEYS = ("tools", "system", "category")  # what such a file can set for all its cases

_EXPECTATION_KEYS = ("expected_tool", "expected_calls", "expected_steps")
_DETAIL_KEYS = ("expected_params", "key_params", "unordered_params", "says", "never_says")
CASE_KEYS = ("test_id", "input", "expected_intent", *_EXPECTATION_KEYS, *_DETAIL_KEYS, *SHARED_KEYS)
_CALL_KEYS = ("tool", "params", "key_params", "unordered_params", "after")


def is_test_case(row: Mapping[str, Any]) -> bool:
    return any(key in row for key in ("test_id", "expected_intent", *_EXPECTATION_KEYS))


def read_test_case(row: dict[str, Any], tools: tuple[ToolSpec, ...], category: str) -> Case:
    """Reads one test case. `tools` and `category` are used if it has none of its own."""
    _refuse_misspelled_keys(row)
    intent = None if row.get("expected_intent") in (None, "") else read_label(row["expected_intent"], "expected_intent")
    scope, expected_calls = _read_expectation(row, intent)
    assertions = read_assertions(row)
    if assertions.says and scope == Scope.TURN and expected_calls:
        raise invalid("says", "is about a reply in words, and this case expects a call. Use expected_steps")
    prompt = _read_prompt(row, offered_tools(row.get("tools"), tools))
    return Case(
        id=read_label(row.get("test_id"), "test_id"),
        stage=Structure.MULTI_STEP if scope == Scope.EPISODE else structure_of(prompt),
        prompt=prompt,
        expected=Assistant("", tuple(expected.call for expected in expected_calls)),
        category=read_label(row.get("category") or category, "category"),
        rules=Rules.LENIENT,
        scope=scope,
        call_details=expected_calls,
        intent=intent,
        assertions=assertions,
    )


def offered_tools(listed: Any, given: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
    """Returns the tools that a test case offers the model. `listed` is its `tools` field, and `given` are from --tools.

    The field holds either full definitions or the names of some `given` tools. If it is empty, all `given` are offered.
    """
    are_names = isinstance(listed, list) and all(isinstance(item, str) and "{" not in item for item in listed)
    if not listed or not are_names:
        return read_tools(listed, "tools") or given
    by_name = {tool.name: tool for tool in given}
    for name in listed:
        if name not in by_name:
            raise invalid("tools", f"names {name!r}, which --tools does not define")
    return tuple(by_name[name] for name in dict.fromkeys(listed))


def _refuse_misspelled_keys(row: dict[str, Any]) -> None:
    """Raises if a test case has a likely typo for a known key, such as `expected_tools`, which would else be ignored.

    Other unknown keys are allowed, as the user's own notes.
    """
    for key in map(str, row):
        if key in CASE_KEYS:
            continue
        if similar := get_close_matches(key.lower(), CASE_KEYS, n=1, cutoff=0.85):
            raise invalid(key, f"is not read; write {similar[0]}")
        if key.startswith("expected_"):
            raise invalid(key, f"is not read; a case has {', '.join(CASE_KEYS)}")


def _read_prompt(row: dict[str, Any], tools: tuple[ToolSpec, ...]) -> Conversation:
    request = row.get("input")
    if not isinstance(request, list):
        read_label(request, "input")  # only to check it, since the text is used with its spaces
        return Conversation(with_system(row, (User(str(request)),)), tools)
    history = read_item({"messages": request, "system": row.get("system")})
    if not isinstance(history, Conversation) or not isinstance(history.messages[-1], User | ToolResult):
        raise invalid("input", "must end with a user message or a tool result")
    return Conversation(history.messages, tools)


def _read_expectation(row: dict[str, Any], intent: str | None) -> tuple[Scope, tuple[ExpectedCall, ...]]:
    """Returns what a test case judges (one turn, an episode or only the intent), and the calls that it expects."""
    given = [key for key in _EXPECTATION_KEYS if row.get(key) not in (None, "")]
    if len(given) > 1:
        raise invalid(given[0], f"and {given[1]} are both given; keep one")
    if given == ["expected_tool"]:
        return Scope.TURN, (_read_expected_tool(row),)
    for key in ("expected_params", "key_params", "unordered_params"):
        if row.get(key) not in (None, "", [], {}, "{}"):
            raise invalid(key, "belongs with the name of a tool in expected_tool")
    if given:
        [key] = given
        are_steps = key == "expected_steps"
        calls = tuple(
            _read_call(entry, f"{field}.", earlier_steps=index if are_steps else 0)
            for index, (entry, field) in enumerate(objects(row[key], key))
        )
        return (Scope.EPISODE if are_steps and calls else Scope.TURN), calls
    if "expected_tool" in row or (row.get("says") and intent is None):
        return Scope.TURN, ()
    if intent is None:
        raise invalid("expected_tool", "is missing; write null where no call is due")
    return Scope.INTENT, ()


def _read_expected_tool(row: dict[str, Any]) -> ExpectedCall:
    name = row["expected_tool"]
    if isinstance(name, list | dict):
        raise invalid("expected_tool", "must be one name; several calls go in expected_calls")
    if name in ("null", "none", "None", "NULL"):  # without schemas, this would pass for a tool that no model calls
        raise invalid("expected_tool", f"is the text {name!r}; write null, without quotes, where no call is due")
    entry = {"tool": name, "params": row.get("expected_params")}
    entry |= {key: row.get(key) for key in ("key_params", "unordered_params")}
    return _read_call(entry, "expected_", earlier_steps=0)


def _read_call(entry: dict[str, Any], prefix: str, earlier_steps: int) -> ExpectedCall:
    """Reads one expected call of a test case, `{tool, params, key_params, unordered_params, after}`.

    `prefix` goes before those keys' names in error messages. `earlier_steps` is how many steps of an episode come
    before this one. A step must follow the previous one, unless `after` lists the numbers of those that it must follow.
    """
    for key in entry:
        if key not in _CALL_KEYS:
            raise invalid(f"{prefix}{key}", f"is not read; a call has {', '.join(_CALL_KEYS)}")
    name = read_name({"name": read_label(entry.get("tool"), f"{prefix}tool")}, f"{prefix}tool")
    arguments = decoded({} if entry.get("params") in (None, "", []) else entry["params"], f"{prefix}params")
    if not isinstance(arguments, dict):
        raise invalid(f"{prefix}params", "must be an object")
    marked = {key: frozenset(map(str, _as_list(entry.get(key)))) for key in ("key_params", "unordered_params")}
    for key, paths in marked.items():
        for path in sorted(paths):
            if not (values := _values_at(arguments, path)):
                raise invalid(key, f"names {path!r}, which is not in {prefix}params")
            if key == "unordered_params" and not any(isinstance(value, list) for value in values):
                raise invalid(key, f"names {path!r}, which is not a list")
    after = _as_list(entry.get("after", earlier_steps or None))
    if not all(type(number) is int and 1 <= number <= earlier_steps for number in after):
        raise invalid(f"{prefix}after", "must list the numbers of earlier expected_steps, from 1")
    call = ToolCall(name, encoded(arguments, f"{prefix}params"))
    indices = frozenset(number - 1 for number in after)
    return ExpectedCall(call, marked["key_params"], after=indices, unordered_params=marked["unordered_params"])


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _values_at(value: Any, path: str) -> list[Any]:
    """Returns the values at a dotted path, such as `guest.name`. In a list, each item may have one."""
    if isinstance(value, list):
        return [found for item in value for found in _values_at(item, path)]
    if not isinstance(value, dict):
        return []
    first, _, rest = path.partition(".")
    return [value[path]] if path in value else _values_at(value.get(first), rest)
