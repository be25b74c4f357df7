"""Test cases as a team writes them: a request, and the call, calls, steps or intent that are due."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, ToolSpec, User
from fctrain.data.formats.definitions import read_tools
from fctrain.data.formats.fields import decoded, encoded, invalid, objects, read_name, read_text, with_system
from fctrain.data.rows import read_item
from fctrain.data.structure import Structure, structure_of
from fctrain.evaluation.cases import Case, Scope
from fctrain.verify.rules import ExpectedCall, Rules

LISTS = ("test_cases", "cases", "tests")  # where a file that is one object holds its cases
SHARED = ("tools", "system", "category")  # what such a file can say of them all

_DUE = ("expected_tool", "expected_calls", "expected_steps")
_KEYS = ("test_id", "input", "expected_intent", *_DUE, "expected_params", "key_params", *SHARED)
_CALL_KEYS = ("tool", "params", "key_params", "after")


def is_test_case(row: Mapping[str, Any]) -> bool:
    return bool(row.keys() & {"test_id", "expected_intent", *_DUE})


def read_test_case(row: dict[str, Any], tools: tuple[ToolSpec, ...], category: str) -> Case:
    """`tools` and `category` go to a case that has none. Other keys than ours are the team's notes."""
    for key in (str(key) for key in row if key not in _KEYS):
        close = get_close_matches(key.lower(), _KEYS, 1, 0.85)
        if close or key.startswith("expected_"):
            advice = f"write {close[0]}" if close else f"a case has {', '.join(_KEYS)}"
            raise invalid(key, f"is not read; {advice}")
    intent = None if row.get("expected_intent") in (None, "") else read_label(row["expected_intent"], "expected_intent")
    scope, wanted = _due(row, intent)
    prompt = _prompt(row, offered_tools(row.get("tools"), tools))
    return Case(
        read_label(row.get("test_id"), "test_id"),
        Structure.MULTI_STEP if scope == Scope.EPISODE else structure_of(prompt),
        prompt,
        Assistant("", tuple(entry.call for entry in wanted)),
        read_label(row.get("category") or category, "category"),
        Rules.LENIENT,
        scope,
        wanted,
        intent,
    )


def read_label(value: Any, field: str) -> str:
    if not (text := read_text(str(value) if type(value) in (int, float) else value, field).strip()):
        raise invalid(field, "is blank")
    return text


def offered_tools(listed: Any, given: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
    """A case lists definitions, or the names of some of the given tools."""
    if not isinstance(listed, list) or not listed or not all(isinstance(n, str) and "{" not in n for n in listed):
        return read_tools(listed, "tools") or given
    by_name = {tool.name: tool for tool in given}
    if unknown := [name for name in listed if name not in by_name]:
        raise invalid("tools", f"names {unknown[0]!r}, which --tools does not define")
    return tuple(by_name[name] for name in dict.fromkeys(listed))


def _prompt(row: dict[str, Any], tools: tuple[ToolSpec, ...]) -> Conversation:
    if not isinstance(request := row.get("input"), list):
        read_label(request, "input")
        return Conversation(with_system(row, (User(str(request)),)), tools)
    history = read_item({"messages": request, "system": row.get("system")})
    if not isinstance(history, Conversation) or not isinstance(history.messages[-1], User | ToolResult):
        raise invalid("input", "must end with a user message or a tool result")
    return Conversation(history.messages, tools)


def _due(row: dict[str, Any], intent: str | None) -> tuple[Scope, tuple[ExpectedCall, ...]]:
    given = [key for key in _DUE if row.get(key) not in (None, "")]
    if len(given) > 1:
        raise invalid(given[0], f"and {given[1]} are both given; keep one")
    if given == ["expected_tool"]:
        if isinstance(name := row["expected_tool"], list | dict):
            raise invalid("expected_tool", "must be one name; several calls go in expected_calls")
        if name in ("null", "none", "None", "NULL"):  # without schemas, it would be a tool that no model calls
            raise invalid("expected_tool", f"is the text {name!r}; write null, without quotes, where no call is due")
        entry = {"tool": name, "params": row.get("expected_params")}
        return Scope.TURN, (_wanted(entry | {"key_params": row.get("key_params")}, "expected_", 0),)
    if stray := [key for key in ("expected_params", "key_params") if row.get(key) not in (None, "", [], {}, "{}")]:
        raise invalid(stray[0], "belongs with the name of a tool in expected_tool")
    if given:
        [key] = given
        entries = enumerate(objects(row[key], key))
        wanted = tuple(
            _wanted(entry, f"{at}.", place if key == "expected_steps" else 0) for place, (entry, at) in entries
        )
        return Scope.EPISODE if key == "expected_steps" and wanted else Scope.TURN, wanted
    if "expected_tool" not in row and intent is None:
        raise invalid("expected_tool", "is missing; write null where no call is due")
    return Scope.TURN if "expected_tool" in row else Scope.INTENT, ()


def _wanted(entry: dict[str, Any], prefix: str, earlier: int) -> ExpectedCall:
    """`earlier` is how many steps it may wait for. It waits for the last of them, unless it says otherwise."""
    if unknown := [key for key in entry if key not in _CALL_KEYS]:
        raise invalid(f"{prefix}{unknown[0]}", f"is not read; a call has {', '.join(_CALL_KEYS)}")
    name = read_name({"name": read_label(entry.get("tool"), f"{prefix}tool")}, f"{prefix}tool")
    arguments = decoded({} if entry.get("params") in (None, "", []) else entry["params"], f"{prefix}params")
    if not isinstance(arguments, dict):
        raise invalid(f"{prefix}params", "must be an object")
    key_params = _listed(entry.get("key_params"))
    if unknown := [key for key in key_params if not _has(arguments, str(key))]:
        raise invalid("key_params", f"names {unknown[0]!r}, which is not in {prefix}params")
    after = _listed(entry.get("after", earlier or None))
    if not all(type(number) is int and 1 <= number <= earlier for number in after):
        raise invalid(f"{prefix}after", "must list the numbers of earlier expected_steps, from 1")
    call = ToolCall(name, encoded(arguments, f"{prefix}params"))
    return ExpectedCall(call, frozenset(map(str, key_params)), after=frozenset(number - 1 for number in after))


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _has(value: Any, path: str) -> bool:
    """A path such as `guest.name` passes through lists."""
    if isinstance(value, list):
        return any(_has(item, path) for item in value)
    first, _, rest = path.partition(".")
    return isinstance(value, dict) and (path in value or _has(value.get(first), rest))
