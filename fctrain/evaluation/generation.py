"""Getting a contender's answers: in batches, several at once, and each saved as it arrives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from typing import Any

from fctrain.console import log, progress
from fctrain.errors import FctrainError, RequestError
from fctrain.evaluation.answers import Answer, AnswerFile
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.queries import Query, way_of

FAILURES_IN_A_ROW = 50  # of batches, after all their tries: the server is down


def answers_to(questions: Sequence[Query], contender: ModelUnderTest, file: AnswerFile | None) -> list[Answer]:
    """One answer for each question, in order. Only those that `file` lacks are asked."""
    keys = [question.key if file else "" for question in questions]
    answers = {place: file.saved[key] for place, key in enumerate(keys) if file and key in file.saved}
    missing = [place for place in range(len(questions)) if place not in answers]
    if answers and file:
        log.info("%s: %d saved answers are kept, and %d are left to ask.", contender.name, len(answers), len(missing))
    if contender.batch_size > 1:  # cases with the same tools share a prefix
        missing.sort(key=lambda p: (way_of(questions[p]), [t.definition_json for t in questions[p].case.prompt.tools]))

    def work(batch: list[int]) -> dict[int, Answer]:
        found = dict(zip(batch, _ask(contender, [questions[place] for place in batch]), strict=True))
        for place, answer in found.items():
            if file and not answer.error:
                file.save(keys[place], answer)
        return found

    batches = [missing[start : start + contender.batch_size] for start in range(0, len(missing), contender.batch_size)]
    in_a_row = 0
    with progress(contender.name, len(questions), len(answers)) as advance, _mapping(contender) as each:
        for found in each(work, batches):
            answers |= found
            advance(len(found))
            error = next(iter(found.values())).error
            if (in_a_row := in_a_row + 1 if error and error.retryable else 0) >= FAILURES_IN_A_ROW:
                raise FctrainError(f"{contender.name}: {in_a_row} requests in a row failed, the last with {error}")
    return [answers[place] for place in range(len(questions))]


def _ask(contender: ModelUnderTest, questions: Sequence[Query]) -> list[Answer]:
    """A batch that is refused is halved: it may be too large, or hold one case that is."""
    try:
        return contender.ask(questions)
    except RequestError as error:
        if error.retryable or len(questions) == 1:
            return [Answer(error=error)] * len(questions)
    except FctrainError:
        contender.halted.set()  # before this thread takes up another batch
        raise
    half = len(questions) // 2
    return _ask(contender, questions[:half]) + _ask(contender, questions[half:])


@contextmanager
def _mapping(contender: ModelUnderTest) -> Iterator[Callable[..., Iterator[Any]]]:
    """This pool's threads do not keep the process alive, so an interruption need not wait for a slow server."""
    if contender.threads == 1:
        yield map
        return
    with ThreadPool(contender.threads) as pool:
        try:
            yield pool.imap_unordered
        except BaseException:
            contender.halted.set()
            raise
