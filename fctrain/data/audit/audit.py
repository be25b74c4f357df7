"""The audit: training's own checks and some warnings, over any number of rows, holding only a hash of each."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fctrain.chat.conversation import Conversation, Preference, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.data.audit.checks import content_errors
from fctrain.data.audit.warnings import warnings_of
from fctrain.data.decontamination import Questions, overlap_of
from fctrain.data.rows import Problem, Row
from fctrain.data.splits import relation_keys
from fctrain.data.structure import Structure, structure_of
from fctrain.errors import RowError


@dataclass
class Audit:
    """Feed each source to `check`, and then call `finish`. The counts are of usable rows."""

    dialect: Dialect
    encoder: Encoder | None = None
    window: int = 0
    questions: Questions = field(default_factory=dict)  # of a benchmark
    rows: int = 0
    usable: int = 0
    pairs: int = 0
    stages: Counter[Structure] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    turns: Counter[str] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)
    trained_tokens: int = 0
    _files: list[str] = field(default_factory=list)
    # From the hash of a row, or of its requests, to its first place. A place is one integer, to save memory.
    _contents: dict[int, int] = field(default_factory=dict)
    _requests: dict[int, int] = field(default_factory=dict)
    _last: Row[Any] | None = None

    def check(self, rows: Iterable[Row[Conversation | Preference] | Problem], *, is_last: bool) -> Iterator[Problem]:
        self._contents.clear()
        first_file = len(self._files)
        for row in rows:
            self.rows += 1
            if isinstance(row, Problem):
                yield row
                continue
            if self._files[first_file:][-1:] != [row.file]:
                self._files.append(row.file)
            problems = [row.problem(fault.code, str(fault)) for fault in content_errors(row.item, self.dialect)]
            problems += self._relatives(row, first_file, remember=not is_last)
            problems += filter(None, [overlap_of(row, self.questions)])
            if _are_warnings(problems) and self.encoder:
                problems += self._measure(row, self.encoder)
            if _are_warnings(problems):
                problems += self._count(row)
            yield from problems

    def finish(self) -> Iterator[Problem]:
        if self._last and self.turns["call"] and not self.turns["decline"]:
            message = "no row offers tools and declines them, so the model will learn to call whatever is asked"
            yield self._last.problem("no_declines", f"{message}. Add some, or set augment.refusals", "warning")

    def _relatives(self, row: Row[Any], first_file: int, *, remember: bool) -> Iterator[Problem]:
        place = (len(self._files) - 1) << 40 | (row.line or row.number)
        if first_file or remember:
            mark = hash(relation_keys(row)[0])
            earlier = self._requests.setdefault(mark, place) if remember else self._requests.get(mark, place)
            if earlier >> 40 < first_file:
                yield row.problem("overlap", f"{self._spelled(earlier)} asks the same of the same tools")
                return
        if (earlier := self._contents.setdefault(hash(row.item), place)) != place:
            yield row.problem("duplicate", f"the row is the same as {self._spelled(earlier)}", "warning")

    def _spelled(self, place: int) -> str:
        return f"{self._files[place >> 40]}:{place & (1 << 40) - 1}"

    def _measure(self, row: Row[Any], encoder: Encoder) -> list[Problem]:
        sequences: list[Encoded]
        if isinstance(row.item, Preference):
            try:
                sequences, problems = list(fit_preference(row.item, encoder, self.window)), []
            except RowError as error:
                return [row.problem(error.code, str(error))]
        else:
            windows, left_out = split_into_windows(row.item, encoder, self.window)
            sequences = [window.encoded for window in windows]
            problems = [row.problem(turn.code, str(turn), "warning" if windows else "error") for turn in left_out]
        self.lengths.update(map(len, sequences))
        self.trained_tokens += sum(int(sequence.loss_mask.sum()) for sequence in sequences)
        return problems

    def _count(self, row: Row[Any]) -> list[Problem]:
        self.usable, self._last = self.usable + 1, row
        if isinstance(conversation := row.item, Preference):
            self.pairs += 1
            conversation = conversation.sides()[0]
        else:
            self.stages[structure_of(conversation)] += 1
        for index, turn in conversation.trained_turns():
            self.calls.update(call.name for call in turn.calls)
            declines = conversation.tools and index and isinstance(conversation.messages[index - 1], User)
            self.turns["call" if turn.calls else "decline" if declines else "other"] += 1
        return [row.problem(code, message, "warning") for code, message in warnings_of(conversation)]

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "usable": self.usable,
            "stages": {str(stage): self.stages[stage] for stage in Structure},
            "pairs": self.pairs,
            "turns": {kind: self.turns[kind] for kind in ("call", "decline", "other")},
            "tools": dict(self.calls.most_common()),
            **({"tokens": self._token_summary()} if self.lengths else {}),
        }

    def _token_summary(self) -> dict[str, Any]:
        lengths = sorted(self.lengths.elements())
        return {
            "total": sum(lengths),
            "median": lengths[len(lengths) // 2],
            "p95": lengths[len(lengths) * 95 // 100],
            "max": lengths[-1],
            "trained_share": self.trained_tokens / sum(lengths),
        }


def _are_warnings(problems: list[Problem]) -> bool:
    return all(problem.severity == "warning" for problem in problems)
