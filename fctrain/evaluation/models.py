"""One interface for everything that can be scored: chat models, intent classifiers and files of predictions."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from fctrain.chat.dialect import Dialect
from fctrain.chat.model import ChatModel, Usage, reply_of
from fctrain.chat.native.any_notation import dialect_of_outputs
from fctrain.data.formats.fields import invalid, read_label, read_text
from fctrain.data.sources import read_source
from fctrain.errors import FctrainError, RequestError, RowError
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.queries import Query, ask_chat_model
from fctrain.models.remote.openai import OpenAiModel
from fctrain.models.remote.tfserving import IntentClassifier
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local, served_model, service_of

PREDICTIONS_BATCH_SIZE = 256


@dataclass(frozen=True)
class ModelUnderTest:
    """A model to be scored, behind one interface: `ask` takes a batch of queries and returns an answer for each.

    It may be a local model, a server, an intent classifier, or a file of outputs that were generated elsewhere.
    """

    name: str
    ask: Callable[[Sequence[Query]], list[Answer]]
    fingerprint: str = ""  # covers all that decides its answers, and names its answer file in `fctrain eval`
    batch_size: int = 1
    threads: int = 1  # how many batches may be asked at once
    dialect: Dialect | None = None  # of its raw text; None if a server parses the text
    is_classifier: bool = False
    predicted_ids: frozenset[str] | None = None  # for a file of predictions, the cases that it answers
    halted: threading.Event = field(default_factory=threading.Event)  # once this is set, it sends no more requests
    unload: Callable[[], None] = lambda: None  # frees its memory until it is asked again
    notes: Sequence[str] = ()  # what its client has learned about the server that bears on the scores; it may grow


def from_chat_model(
    name: str, load: Callable[[], ChatModel], dialect: Dialect | None, *, batch_size: int
) -> ModelUnderTest:
    """Returns a `ModelUnderTest` that asks the chat model that `load` returns.

    `load` is called at the first batch, so a model whose answers are all saved already is never loaded.
    """
    load_once = cache(load)

    def ask(queries: Sequence[Query]) -> list[Answer]:
        return ask_chat_model(load_once(), dialect, queries)

    return ModelUnderTest(name, ask, batch_size=batch_size, dialect=dialect, unload=load_once.cache_clear)


def from_local_model(name: str, spec: ModelSpec, settings: ModelSettings, *, batch_size: int) -> ModelUnderTest:
    """Returns a `ModelUnderTest` that generates in this process, from a Hub name or a model, adapter or run folder.

    The files are checked now, and the weights are loaded at the first batch.
    """
    from fctrain.models.local.memory import explain_out_of_memory, free_memory
    from fctrain.models.local.saved import GENERATION_ADVICE

    saved = find_local(spec, settings)
    model = from_chat_model(name, saved.load, saved.base.encoder.dialect, batch_size=batch_size)

    def ask(queries: Sequence[Query]) -> list[Answer]:
        with explain_out_of_memory(name, GENERATION_ADVICE):
            return model.ask(queries)

    def unload() -> None:
        model.unload()
        free_memory()

    return replace(model, ask=ask, unload=unload, fingerprint=f"{saved.fingerprint()} {settings.max_new_tokens}")


def from_server(name: str, spec: ModelSpec, settings: ModelSettings, *, threads: int) -> ModelUnderTest:
    """Returns a `ModelUnderTest` for a model behind a chat API, which is sent up to `threads` requests at once."""
    service = service_of(spec, settings)
    model = served_model(spec, service, settings)
    ask = partial(ask_chat_model, model, None)
    fingerprint = spec.extras.label(f"{spec} {service.address} {settings.max_new_tokens}")
    notes = model.notes if isinstance(model, OpenAiModel) else ()
    return ModelUnderTest(name, ask, fingerprint, threads=threads, halted=service.closed, notes=notes)


def from_classifier(name: str, classifier: IntentClassifier, *, batch_size: int, threads: int) -> ModelUnderTest:
    """Returns a `ModelUnderTest` for an intent classifier, which sees only the last user message of each case."""

    def ask(queries: Sequence[Query]) -> list[Answer]:
        intents, seconds = classifier.classify([query.case.prompt.requests()[-1] for query in queries])
        return [Answer(intent=intent, usage=Usage(seconds)) for intent in intents]

    service = classifier.service
    fingerprint = f"{service.address} {classifier.labels} {classifier.input_tensor} {classifier.output_tensor}"
    fingerprint = service.extras.label(fingerprint)
    return ModelUnderTest(
        name, ask, fingerprint, batch_size=batch_size, threads=threads, is_classifier=True, halted=service.closed
    )


def from_predictions(file: str, dialect: Dialect | None, repeat: int) -> ModelUnderTest:
    """Returns a `ModelUnderTest` that answers from a file, so that outputs generated elsewhere can be scored.

    Each JSON line is `{id, output}`: a case's id and the model's raw text, which `dialect` parses. Up to `repeat` lines
    may have the same id, and are the attempts at that case in order. Without a dialect, the notation of the calls is
    recognised from the outputs.
    """
    outputs = _read_predictions(file, repeat)
    dialect = dialect or dialect_of_outputs([output for attempts in outputs.values() for output in attempts])

    def answer(query: Query) -> Answer:
        attempts = outputs.get(query.case.id, [])
        if query.attempt >= len(attempts):
            lack = "too few predictions" if attempts else "no prediction"
            return Answer(error=RequestError(f"{file} has {lack} for it"))
        text = _strip_end_of_turn(attempts[query.attempt], dialect)
        return Answer((reply_of(text, False, dialect, query.case.prompt.tools),))

    def ask(queries: Sequence[Query]) -> list[Answer]:
        return [answer(query) for query in queries]

    return ModelUnderTest(
        file, ask, batch_size=PREDICTIONS_BATCH_SIZE, dialect=dialect, predicted_ids=frozenset(outputs)
    )


def _read_predictions(file: str, repeat: int) -> dict[str, list[str]]:
    if not Path(file).expanduser().is_file():
        raise FctrainError(f"{file}: there is no such file of predictions.")
    outputs: dict[str, list[str]] = {}
    for row in read_source(file):
        try:
            case_id, output = _read_prediction(row.value)
            outputs.setdefault(case_id, []).append(output)
            if len(outputs[case_id]) > repeat:
                raise invalid(f"the id {case_id}", f"has more than {repeat} prediction(s); --repeat N takes N")
        except RowError as error:
            raise FctrainError(f"{file}:{row.line or row.number}: {error}.") from error
    return outputs


def _read_prediction(value: Any) -> tuple[str, str]:
    if isinstance(value, RowError):
        raise value
    if not isinstance(value, dict):
        raise invalid("a prediction", "must be {id, output}")
    case_id = read_label(value.get("id", value.get("test_id")), "id")
    if not isinstance(value.get("output"), str):
        raise invalid("output", "must be a string: the model's raw text")
    return case_id, read_text(value["output"], "output")


def _strip_end_of_turn(text: str, dialect: Dialect) -> str:
    """Removes the end-of-turn token and any padding, which end a text that was decoded with its special tokens."""
    stops = [token for token in (dialect.end_of_turn, *dialect.other_stops) if token in text]
    turn, ending, rest = text.partition(min(stops, key=text.index, default=dialect.end_of_turn))
    for token in dialect.turn_tokens:
        rest = rest.replace(token, "")
    return turn if ending and not rest.strip() else text
