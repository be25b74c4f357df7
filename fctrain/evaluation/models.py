"""The things that can be scored, behind one face: served and local models, a classifier, and saved predictions."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from fctrain.chat.dialect import Dialect
from fctrain.chat.model import Usage, reply_of
from fctrain.data.formats.fields import invalid, read_text
from fctrain.data.sources import read_source
from fctrain.errors import FctrainError, RequestError, RowError
from fctrain.evaluation.answers import Answer
from fctrain.evaluation.queries import Query, ask_chat
from fctrain.evaluation.readers.testcases import read_label
from fctrain.models.remote.tfserving import IntentClassifier
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local, served_model, service_of


@dataclass(frozen=True)
class ModelUnderTest:
    name: str
    ask: Callable[[Sequence[Query]], list[Answer]]
    identity: str = ""  # all that decides its answers; without one, they are not saved
    batch_size: int = 1
    threads: int = 1
    dialect: Dialect | None = None  # of its raw text
    is_classifier: bool = False
    predicted: frozenset[str] | None = None  # the ids that a predictions file answers
    halted: threading.Event = field(default_factory=threading.Event)  # once set, it sends no more requests
    rest: Callable[[], None] = lambda: None  # frees its memory until it is asked again


def served(name: str, spec: ModelSpec, settings: ModelSettings, threads: int) -> ModelUnderTest:
    service = service_of(spec, settings)
    ask = partial(ask_chat, served_model(spec, service, settings), None)
    identity = f"{spec} {service.address} {settings.max_new_tokens}"
    return ModelUnderTest(name, ask, identity, threads=threads, halted=service.closed)


def local(name: str, spec: ModelSpec, settings: ModelSettings, batch_size: int) -> ModelUnderTest:
    from fctrain.models.local.memory import explain_out_of_memory, free_memory
    from fctrain.models.local.saved import GENERATION_ADVICE

    saved = find_local(spec, settings)
    load, dialect = cache(saved.load), saved.base.encoder.dialect

    def ask(questions: Sequence[Query]) -> list[Answer]:
        with explain_out_of_memory(name, GENERATION_ADVICE):
            return ask_chat(load(), dialect, questions)

    def rest() -> None:
        load.cache_clear()
        free_memory()

    identity = f"{saved.fingerprint()} {settings.max_new_tokens}"
    return ModelUnderTest(name, ask, identity, batch_size, dialect=dialect, rest=rest)


def classifier(name: str, model: IntentClassifier, batch_size: int, threads: int) -> ModelUnderTest:
    def ask(questions: Sequence[Query]) -> list[Answer]:
        intents, seconds = model.classify([question.case.prompt.requests()[-1] for question in questions])
        return [Answer(intent=intent, usage=Usage(seconds)) for intent in intents]

    identity = f"{model.service.address} {model.labels} {model.input_tensor} {model.output_tensor}"
    return ModelUnderTest(name, ask, identity, batch_size, threads, is_classifier=True, halted=model.service.closed)


def predictions(file: str, dialect: Dialect, repeat: int) -> ModelUnderTest:
    """An id's lines are its attempts, in order."""
    if not Path(file).expanduser().is_file():
        raise FctrainError(f"{file}: there is no such file of predictions.")
    outputs: dict[str, list[str]] = {}
    for row in read_source(file):
        try:
            if not isinstance(row.value, dict):
                raise row.value if isinstance(row.value, RowError) else invalid("a prediction", "must be {id, output}")
            name = read_label(row.value.get("id", row.value.get("test_id")), "id")
            if not isinstance(output := row.value.get("output"), str):
                raise invalid("output", "must be a string: the model's raw text")
            outputs.setdefault(name, []).append(read_text(output, "output"))
            if len(outputs[name]) > repeat:
                raise invalid(f"the id {name}", f"has more than {repeat} prediction(s); --repeat N takes N")
        except RowError as error:
            raise FctrainError(f"{file}:{row.line or row.number}: {error}.") from error

    def answer(question: Query) -> Answer:
        if question.attempt >= len(own := outputs.get(question.case.id, [])):
            return Answer(error=RequestError(f"{file} has {'too few predictions' if own else 'no prediction'} for it"))
        return Answer((reply_of(_without_ending(own[question.attempt], dialect), False, dialect),))

    return ModelUnderTest(
        file, lambda asked: list(map(answer, asked)), "", 256, dialect=dialect, predicted=frozenset(outputs)
    )


def _without_ending(text: str, dialect: Dialect) -> str:
    """Text decoded with its special tokens ends in the end-of-turn token, and then in any padding."""
    turn, ending, rest = text.partition(dialect.end_of_turn)
    for token in dialect.turn_tokens:
        rest = rest.replace(token, "")
    return turn if ending and not rest.strip() else text
