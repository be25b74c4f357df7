"""Reads a data file's rows as checked conversations. A row that cannot be used is reported as a `Problem`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolSpec
from fctrain.chat.dialect import Dialect
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.console import log
from fctrain.data.audit.checks import check_content, check_well_formed
from fctrain.data.audit.repair import repaired
from fctrain.data.formats.fields import invalid
from fctrain.data.formats.recognise import read_format
from fctrain.data.sources import MemoryRows, RowSource, read_source
from fctrain.data.sources.tools import ToolSource, load_tools
from fctrain.errors import FctrainError, RowError
from fctrain.files import atomically

Item = TypeVar("Item", bound=Conversation | Preference, covariant=True)
Severity = Literal["error", "warning"]
Columns = tuple[tuple[str, str], ...]  # (key, value as text)

NO_VALUE = "(none)"

_MISSING: Any = object()


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that is wrong with a row. An "error" makes the row unusable, and a "warning" does not."""

    file: str  # `<rows>` for rows in memory
    row: int  # counts rows from 1
    code: str  # the kind of problem, such as "invalid_arguments"
    message: str
    line: int | None = None  # only JSON Lines has one
    severity: Severity = "error"

    @property
    def place(self) -> str:
        """The row's location for error messages, as in `orders.jsonl:41`. Outside JSON Lines, it counts rows."""
        return f"{self.file}:{self.line or self.row}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    def as_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("file", "row", "severity", "code", "message")}


@dataclass(frozen=True)
class Row(Generic[Item]):
    """A conversation or a preference pair, with the file and the position that it was read from."""

    file: str
    number: int
    item: Item
    group: str | None = None  # rows of one group stay in one split
    line: int | None = None
    weight: float = 1.0  # how often the row is used in an epoch
    columns: Columns = ()  # the row's values under `ReadOptions.columns`

    def problem(self, code: str, message: str, severity: Severity = "error") -> Problem:
        return Problem(self.file, self.number, str(code), message, self.line, severity)


@dataclass(frozen=True)
class ReadOptions:
    """Says which rows of a data file to read, and how. A key with dots, such as `metadata.user`, is a nested key."""

    split: str = "train"
    tools: tuple[ToolSpec, ...] = ()  # for rows that list none
    fields: Mapping[str, str] = field(default_factory=dict)  # from our name for a field to the file's
    where: Mapping[str, Any] = field(default_factory=dict)  # the value that a row must have, or a list of such
    group_key: str | None = None
    columns: tuple[str, ...] = ()  # the keys whose values each row keeps, so that scores can be grouped by them
    reasoning_as_text: bool = False
    repair: bool = False


def read_options(
    *,
    tools: ToolSource | None = None,
    split: str = "train",
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    reasoning: str = "drop",
) -> ReadOptions:
    """Validates the arguments that public functions such as `check_data` take for reading data, and bundles them.

    `tools` is loaded here. Raises FctrainError if an argument has the wrong type or value.
    """
    if reasoning not in ("drop", "text"):
        raise FctrainError(f'reasoning must be "drop" or "text", not {reasoning!r}.')
    fields, where = fields or {}, where or {}
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in (*fields, *fields.values())):
        raise FctrainError(f'fields must map names to names, as in {{"messages": "traj"}}, not {fields!r}.')
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise FctrainError(f'where must map names to values, as in {{"reward": 1}}, not {where!r}.')
    return ReadOptions(
        split=split,
        tools=() if tools is None else load_tools(tools),
        fields=dict(fields),
        where={key: list(wanted) if isinstance(wanted, tuple | set) else wanted for key, wanted in where.items()},
        reasoning_as_text=reasoning == "text",
    )


def write_rows(source: MemoryRows, path: Path, reading: ReadOptions | None = None) -> None:
    """Saves in-memory rows as a JSON Lines file, with row n on line n. The file reads back as the same rows.

    `reading` matters for a `datasets` object: it names the split, and has the tool schemas by which `arrow.py` undoes
    Arrow's changes to call arguments. If a row is not JSON, this raises a FctrainError and writes nothing.
    """
    reading = reading or ReadOptions()
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for raw in read_source(source, reading.split, reading.tools):
            try:
                file.write(_json_line(raw.value, reading) + "\n")
            except RowError as error:
                raise FctrainError(f"{raw.file}:{raw.number}: {error}.") from error


def _json_line(value: Any, reading: ReadOptions) -> str:
    if not isinstance(value, dict):
        raise _not_a_row(value)
    with suppress(ValueError):
        return strict_json.dumps(value)
    # The row has a NaN or a lone surrogate. As in a file, that is an error only in a field that is read.
    read_item(value, reading.tools, reading.fields)
    return json.dumps(value)


def _not_a_row(value: Any) -> RowError:
    return value if isinstance(value, RowError) else RowError("unknown_layout", "a row must be a JSON object")


