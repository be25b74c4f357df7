"""A task is a setup for an environment and the user's turns, each with the calls that solve it. This reads one."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from fctrain.chat.conversation import ToolCall
from fctrain.data.formats.fields import decoded, encoded, invalid, objects, read_call, read_label, read_text
from fctrain.verify.reply import ReplyAssertions

_TASK_KEYS = ("id", "setup", "turns", "goal", "category")
_TURN_KEYS = ("user", "calls", "says", "never_says", "reply")
_CALL_KEYS = ("name", "arguments", "fails", "function", "type", "id")


@dataclass(frozen=True, slots=True)
class TaskTurn:
    """One thing that the user says, and what the assistant should do about it."""

    user: str
    calls: tuple[ToolCall, ...] = ()  # the reference calls, which are made one after another
    assertions: ReplyAssertions = ReplyAssertions()  # noqa: RUF009 (it is immutable)
    reply: str = ""  # the reference answer, which is trained on and never compared with a model's
    failing_calls: tuple[int, ...] = ()  # the indices of the calls whose tool is meant to raise


@dataclass(frozen=True, slots=True)
class Task:
    """Something that a user wants done, from a given starting state of an environment."""

    id: str
    setup_json: str  # the arguments of the environment's `reset`
    turns: tuple[TaskTurn, ...]
    goal: str = ""  # the instructions for a model that plays the user
    category: str = ""

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for turn in self.turns for call in turn.calls)


def read_task(row: Mapping[str, Any], default_id: str) -> Task:
    """Reads `{id, setup, turns, goal}`, or raises RowError. Other keys are columns for `--by` and `--where`."""
    for key in map(str, row):
        if key not in _TASK_KEYS and (similar := get_close_matches(key.lower(), _TASK_KEYS, n=1, cutoff=0.85)):
            raise invalid(key, f"is not read; write {similar[0]}")
        if key in _TURN_KEYS:
            raise invalid(key, "belongs inside one of the task's turns")
    setup = decoded(row.get("setup") or {}, "setup")
    if not isinstance(setup, dict):
        raise invalid("setup", "must be an object, which holds the arguments of reset")
    turns = tuple(_read_turn(turn, field) for turn, field in objects(row.get("turns"), "turns"))
    if not turns:
        raise invalid("turns", "is empty")
    return Task(
        id=default_id if row.get("id") is None else read_label(row["id"], "id"),
        setup_json=encoded(setup, "setup"),
        turns=turns,
        goal=read_text(row.get("goal") or "", "goal"),
        category=read_label(row["category"], "category") if row.get("category") else "",
    )


def read_assertions(row: Mapping[str, Any], prefix: str = "") -> ReplyAssertions:
    """Reads `says` and `never_says` from a task's turn or a test case. Each is one text or a list of texts.

    An entry of `says` may itself be a list of alternatives. `prefix` goes before the keys' names in error messages.
    """

    def texts(value: Any, key: str) -> tuple[str, ...]:
        return tuple(read_label(text, f"{prefix}{key}") for text in _as_list(value))

    says = tuple(texts(entry, "says") for entry in _as_list(row.get("says")))
    if not all(says):
        raise invalid(f"{prefix}says", "has an empty entry")
    return ReplyAssertions(says, texts(row.get("never_says"), "never_says"))


def _read_turn(turn: Mapping[str, Any], field: str) -> TaskTurn:
    _refuse_other_keys(turn, _TURN_KEYS, field)
    calls = objects(_as_list(turn.get("calls")), f"{field}.calls")
    for call, place in calls:
        _refuse_other_keys(call, _CALL_KEYS, place)
    assertions = read_assertions(turn, f"{field}.")
    reply = read_text(turn.get("reply") or "", f"{field}.reply").strip()
    if reply and not (verdict := assertions.judge(reply)).passed:
        raise invalid(f"{field}.reply", f"would itself fail: {verdict.message}")
    return TaskTurn(
        user=read_label(turn.get("user"), f"{field}.user"),
        calls=tuple(read_call(call, place) for call, place in calls),
        assertions=assertions,
        reply=reply,
        failing_calls=tuple(index for index, (call, _) in enumerate(calls) if call.get("fails") is True),
    )


def _refuse_other_keys(entry: Mapping[str, Any], known: tuple[str, ...], field: str) -> None:
    for key in entry:
        if key not in known:
            raise invalid(f"{field}.{key}", f"is not read; the keys here are {', '.join(known)}")


def _as_list(value: Any) -> list[Any]:
    if value is None or value == "":
        return []
    return value if isinstance(value, list) else [value]
