"""The one rollout loop, which evaluation, data synthesis, mining and `Agent` all use.

Rollouts advance together, so a local model answers each round of them in one batch, and finds their earlier turns in
its cache. When a batch fails, only the requests to the model are sent again. A tool never runs twice.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Protocol

from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.errors import RequestError


class Rollout(Protocol):
    """A conversation in progress, which says what to ask a model next and reacts to the reply."""

    def next_request(self) -> tuple[ChatModel, Request] | None:
        """Returns the model to ask and the request for it, or None if the rollout is over."""

    def step(self, reply: Reply) -> None:
        """Takes the reply to the last request, and runs any calls in it."""

    def fail(self, error: RequestError) -> None:
        """Ends the rollout, because its last request failed or `step` raised."""


@dataclass(frozen=True)
class ConcurrentModel:
    """Marks a model behind a server. The loop sends it up to `threads` requests at once, and each can fail alone."""

    model: ChatModel
    threads: int

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return self.model.reply(requests)


def run_rollouts(rollouts: Sequence[Rollout]) -> None:
    """Runs all the rollouts to their ends. A RequestError ends only the rollout that it concerns."""
    while waiting := _waiting_by_model(rollouts):
        for model, entries in waiting:
            replies = replies_or_errors(model, [request for _, request in entries])
            for (rollout, _), reply in zip(entries, replies, strict=True):
                if isinstance(reply, RequestError):
                    rollout.fail(reply)
                    continue
                try:
                    rollout.step(reply)
                except RequestError as error:
                    rollout.fail(error)


def _waiting_by_model(rollouts: Sequence[Rollout]) -> list[tuple[ChatModel, list[tuple[Rollout, Request]]]]:
    """Returns each model that unfinished rollouts are waiting for, with those rollouts and their requests."""
    models: dict[int, ChatModel] = {}
    entries = defaultdict(list)
    for rollout in rollouts:
        if waiting_for := rollout.next_request():
            model, request = waiting_for
            models[id(model)] = model
            entries[id(model)].append((rollout, request))
    return [(model, entries[key]) for key, model in models.items()]


def replies_or_errors(model: ChatModel, requests: Sequence[Request]) -> list[Reply | RequestError]:
    """Asks the model. A batch that it refuses is halved until the request at fault, such as a long one, is alone."""
    if isinstance(model, ConcurrentModel) and len(requests) > 1:
        with ThreadPool(min(model.threads, len(requests))) as pool:
            return pool.map(lambda request: replies_or_errors(model, [request])[0], requests, chunksize=1)
    try:
        return list(model.reply(requests))
    except RequestError as error:
        if error.retryable or len(requests) == 1:
            return [error] * len(requests)
    half = len(requests) // 2
    return replies_or_errors(model, requests[:half]) + replies_or_errors(model, requests[half:])
