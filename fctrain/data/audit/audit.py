"""Runs `fctrain data check`: finds each row's errors and warnings, and collects statistics about the usable rows.

Rows are streamed, and only a hash of each is kept to find duplicates, so a large data set needs little memory.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fctrain.chat.conversation import Conversation, Preference, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.encoder import Encoder
from fctrain.data.audit.checks import content_errors, text_of
from fctrain.data.audit.personal_data import Kind, describe_counts, find_personal_data
from fctrain.data.audit.redaction import is_stand_in
from fctrain.data.audit.report import DataReport, TokenCounts
from fctrain.data.audit.warnings import warnings_of
from fctrain.data.decontamination import Questions, overlap_of
from fctrain.data.rows import Problem, Row, encode_row
from fctrain.data.splits import relation_keys
from fctrain.data.structure import Structure, structure_of

_LINES_PER_FILE = 1 << 40


class Audit:
    """One run of `fctrain data check`. Iterate over `check` for the problems, then call `report` for the totals."""

    def __init__(self, dialect: Dialect, encoder: Encoder | None, max_length: int, questions: Questions) -> None:
        self._dialect = dialect
        self._encoder = encoder
        self._max_length = max_length
        self._questions = questions
        self._repeats = _RepeatFinder()
        self._personal_data = _PersonalDataCounter()
        self._rows = 0
        self._usable = 0
        self._pairs = 0
        self._trained_tokens = 0
        self._structures: Counter[Structure] = Counter()
        self._calls: Counter[str] = Counter()
        self._turns: Counter[str] = Counter()
        self._lengths: Counter[int] = Counter()
        self._last_usable: Row[Any] | None = None

    def check(self, sources: Sequence[Iterable[Row[Conversation | Preference] | Problem]]) -> Iterator[Problem]:
        """Yields each problem as soon as it is found. `sources` holds what `read_rows` gives for each source."""
        for number, rows in enumerate(sources, 1):
            self._repeats.start_source(is_last=number == len(sources))
            for row in rows:
                self._rows += 1
                yield from [row] if isinstance(row, Problem) else self._check_row(row)
        yield from self._personal_data.warnings()
        if self._last_usable and self._turns["call"] and not self._turns["decline"]:
            message = "no row offers tools and declines them, so the model will learn to call whatever is asked"
            yield self._last_usable.problem(
                "no_declines", f"{message}. Add some, or set augment.remove_tools", "warning"
            )

    def _check_row(self, row: Row[Any]) -> list[Problem]:
        problems = [row.problem(error.code, str(error)) for error in content_errors(row.item, self._dialect)]
        self._personal_data.add(row)
        if repeat := self._repeats.check(row):
            problems.append(repeat)
        if overlap := overlap_of(row, self._questions):
            problems.append(overlap)
        if self._encoder and _is_usable(problems):
            sequences, left_out = encode_row(row, self._encoder, self._max_length)
            problems += left_out
            self._lengths.update(map(len, sequences))
            self._trained_tokens += sum(int(sequence.loss_mask.sum()) for sequence in sequences)
        if _is_usable(problems):
            conversation = row.item.sides()[0] if isinstance(row.item, Preference) else row.item
            self._count(row, conversation)
            problems += [row.problem(code, message, "warning") for code, message in warnings_of(conversation)]
        return problems

    def _count(self, row: Row[Any], conversation: Conversation) -> None:
        self._usable += 1
        self._last_usable = row
        if isinstance(row.item, Preference):
            self._pairs += 1
        else:
            self._structures[structure_of(conversation)] += 1
        for index, turn in conversation.trained_turns():
            for call in turn.calls:
                self._calls[call.name] += 1
            if turn.calls:
                self._turns["call"] += 1
            elif conversation.tools and index > 0 and isinstance(conversation.messages[index - 1], User):
                self._turns["decline"] += 1
            else:
                self._turns["other"] += 1

    def report(self, problems: Iterable[Problem]) -> DataReport:
        """Returns the statistics of the rows checked so far, with `problems`, which are those that `check` yielded."""
        return DataReport(
            rows=self._rows,
            usable=self._usable,
            stages={str(structure): self._structures[structure] for structure in Structure},
            pairs=self._pairs,
            turns={kind: self._turns[kind] for kind in ("call", "decline", "other")},
            tools=dict(self._calls.most_common()),
            tokens=self._token_counts() if self._lengths else None,
            problems=tuple(problems),
            personal_data={str(kind): count for kind, count in self._personal_data.counts.items()},
        )

    def _token_counts(self) -> TokenCounts:
        lengths = sorted(self._lengths.elements())
        return TokenCounts(
            total=sum(lengths),
            median=lengths[len(lengths) // 2],
            p95=lengths[len(lengths) * 95 // 100],
            max=lengths[-1],
            trained_share=self._trained_tokens / sum(lengths),
        )


class _PersonalDataCounter:
    """Counts the distinct values of each kind of personal data. It keeps their hashes, and never shows a value."""

    def __init__(self) -> None:
        self._hashes: dict[Kind, set[int]] = {kind: set() for kind in Kind}
        self._first_rows: dict[Kind, Row[Any]] = {}

    @property
    def counts(self) -> dict[Kind, int]:
        return {kind: len(hashes) for kind, hashes in self._hashes.items()}

    def add(self, row: Row[Any]) -> None:
        for found in find_personal_data(text_of(row.item)):
            if not is_stand_in(found):
                self._hashes[found.kind].add(hash(found.value))
                self._first_rows.setdefault(found.kind, row)

    def warnings(self) -> Iterator[Problem]:
        """Yields one warning for each kind that was found, at the first row that has it."""
        for kind, row in self._first_rows.items():
            counted = describe_counts({kind: self.counts[kind]})
            advice = "A model may repeat them; `fctrain data convert --redact` replaces them"
            yield row.problem("personal_data", f"the data holds {counted}, the first in this row. {advice}", "warning")


class _RepeatFinder:
    """Finds exact duplicates within a source, and requests that leak between sources, such as training and test files.

    To save memory, a row's position is one integer: its file's index times `_LINES_PER_FILE`, plus its line.
    """

    def __init__(self) -> None:
        self._files: list[str] = []
        self._first_file = 0  # the index of the current source's first file; a data set may have several
        self._is_last = False
        self._by_content: dict[int, int] = {}  # from the hash of a row to its first position in this source
        self._by_request: dict[int, int] = {}  # from the hash of its requests to its first position in any source

    def start_source(self, *, is_last: bool) -> None:
        self._by_content.clear()
        self._first_file = len(self._files)
        self._is_last = is_last

    def check(self, row: Row[Any]) -> Problem | None:
        if len(self._files) == self._first_file or self._files[-1] != row.file:
            self._files.append(row.file)
        position = (len(self._files) - 1) * _LINES_PER_FILE + (row.line or row.number)
        is_only_source = self._is_last and self._first_file == 0
        if not is_only_source:
            for index, key in enumerate(map(hash, (relation_keys(row)[0], *row.logged_turns))):
                # No later source will ask about the last one's rows, so they are not remembered.
                earlier = (self._by_request.get if self._is_last else self._by_request.setdefault)(key, position)
                if earlier // _LINES_PER_FILE < self._first_file:
                    relation = "is part of the same logged conversation" if index else "asks the same of the same tools"
                    return row.problem("overlap", f"{self._describe(earlier)} {relation}")
        earlier = self._by_content.setdefault(hash(row.item), position)
        if earlier != position:
            return row.problem("duplicate", f"the row is the same as {self._describe(earlier)}", "warning")
        return None

    def _describe(self, position: int) -> str:
        file_index, line = divmod(position, _LINES_PER_FILE)
        return f"{self._files[file_index]}:{line}"


def _is_usable(problems: list[Problem]) -> bool:
    return all(problem.severity == "warning" for problem in problems)
