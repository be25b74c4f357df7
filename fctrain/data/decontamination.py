"""Finds the data rows that contain a benchmark's questions, so that training on them does not inflate its score.

Only the user's messages are compared, because data sets often rewrite the schemas of the tools that they copy.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fctrain.chat.conversation import prompt_of
from fctrain.data.formats.recognise import read_format
from fctrain.data.rows import Problem, Row, read_item
from fctrain.data.sources import RowSource, read_source
from fctrain.data.splits import normalize_request
from fctrain.errors import FctrainError, RowError

MIN_QUESTION_BYTES = 20  # a shorter message, such as "Yes, please.", could come from anyone

Questions = Mapping[str, str]  # from a question's normalised text to the file and line that ask it


def questions_in(sources: Sequence[RowSource]) -> Questions:
    """Reads benchmark files, and maps each user message in them, normalized, to its `file:line`.

    A file may hold BFCL questions, test cases or conversations. Very short messages are left out.
    """
    found: dict[str, str] = {}
    for source in sources:
        for raw in read_source(source):
            location = f"{raw.file}:{raw.line or raw.number}"
            try:
                requests = _requests(raw.value)
            except RowError as error:
                raise FctrainError(f"{location}: no question can be read from this row: {error}") from error
            for text in map(normalize_request, requests):
                if len(text.encode()) >= MIN_QUESTION_BYTES:
                    found.setdefault(text, location)
    return found


def _requests(value: Any) -> list[str]:
    match value:
        case {"question": list(turns)} if all(isinstance(turn, list) for turn in turns):
            # This is `read_item` without its check of the messages' order, since a question may lack the calls
            # that its results answer.
            messages = [message for turn in turns for message in turn]
            return prompt_of(read_format({"messages": messages}, ())).requests()
        case {"test_id": _, "input": str(text)}:
            return [text]
    return prompt_of(read_item(value)).requests()


def overlap_of(row: Row[Any], questions: Questions) -> Problem | None:
    """Returns an "overlap" problem if one of the row's user messages is a benchmark question, or else None."""
    if not questions:
        return None
    for request in prompt_of(row.item).requests():
        if location := questions.get(normalize_request(request)):
            return row.problem("overlap", f"{location} asks the same")
    return None
