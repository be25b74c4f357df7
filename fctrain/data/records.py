"""Reads one raw row as its records. Most rows are one record, but a trace or a batch of spans holds many."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from fctrain.chat.conversation import Conversation, Preference, ToolSpec
from fctrain.data.audit.checks import check_well_formed
from fctrain.data.formats.fields import invalid
from fctrain.data.formats.logs import Skip, records_in, request_in
from fctrain.data.formats.messages import is_message
from fctrain.data.formats.recognise import read_format
from fctrain.data.formats.unread import Unread, words_of
from fctrain.data.sources import RawRow
from fctrain.errors import RowError

BRANCH_KEY = "branch_of"  # Under this key, `data convert` names the logged conversation that a row is a branch of.
MISSING: Any = object()


@dataclass(slots=True)
class Record:
    """What one row, span or observation was read as. `item` is None if it lacks the values that `where` asks for."""

    item: Conversation | Preference | RowError | Skip | None
    columns: dict[str, Any] = field(default_factory=dict)  # as the file has them
    unread: Iterable[str] = ()  # the keys to warn of
    is_logged: bool = False  # whether its layout is that of a per-request log


@dataclass(frozen=True)
class RecordReader:
    """Reads rows with one source's options. `used` has the keys that the caller reads itself, such as a group's."""

    tools: tuple[ToolSpec, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, Any] = field(default_factory=dict)
    ignored: Set[str] = frozenset()
    used: Set[str] = frozenset()

    def records(self, value: Any) -> list[Record]:
        """Returns at least one record for a row's JSON value. It raises nothing, and gives a RowError as an item."""
        try:
            row = as_row(value)
            unread = Unread(self.ignored, self.used)
            listed = None if self.fields else records_in(row, unread)
        except RowError as error:
            return [Record(error)]
        if listed is None:
            return [self._record(row, unread)]
        records = [self._record(record, unread.copy()) for record, _ in listed]
        for record, (_, place) in zip(records, listed, strict=True):
            if isinstance(record.item, RowError):
                record.item = RowError(record.item.code, f"{place}: {record.item}")
        return records or [Record(Skip.OTHER)]

    def item(self, value: Any) -> Conversation | Preference:
        """Reads a row that holds one conversation or pair. Raises RowError."""
        items = [record.item for record in self.records(value) if not isinstance(record.item, Skip | None)]
        if len(items) != 1:
            raise RowError("unknown_layout", f"the row holds {len(items)} answered requests, where one is expected")
        if isinstance(items[0], RowError):
            raise items[0]
        return items[0]

    def _record(self, columns: dict[str, Any], unread: Unread) -> Record:
        try:
            if self.where and not self._is_wanted(columns):
                return Record(None)
            row = columns
            if self.fields:
                others = {key: found for key, found in row.items() if key not in self.fields.values()}
                row = others | {ours: _required(columns, theirs) for ours, theirs in self.fields.items()}
            request = request_in(row, unread)
            if isinstance(request, Skip):
                return Record(request)
            item = read_format(request or row, self.tools, unread)
            named = unread.settle(item)
            check_well_formed(item)
        except RowError as error:
            return Record(error)
        return Record(item, columns, named, is_logged=request is not None and "response" in request)

    def _is_wanted(self, columns: dict[str, Any]) -> bool:
        try:
            return is_wanted(columns, self.where)
        except RowError:
            if isinstance(request_in(columns, Unread()), Skip):  # A record that gives no row need not have the key.
                return True
            raise


def as_row(value: Any) -> dict[str, Any]:
    """Returns a row as an object. A list of messages is a row too. Raises RowError for any other value."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list) and value and is_message(value[0]):
        return {"messages": value}
    raise value if isinstance(value, RowError) else RowError("unknown_layout", "a row must be a JSON object")


def whole_conversations(rows: Iterable[RawRow]) -> Iterator[RawRow]:
    """Passes rows through, but makes one row of a JSON array whose items are the messages of a conversation."""
    for _, group in groupby(rows, lambda row: row.file):
        for row in group:
            if row.number > 1 or row.line is not None or not is_message(row.value):
                yield row
                continue
            messages = [row.value, *(later.value for later in group)]  # noqa: B031 (the first row is already taken)
            error = next((value for value in messages if isinstance(value, RowError)), None)
            yield replace(row, value=error or _several_conversations(messages) or {"messages": messages})


def _several_conversations(messages: list[Any]) -> RowError | None:
    for key in messages[0]:
        is_thread = words_of(key)[-1] == "id" and words_of(key)[0] in ("conversation", "session", "thread", "chat")
        if is_thread and any(isinstance(other, dict) and other.get(key) != messages[0][key] for other in messages):
            cause = f"the rows are single messages with different values of {key}"
            return RowError("unknown_layout", f"{cause}. Put each conversation's messages in a row of their own")
    return None


def is_wanted(row: dict[str, Any], where: Mapping[str, Any]) -> bool:
    """Whether the row has the values that `where` asks for. Raises RowError if it lacks one of those keys."""
    return all(_required(row, key) in (want if isinstance(want, list) else [want]) for key, want in where.items())


def _required(row: dict[str, Any], key: str) -> Any:
    if (value := lookup(row, key)) is MISSING:
        raise invalid(key, f"is missing; the row has {', '.join(row) or 'no keys'}")
    return value


def lookup(value: Any, key: str) -> Any:
    """The value under a key, which may have dots to reach into objects. Gives `MISSING` if there is none.

    The keys on the way may have dots of their own, as a span's attributes do.
    """
    if not isinstance(value, dict):
        return MISSING
    if key in value:
        return value[key]
    outer, _, inner = key.partition(".")
    return lookup(value.get(outer), inner) if inner else MISSING
