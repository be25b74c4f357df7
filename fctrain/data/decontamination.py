"""Finding the rows that ask a benchmark's questions. Their tools are not compared, since data sets respell those."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fctrain.chat.conversation import prompt_of
from fctrain.data.formats.fields import invalid
from fctrain.data.rows import Problem, Row, read_item
from fctrain.data.sources import read_source
from fctrain.data.splits import normalize_request
from fctrain.errors import FctrainError, RowError

SHORTEST = 20  # bytes; anyone may say "Yes, please."

Questions = Mapping[str, str]  # the plain text -> where it stands


def questions_in(sources: Sequence[str]) -> Questions:
    """The user messages of BFCL files of any category, of test cases, or of conversations."""
    found: dict[str, str] = {}
    for raw in (raw for source in sources for raw in read_source(source)):
        place = f"{raw.file}:{raw.line or raw.number}"
        try:
            texts = list(map(normalize_request, _requests(raw.value)))
        except RowError as error:
            raise FctrainError(f"{place}: no question can be read from this row: {error}") from error
        found |= {text: place for text in texts if len(text.encode()) >= SHORTEST and text not in found}
    return found


def _requests(value: Any) -> Iterator[str]:
    match value:
        case {"question": list(turns)} if all(isinstance(turn, list) for turn in turns):
            for message in (message for turn in turns for message in turn):
                match message:
                    case {"role": "user", "content": str(text)}:
                        yield text
                    case {"role": "system" | "assistant" | "tool"}:
                        pass
                    case _:
                        raise invalid("question", "has a message with an unknown role, or without text")
        case {"test_id": _, "input": str(text)}:
            yield text
        case _:
            yield from prompt_of(read_item(value)).requests()


def overlap_of(row: Row[Any], questions: Questions) -> Problem | None:
    asked = map(normalize_request, prompt_of(row.item).requests()) if questions else ()
    place = next(filter(None, map(questions.get, asked)), None)
    return row.problem("overlap", f"{place} asks the same") if place else None
