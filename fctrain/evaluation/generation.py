"""Generates a model's answers in batches, several batches at once for a server, and saves each as it arrives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing import TimeoutError as PoolTimeout
from multiprocessing.pool import IMapIterator, ThreadPool
from typing import Any

from fctrain.console import log, progress
from fctrain.errors import FctrainError, RequestError
from fctrain.evaluation.answers import Answer, AnswerFile
from fctrain.evaluation.models import ModelUnderTest
from fctrain.evaluation.queries import Query

MAX_FAILED_BATCHES_IN_A_ROW = 50  # beyond this, the server is taken to be down


def generate_answers(
    queries: Sequence[Query],
    model: ModelUnderTest,
    file: AnswerFile | None = None,
    *,
    stop_on_error: bool = False,
    keep_order: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> list[Answer]:
    """Returns an answer for each query, in order. Only the answers that `file` lacks are generated, and saved to it.

    A request that fails gives an answer with an `error`, unless `stop_on_error` is set, which raises it instead.
    Queries that offer the same tools are batched together because they share a prefix; `keep_order` turns that off.
    `on_progress` is called with the size of each finished batch, in place of this function's own progress bar.
    """
    answers: dict[int, Answer] = {}
    if file:
        answers = {index: file.saved[query.key] for index, query in enumerate(queries) if query.key in file.saved}
    missing = [index for index in range(len(queries)) if index not in answers]
    if answers:
        log.info("%s: %d saved answers are kept, and %d are left to ask.", model.name, len(answers), len(missing))
    if model.batch_size > 1 and not keep_order:
        missing.sort(key=lambda index: _batching_key(queries[index]))
    batches = [missing[start : start + model.batch_size] for start in range(0, len(missing), model.batch_size)]

    def answer_batch(indices: list[int]) -> dict[int, Answer]:
        batch = [queries[index] for index in indices]
        new_answers = model.ask(batch) if stop_on_error else _ask_recording_errors(model, batch)
        for query, answer in zip(batch, new_answers, strict=True):
            if file and not answer.error:
                file.save(query.key, answer)
        if stop_on_error and (error := next((answer.error for answer in new_answers if answer.error), None)):
            raise error
        return dict(zip(indices, new_answers, strict=True))

    failed_in_a_row = 0
    bar = nullcontext(on_progress) if on_progress else progress(model.name, len(queries), len(answers))
    with bar as advance, _batch_mapper(model) as map_batches:
        for answered in map_batches(answer_batch, batches):
            answers |= answered
            advance(len(answered))
            error = next(iter(answered.values())).error
            failed_in_a_row = failed_in_a_row + 1 if error and error.retryable else 0
            if failed_in_a_row >= MAX_FAILED_BATCHES_IN_A_ROW:
                raise FctrainError(f"{model.name}: {failed_in_a_row} requests in a row failed, the last with {error}")
    return [answers[index] for index in range(len(queries))]


def _batching_key(query: Query) -> tuple[str, list[str]]:
    return query.episode_rules, [tool.definition_json for tool in query.request.prompt.tools]


def _ask_recording_errors(model: ModelUnderTest, queries: Sequence[Query]) -> list[Answer]:
    """Asks for a batch, and turns a failed request into answers that hold the error.

    A batch that a classifier refuses is split in half and asked again, since it may be too large or hold one bad case.
    A chat model's failures are in its answers already.
    """
    try:
        return model.ask(queries)
    except RequestError as error:
        if error.retryable or len(queries) == 1:
            return [Answer(error=error)] * len(queries)
    except FctrainError:
        model.halted.set()  # now, before this thread takes up another batch
        raise
    half = len(queries) // 2
    return _ask_recording_errors(model, queries[:half]) + _ask_recording_errors(model, queries[half:])


@contextmanager
def _batch_mapper(model: ModelUnderTest) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields a function like `map` that sends `model.threads` batches at once, and may finish them in any order.

    ThreadPool's threads are daemons, unlike ThreadPoolExecutor's, so Ctrl-C does not have to wait for a slow server.
    """
    if model.threads == 1:
        yield map
        return
    with ThreadPool(model.threads) as pool:
        try:
            yield lambda function, batches: _interruptible(pool.imap_unordered(function, batches))
        except BaseException:
            model.halted.set()
            raise


def _interruptible(results: "IMapIterator[Any]") -> Iterator[Any]:
    """Yields a pool's results, and wakes every second. A wait without a timeout can sleep through a Ctrl-C."""
    while True:
        try:
            yield results.next(timeout=1)
        except PoolTimeout:
            continue
        except StopIteration:
            return
