"""Making many conversations: each is verified, or dropped and counted. A teacher's work is saved as it arrives."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, System
from fctrain.chat.dialect import Dialect
from fctrain.chat.wire import row_dict
from fctrain.console import log, progress
from fctrain.errors import FctrainError, RequestError, RowError
from fctrain.files import append_json_line, read_appended_lines
from fctrain.synth.kinds import SHARES, ConversationKind, validate_conversation
from fctrain.synth.offline import Author
from fctrain.synth.plots import kind_of
from fctrain.synth.teacher import Teacher

JOURNAL_FORMAT = 1
TRIES_PER_ROW = 5  # a small phrasebook runs out of different conversations

Outcome = dict[str, Any]  # {kind, row} or {kind, code, message}


@dataclass
class Batch:
    rows: dict[str, ConversationKind] = field(default_factory=dict)  # each row's JSON
    dropped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first message of each code

    def add(self, outcome: Outcome) -> None:
        if "row" in outcome and (line := strict_json.dumps(outcome["row"])) not in self.rows:
            self.rows[line] = ConversationKind(outcome["kind"])
        else:
            self.dropped[code := outcome.get("code", "duplicate")] += 1
            self.examples.setdefault(code, outcome.get("message", "the same as an earlier row"))

    def summary(self) -> dict[str, Any]:
        kinds = Counter(self.rows.values())
        return {
            "attempts": len(self.rows) + self.dropped.total(),
            "rows": len(self.rows),
            "kinds": {str(kind): kinds[kind] for kind in ConversationKind if kinds[kind]},
            "dropped": dict(self.dropped.most_common()),
        }


def _attempt(kind: ConversationKind, write: Callable[[], Conversation], system: str, dialect: Dialect) -> Outcome:
    try:
        made = write()
        made = Conversation((System(system), *made.messages), made.tools) if system else made
        validate_conversation(made, dialect)
    except RowError as error:
        return {"kind": kind, "code": str(error.code), "message": str(error)}
    return {"kind": kind, "row": row_dict(made)}


def from_phrasebook(
    author: Author, kinds: Sequence[ConversationKind], count: int, system: str, dialect: Dialect
) -> Batch:
    batch = Batch()
    with progress("synth", count) as advance:
        for plot in islice(author.plots(kinds), TRIES_PER_ROW * count):
            before = len(batch.rows)
            batch.add(_attempt(kind_of(plot, author.book), partial(author.write, plot), system, dialect))
            advance(len(batch.rows) - before)
            if len(batch.rows) == count:
                break
    return batch


def from_teacher(
    teacher: Teacher,
    kinds: Sequence[ConversationKind],
    count: int,
    seed: int,
    dialect: Dialect,
    journal: "Journal",
    threads: int,
) -> Batch:
    """Attempt n depends on the seed and n alone, so a run can be continued, or extended to more rows."""
    cycle = [kind for layer in range(max(SHARES.values())) for kind in kinds if SHARES[kind] > layer]

    def attempt(number: int) -> Outcome:
        kind = cycle[number % len(cycle)]
        try:
            outcome = _attempt(kind, partial(teacher.write, kind, f"{seed} {number}"), teacher.system, dialect)
        except RequestError as error:  # not saved, so that the next run tries it again
            return {"kind": kind, "code": "request_failed", "message": str(error)}
        journal.save(number, outcome)
        return outcome

    outcomes = dict(journal.saved)
    missing = [number for number in range(count) if number not in outcomes]
    if len(missing) < count:
        log.info("Continuing: %d of %d attempts are in %s.", count - len(missing), count, journal.path)
    with progress("synth", count, count - len(missing)) as advance:
        pool = ThreadPoolExecutor(threads)
        try:
            numbers = {pool.submit(attempt, number): number for number in missing}
            for future in as_completed(numbers):
                outcomes[numbers[future]] = future.result()
                advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    batch = Batch()
    for number in range(count):
        batch.add(outcomes[number])
    return batch


@dataclass
class Journal:
    """JSON Lines: the settings, and then each attempt's outcome."""

    path: Path
    saved: dict[int, Outcome] = field(default_factory=dict)

    def made(self, path: Path) -> bool:
        """Whether every row of this file is saved here too, so that writing it again loses nothing."""
        saved = {strict_json.dumps(outcome["row"]).encode() for outcome in self.saved.values() if "row" in outcome}
        return saved.issuperset(path.read_bytes().splitlines())

    def save(self, number: int, outcome: Outcome) -> None:
        append_json_line(self.path, {"number": number, **outcome})


@contextmanager
def open_journal(path: Path, settings: dict[str, Any]) -> Iterator[Journal]:
    header = {"format_version": JOURNAL_FORMAT, **settings}
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout as error:
        raise FctrainError(f"Another process is writing {path}.") from error
    with lock:
        before, *entries = read_appended_lines(path) or [header]
        if not entries:
            path.write_text(strict_json.dumps(header), encoding="utf-8")
        elif changed := [key for key in header if before.get(key) != header[key]]:
            raise FctrainError(
                f"{path} was begun with another {', '.join(changed)}. Delete it, or choose another --out."
            )
        yield Journal(path, {entry["number"]: entry for entry in entries})
