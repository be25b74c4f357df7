"""Generates many conversations from a phrasebook, a teacher or tasks, and keeps the valid and distinct ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from fctrain.chat import strict_json
from fctrain.chat.conversation import Conversation, System
from fctrain.chat.dialect import Dialect
from fctrain.chat.wire import row_dict
from fctrain.console import log, progress
from fctrain.errors import RequestError, RowError
from fctrain.rollout.reference import CheckedTask
from fctrain.synth.generator import PhrasebookGenerator
from fctrain.synth.journal import Journal, SynthesisAttempt
from fctrain.synth.kinds import KIND_WEIGHTS, ConversationKind, validate_conversation
from fctrain.synth.scenarios import kind_of
from fctrain.synth.solutions import kind_of_solution
from fctrain.synth.teacher import TeacherGenerator

ATTEMPTS_PER_ROW = 5  # there is a limit because a small phrasebook runs out of different conversations
REQUEST_FAILED = "request_failed"  # the code of an attempt whose request to the teacher failed


@dataclass(frozen=True, slots=True, kw_only=True)
class SynthesisSettings:
    """How many conversations to generate, and of which kinds. It applies to a phrasebook and to a teacher alike."""

    count: int  # the number of rows from a phrasebook, or of attempts by a teacher
    kinds: Sequence[ConversationKind]
    seed: int
    system: str
    dialect: Dialect


@dataclass
class GeneratedRows:
    """The distinct synthetic rows made so far, and how many generated conversations were dropped for each reason."""

    kind_by_line: dict[str, ConversationKind] = field(default_factory=dict)  # the keys are the rows, as JSON text
    dropped: Counter[str] = field(default_factory=Counter)
    drop_examples: dict[str, str] = field(default_factory=dict)  # the first message for each reason

    def __len__(self) -> int:
        return len(self.kind_by_line)

    def add(self, attempt: SynthesisAttempt) -> None:
        if attempt.row is None:
            self._drop(attempt.code, attempt.message)
        elif (line := strict_json.dumps(attempt.row)) in self.kind_by_line:
            self._drop("duplicate", "the same as an earlier row")
        else:
            self.kind_by_line[line] = attempt.kind

    def _drop(self, code: str, message: str) -> None:
        self.dropped[code] += 1
        self.drop_examples.setdefault(code, message)


def generate_from_phrasebook(generator: PhrasebookGenerator, settings: SynthesisSettings) -> GeneratedRows:
    """Generates conversations until there are `settings.count` distinct valid rows, and returns them.

    It gives up after `ATTEMPTS_PER_ROW` times that many tries, so a small phrasebook may give fewer rows.
    """
    rows = GeneratedRows()
    with progress("synth", settings.count) as advance:
        for scenario in islice(generator.scenarios(settings.kinds), ATTEMPTS_PER_ROW * settings.count):
            count_before = len(rows)
            rows.add(_attempt(kind_of(scenario, generator.book), partial(generator.generate, scenario), settings))
            advance(len(rows) - count_before)
            if len(rows) == settings.count:
                break
    if 0 < len(rows) < settings.count:
        log.warning("The phrasebook gave only %d different rows. Add phrasings or values.", len(rows))
    return rows


def generate_from_teacher(
    generator: TeacherGenerator, settings: SynthesisSettings, *, journal: Journal | None, concurrency: int
) -> GeneratedRows:
    """Has the teacher write `settings.count` conversations, and returns the valid ones.

    An attempt's kind and random draws depend only on the seed and its number, so generation can be extended.
    """
    # Each kind appears as often as its weight. The cycle opens with one of each, so even a few rows cover them all.
    passes = range(max(KIND_WEIGHTS.values()))
    kind_cycle = [kind for index in passes for kind in settings.kinds if KIND_WEIGHTS[kind] > index]

    def make_attempt(number: int) -> SynthesisAttempt:
        kind = kind_cycle[number % len(kind_cycle)]
        return _attempt(kind, partial(generator.generate, kind, f"{settings.seed} {number}"), settings)

    return _run_attempts(make_attempt, settings.count, journal, concurrency)


def generate_from_tasks(
    tasks: Sequence[CheckedTask],
    solve: Callable[[CheckedTask], Conversation],
    dialect: Dialect,
    *,
    journal: Journal | None = None,
    concurrency: int = 1,
) -> GeneratedRows:
    """Makes one attempt at each task with `solve`, which raises RowError if it fails. Returns the valid rows."""

    def make_attempt(number: int) -> SynthesisAttempt:
        try:
            conversation = solve(tasks[number])
            validate_conversation(conversation, dialect)
        except RowError as error:
            return SynthesisAttempt(ConversationKind.CALL, code=str(error.code), message=str(error))
        return SynthesisAttempt(kind_of_solution(conversation), row_dict(conversation))

    return _run_attempts(make_attempt, len(tasks), journal, concurrency)


def _run_attempts(
    make_attempt: Callable[[int], SynthesisAttempt], count: int, journal: Journal | None, concurrency: int
) -> GeneratedRows:
    """Makes the attempts that are numbered from 0 to `count`, on `concurrency` threads.

    Each is saved in the `journal` file, and one that is already there is not made again.
    """

    def run_attempt(number: int) -> SynthesisAttempt:
        try:
            attempt = make_attempt(number)
        except RequestError as error:  # this attempt is not saved, so that the next run tries it again
            return SynthesisAttempt(ConversationKind.CALL, code=REQUEST_FAILED, message=str(error))
        if journal:
            journal.save(number, attempt)
        return attempt

    attempts = dict(journal.saved) if journal else {}
    pending = [number for number in range(count) if number not in attempts]
    done = count - len(pending)
    if journal and done:
        log.info("Continuing: %d of %d attempts are in %s.", done, count, journal.path)
    with progress("synth", count, done) as advance:
        pool = ThreadPoolExecutor(concurrency)
        try:
            numbers = {pool.submit(run_attempt, number): number for number in pending}
            for future in as_completed(numbers):
                attempts[numbers[future]] = future.result()
                advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    rows = GeneratedRows()
    for number in range(count):
        rows.add(attempts[number])
    return rows


def _attempt(
    kind: ConversationKind, generate: Callable[[], Conversation], settings: SynthesisSettings
) -> SynthesisAttempt:
    """Calls `generate` and adds the system prompt. Returns the resulting row, or the reason why it is invalid."""
    try:
        conversation = generate()
        if settings.system:
            conversation = Conversation((System(settings.system), *conversation.messages), conversation.tools)
        validate_conversation(conversation, settings.dialect)
    except RowError as error:
        return SynthesisAttempt(kind, code=str(error.code), message=str(error))
    return SynthesisAttempt(kind, row_dict(conversation))
