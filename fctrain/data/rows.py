"""From a source to checked conversations. Every row comes out, as itself or as a problem that says why not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from fctrain.chat.conversation import Conversation, Preference, ToolSpec
from fctrain.chat.dialect import Dialect
from fctrain.data import openai, sharegpt
from fctrain.data.checks import check_content, check_structure
from fctrain.data.sources import read_source
from fctrain.errors import RowError

Item = TypeVar("Item", bound=Conversation | Preference, covariant=True)


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    row: int
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.row}: {self.message}"


@dataclass(frozen=True)
class Row(Generic[Item]):
    file: str
    number: int
    item: Item
    group: str | None = None

    def problem(self, code: str, message: str) -> Problem:
        return Problem(self.file, self.number, code, message)


def read_rows(
    source: str,
    *,
    split: str = "train",
    tools: tuple[ToolSpec, ...] = (),
    group_key: str | None = None,
    dialect: Dialect | None = None,
) -> Iterator[Row[Conversation | Preference] | Problem]:
    """`tools` go to rows that list none. With a dialect, the content is checked too, as training does."""
    for raw in read_source(source, split):
        try:
            item = read_item(raw.value, tools)
            if dialect:
                check_content(item, dialect)
            yield Row(raw.file, raw.number, item, _group(raw.value, group_key) if group_key else None)
        except RowError as error:
            yield Problem(raw.file, raw.number, str(error.code), str(error))


def read_item(value: Any, tools: tuple[ToolSpec, ...] = ()) -> Conversation | Preference:
    if isinstance(value, RowError):
        raise value
    if not isinstance(value, dict):
        raise RowError("unknown_layout", "a row must be a JSON object")
    present = {key for key in value if value[key] is not None}
    layout = sharegpt if "conversations" in present else openai
    item: Conversation | Preference
    if present & {"chosen", "rejected"}:
        item = layout.read_preference(value)
        item = replace(item, prompt=replace(item.prompt, tools=item.prompt.tools or tools))
    elif present & {"conversations", "messages"}:
        item = layout.read_conversation(value)
        item = replace(item, tools=item.tools or tools)
    else:
        found = ", ".join(value) or "no keys"
        raise RowError("unknown_layout", f"a row needs messages, conversations, or chosen and rejected; it has {found}")
    check_structure(item)
    return item


def _group(value: Any, key: str) -> str | None:
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return None if value in (None, "") else str(value)
