"""Reads a data file's rows as checked conversations. A row that cannot be used is reported as a `Problem`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolSpec, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.console import log
from fctrain.data.audit.checks import check_content
from fctrain.data.audit.repair import repaired
from fctrain.data.formats.earlier import is_earlier_reading
from fctrain.data.formats.logs import Skip
from fctrain.data.joining import Joiner, RepeatCounter
from fctrain.data.notes import Notes
from fctrain.data.problem import Problem as Problem
from fctrain.data.problem import Severity
from fctrain.data.records import BRANCH_KEY, MISSING, RecordReader, as_row, lookup, whole_conversations
from fctrain.data.sources import MemoryRows, RowSource, read_source
from fctrain.data.sources.tools import ToolSource, load_tools
from fctrain.errors import FctrainError, RowError
from fctrain.files import atomically

Item = TypeVar("Item", bound=Conversation | Preference, covariant=True)
Columns = tuple[tuple[str, str], ...]  # (key, value as text)

NO_VALUE = "(none)"
ROWS_TO_TELL_A_LOG = 1000

_NO_MESSAGES = Conversation(())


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
    branch_of: str | None = None  # shared by the rows of a log that are branches of one conversation
    logged_turns: tuple[str, ...] = ()  # digests of its logged turns, which tie it to the same turns in other files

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
    ignore_keys: frozenset[str] = frozenset()  # the keys that the user has said do not matter
    join: bool | None = None  # whether the rows are a per-request log; None tells that from the rows


def read_options(
    *,
    tools: ToolSource | None = None,
    split: str = "train",
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    reasoning: str = "drop",
    ignore_keys: str | Iterable[str] = (),
    join: bool | None = None,
) -> ReadOptions:
    """Validates the arguments that public functions such as `check_data` take for reading data, and bundles them.

    `tools` is loaded here. Raises FctrainError if an argument has the wrong type or value.
    """
    if reasoning not in ("drop", "text", "native"):
        raise FctrainError(f'reasoning must be "drop", "text" or "native", not {reasoning!r}.')
    fields, where = fields or {}, where or {}
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in (*fields, *fields.values())):
        raise FctrainError(f'fields must map names to names, as in {{"messages": "traj"}}, not {fields!r}.')
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise FctrainError(f'where must map names to values, as in {{"reward": 1}}, not {where!r}.')
    ignored = (
        list(ignore_keys) if isinstance(ignore_keys, Iterable) and not isinstance(ignore_keys, str) else [ignore_keys]
    )
    if not all(isinstance(key, str) for key in ignored):
        raise FctrainError(f'ignore_keys must be a list of names, as in ["notes"], not {ignore_keys!r}.')
    if join is not None and not isinstance(join, bool):
        raise FctrainError(f"join must be True, False or None, not {join!r}.")
    return ReadOptions(
        split=split,
        tools=() if tools is None else load_tools(tools),
        fields=dict(fields),
        where={key: list(wanted) if isinstance(wanted, tuple | set) else wanted for key, wanted in where.items()},
        reasoning_as_text=reasoning == "text",
        ignore_keys=frozenset(ignored),
        join=join,
    )


def write_rows(source: MemoryRows, path: Path, reading: ReadOptions | None = None) -> None:
    """Saves in-memory rows as a JSON Lines file, with row n on line n. The file reads back as the same rows.

    `reading` matters for a `datasets` object: it names the split, and has the tool schemas by which `arrow.py` undoes
    Arrow's changes to call arguments. If a row is not JSON, this raises a FctrainError and writes nothing.
    """
    reading = reading or ReadOptions()
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        for raw in whole_conversations(read_source(source, reading.split, reading.tools)):
            try:
                file.write(_json_line(raw.value, reading) + "\n")
            except RowError as error:
                raise FctrainError(f"{raw.file}:{raw.number}: {error}.") from error


def _json_line(value: Any, reading: ReadOptions) -> str:
    value = as_row(value)
    with suppress(ValueError):
        return strict_json.dumps(value)
    # The row has a NaN or a lone surrogate. As in a file, that is an error only in a field that is read.
    for record in _reader(reading).records(value):
        if isinstance(record.item, RowError):
            raise record.item
    return json.dumps(value)


def read_rows(
    source: RowSource,
    reading: ReadOptions | None = None,
    dialect: Dialect | None = None,
    on_warning: Callable[[Problem], object] | None = None,
) -> Iterator[Row[Conversation | Preference] | Problem]:
    """Yields a `Row` for each usable row of a file or data set, and a `Problem` for each of the others.

    The requests of a log are joined, and give a row for each conversation. With a `dialect`, rows are also checked as
    for training, for example that their calls match the tools' schemas. Warnings, such as the one that names the keys
    which were not read, are passed to `on_warning`, or else logged.
    """
    reading = reading or ReadOptions()
    notes = Notes(str(source), on_warning)
    repair_count = 0
    for row in _joined_if_logged(_plain_rows(source, reading, notes), reading.join, notes):
        if isinstance(row, Problem):
            yield row
            continue
        item = _with_reasoning_as_text(row.item) if reading.reasoning_as_text else row.item
        try:
            if reading.repair:
                item, repairs = repaired(item)
                repair_count += len(repairs)
            if dialect:
                check_content(item, dialect)
        except RowError as error:
            yield row.problem(error.code, str(error))
            continue
        if isinstance(item, Conversation) and isinstance(item.messages[-1], User) and item.trained_turns():
            message = "the last user message has no answer, so nothing is trained for it"
            notes.unanswered(row.problem("unanswered_request", message, "warning"))
        yield row if item is row.item else replace(row, item=item)
    if repair_count:
        log.info("%s: %d values are respelled as their schemas want them.", source, repair_count)
    notes.finish(reading.where)


def _reader(reading: ReadOptions) -> RecordReader:
    paths = (*reading.where, *reading.columns, *reading.fields.values(), reading.group_key or "", BRANCH_KEY)
    used = {*paths, *(path.partition(".")[0] for path in paths)}
    return RecordReader(reading.tools, reading.fields, reading.where, reading.ignore_keys, used)


def _plain_rows(source: RowSource, reading: ReadOptions, notes: Notes) -> Iterator[tuple[Row[Any] | Problem, bool]]:
    """Yields each record of the source as it stands, and whether its layout is that of a per-request log."""
    reader = _reader(reading)
    number = 0
    for raw in whole_conversations(read_source(source, reading.split, reading.tools)):
        # A row that holds many records counts as so many rows, so that each has a number of its own.
        for number, record in enumerate(reader.records(raw.value), 1 if raw.number == 1 else number + 1):  # noqa: B020
            notes.records += 1
            item, columns = record.item, record.columns
            if item is None:
                notes.filtered += 1
            elif isinstance(item, Skip):
                notes.skipped[item] += 1
            elif isinstance(item, RowError):
                yield Problem(raw.file, number, str(item.code), str(item), raw.line), False
            else:
                if record.unread:
                    notes.unread(raw.file, number, raw.line, record.unread)
                group = _label(lookup(columns, reading.group_key)) if reading.group_key else None
                branch_of = _label(columns.get(BRANCH_KEY))
                values = column_values(columns, reading.columns) if reading.columns else ()
                row = Row(raw.file, number, item, group, raw.line, columns=values, branch_of=branch_of)
                yield row, record.is_logged


def _label(value: Any) -> str | None:
    return None if value in (MISSING, None, "") else str(value)


def _joined_if_logged(
    rows: Iterator[tuple[Row[Any] | Problem, bool]], join: bool | None, notes: Notes
) -> Iterator[Row[Any] | Problem]:
    """Yields the rows as they are, or joined into conversations if they are a log.

    Unless `join` says which, they are a log from the first row that has a log's layout, or if many of the first
    `ROWS_TO_TELL_A_LOG` continue one another.
    """
    if join is not None or is_earlier_reading():
        yield from _joined((row for row, _ in rows), notes) if join else (row for row, _ in rows)
        return
    repeats = RepeatCounter()
    first: list[Row[Any] | Problem] = []  # held back until it is known whether they are a log
    is_log, count = False, 0
    try:
        for count, (row, is_log) in enumerate(rows, 1):
            first.append(row)
            if isinstance(row, Row) and isinstance(row.item, Conversation):
                repeats.add(row.item)
            if is_log := is_log or (count == ROWS_TO_TELL_A_LOG and repeats.looks_like_a_log()):
                break
            if count >= ROWS_TO_TELL_A_LOG:
                yield from first
                first.clear()
    except FctrainError:  # The rest of the file is broken.
        yield from first
        raise
    if is_log or (count < ROWS_TO_TELL_A_LOG and repeats.looks_like_a_log()):
        yield from _joined(chain(first, (row for row, _ in rows)), notes)
        return
    yield from first
    if count > ROWS_TO_TELL_A_LOG and (continuations := repeats.continuations) > repeats.rows / 20:
        message = f"{continuations} rows repeat another row and add a turn, so its turns are trained again"
        cure = "If this is a per-request log, join its rows: --join, or data.join=true"
        file, number = row.file, row.row if isinstance(row, Problem) else row.number
        notes.warn(Problem(file, number, "repeated_history", f"{message}. {cure}", row.line, "warning"))


def _joined(rows: Iterable[Row[Any] | Problem], notes: Notes) -> Iterator[Row[Any] | Problem]:
    joiner: Joiner[Row[Any]] = Joiner()
    has_bad_answers = False
    for row in rows:
        if isinstance(row, Row) and isinstance(row.item, Conversation):
            joiner.add(row.item, replace(row, item=_NO_MESSAGES))
        else:
            has_bad_answers = has_bad_answers or (isinstance(row, Problem) and row.code == "nothing_to_train")
            yield row
    count = 0
    names: dict[str, str] = {}  # A conversation with several branches is named after the place of the first.
    # The answer of a request that was left out comes back in the history of later ones.
    for joined in joiner.conversations(trust_history=not has_bad_answers and not notes.filtered):
        count += 1
        row = joined.origin
        name = names.setdefault(joined.group, f"{Path(row.file).name}:{row.number}") if joined.group else row.branch_of
        yield replace(row, item=joined.conversation, branch_of=name, logged_turns=joined.turns)
    if count < joiner.requests:
        log.info("%s: %d logged requests are joined into %d conversation(s).", notes.source, joiner.requests, count)
    if joiner.untrusted_turns:
        message = "%s: %d turn(s) get weight 0, since they may be the answers of the requests that were left out."
        log.info(message, notes.source, joiner.untrusted_turns)


def read_item(
    value: Any, tools: tuple[ToolSpec, ...] = (), fields: Mapping[str, str] | None = None
) -> Conversation | Preference:
    """Reads one row in any known format, and checks that its messages form a conversation. Raises RowError."""
    return RecordReader(tools, fields or {}).item(value)


def encode_row(row: Row[Any], encoder: Encoder, max_length: int) -> tuple[list[Encoded], list[Problem]]:
    """Tokenizes a row as training would. Returns its sequences, and a problem for each turn that cannot be trained.

    A conversation may give several sequences, and a preference pair gives its chosen and its rejected one.
    The problems are warnings if some of the row is still trained, and errors otherwise.
    """
    if isinstance(row.item, Preference):
        try:
            return list(fit_preference(row.item, encoder, max_length)), []
        except RowError as error:
            return [], [row.problem(error.code, str(error))]
    windows, left_out = split_into_windows(row.item, encoder, max_length)
    problems = [row.problem(turn.code, str(turn), "warning" if windows else "error") for turn in left_out]
    return [sequence for window in windows for sequence in window.sequences], problems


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
        value = lookup(row, key)
        if value in (MISSING, None, ""):
            value = NO_VALUE
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        columns.append((key, text.encode(errors="backslashreplace").decode()))
    return tuple(columns)