def read_rows(
    source: RowSource, reading: ReadOptions | None = None, dialect: Dialect | None = None
) -> Iterator[Row[Conversation | Preference] | Problem]:
    """Yields a `Row` for each usable row of a file or data set, and a `Problem` for each of the others.

    With a `dialect`, rows are also checked as for training, for example that their calls match the tools' schemas.
    """
    reading = reading or ReadOptions()
    total = filtered = repair_count = 0
    for raw in read_source(source, reading.split, reading.tools):
        total += 1
        try:
            if isinstance(raw.value, dict) and not is_wanted(raw.value, reading.where):
                filtered += 1
                continue
            item = read_item(raw.value, reading.tools, reading.fields)
            if reading.reasoning_as_text:
                item = _with_reasoning_as_text(item)
            if reading.repair:
                item, repairs = repaired(item)
                repair_count += len(repairs)
            if dialect:
                check_content(item, dialect)
            group = _lookup(raw.value, reading.group_key) if reading.group_key else None
            group = None if group in (_MISSING, None, "") else str(group)
            yield Row(raw.file, raw.number, item, group, raw.line, columns=column_values(raw.value, reading.columns))
        except RowError as error:
            yield Problem(raw.file, raw.number, str(error.code), str(error), raw.line)
    if repair_count:
        log.info("%s: %d values are respelled as their schemas want them.", source, repair_count)
    if filtered:
        condition = " and ".join(f"the wanted {key}" for key in reading.where)
        if filtered == total:
            raise FctrainError(f"{source}: none of its {total} rows has {condition}.")
        log.info("%s: %d of %d rows have %s; the others are passed over.", source, total - filtered, total, condition)


def read_item(
    value: Any, tools: tuple[ToolSpec, ...] = (), fields: Mapping[str, str] | None = None
) -> Conversation | Preference:
    """Reads one row in any known format, and checks that its messages form a conversation. Raises RowError."""
    if not isinstance(value, dict):
        raise _not_a_row(value)
    if fields:
        others = {key: found for key, found in value.items() if key not in fields.values()}
        value = others | {ours: _required(value, theirs) for ours, theirs in fields.items()}
    item = read_format(value, tools)
    check_well_formed(item)
    return item


def encode_row(row: Row[Any], encoder: Encoder, max_length: int) -> tuple[list[Encoded], list[Problem]]:
    """Tokenizes a row as training would. Returns its sequences, and a problem for each turn that cannot be trained.

    A conversation longer than `max_length` gives several sequences, and a preference pair gives its chosen and its
    rejected one. The problems are warnings if some of the row is still trained, and errors otherwise.
    """
    if isinstance(row.item, Preference):
        try:
            return list(fit_preference(row.item, encoder, max_length)), []
        except RowError as error:
            return [], [row.problem(error.code, str(error))]
    windows, left_out = split_into_windows(row.item, encoder, max_length)
    problems = [row.problem(turn.code, str(turn), "warning" if windows else "error") for turn in left_out]
    return [window.encoded for window in windows], problems


def _with_reasoning_as_text(item: Conversation | Preference) -> Conversation | Preference:
    """Moves each turn's reasoning to the start of its content, where it is trained like any text."""

    def merge(message: Message) -> Message:
        if not isinstance(message, Assistant):
            return message
        return Assistant("\n".join(filter(None, (message.reasoning, message.content))), message.calls, message.trained)

    def merge_all(messages: tuple[Message, ...]) -> tuple[Message, ...]:
        return tuple(map(merge, messages))

    if isinstance(item, Conversation):
        return Conversation(merge_all(item.messages), item.tools)
    prompt = Conversation(merge_all(item.prompt.messages), item.prompt.tools)
    return Preference(prompt, merge_all(item.chosen), merge_all(item.rejected), item.rated)


def column_values(row: dict[str, Any], keys: Sequence[str]) -> Columns:
    """Returns each key with the row's value under it as text, or with `NO_VALUE` if the row has none."""
    columns = []
    for key in keys:
        value = _lookup(row, key)
        if value in (_MISSING, None, ""):
            value = NO_VALUE
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        columns.append((key, text.encode(errors="backslashreplace").decode()))
    return tuple(columns)


def is_wanted(row: dict[str, Any], where: Mapping[str, Any]) -> bool:
    """Whether the row has the values that `where` asks for. Raises RowError if it lacks one of those keys."""
    return all(_required(row, key) in (want if isinstance(want, list) else [want]) for key, want in where.items())


def _required(row: dict[str, Any], key: str) -> Any:
    if (value := _lookup(row, key)) is _MISSING:
        raise invalid(key, f"is missing; the row has {', '.join(row) or 'no keys'}")
    return value


def _lookup(value: Any, key: str) -> Any:
    """The value under a key, which may have dots to reach into objects. Gives `_MISSING` if there is none."""
    if key in value:
        return value[key]
    for part in key.split("."):
        value = value.get(part, _MISSING) if isinstance(value, dict) else _MISSING
    return value
