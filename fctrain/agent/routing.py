"""Choosing which of many tools a model is shown for a request."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.errors import FctrainError
from fctrain.tools.relevance import Bm25Index
from fctrain.tools.schema import no_such_tool

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Embed = Callable[[Sequence[str]], "NDArray[np.float32]"]  # one row of length 1 for each text
Groups = Mapping[str, Collection[str]]

RECENCY = (1.0, 0.3, 0.1)  # of the last requests: "Paris" may answer a question about the one before it
MEANING_WEIGHT = 10.0  # of an embedding's cosine, against BM25
SECOND_GROUP_SHARE = 0.25  # of the best tool's score


class Router:
    def __init__(
        self, tools: Sequence[ToolSpec], limit: int, groups: Groups | None = None, embed: Embed | None = None
    ) -> None:
        check_groups(groups := groups or {}, tools)
        self._tools, self._limit, self._embed = tools, limit, embed
        labels = [" ".join(group for group, names in groups.items() if tool.name in names) for tool in tools]
        self._words = Bm25Index(tools, labels)
        self._vectors = embed([f"{tool.name}: {tool.description}" for tool in tools]) if embed else None
        self._groups = [{place for place, tool in enumerate(tools) if tool.name in names} for names in groups.values()]
        self._groups += [{place} for place in range(len(tools)) if groups and not any(place in g for g in self._groups)]

    def choose(self, conversation: Conversation) -> tuple[ToolSpec, ...]:
        """The tools that the conversation has called, and those that fit its last request, in their own order."""
        scores = self._scores(requests := conversation.requests())
        called = {call.name for call in conversation.calls()}
        chosen = {place for place, tool in enumerate(self._tools) if tool.name in called}
        chosen |= self._by_group(scores, requests[-1]) if self._groups else self._by_relevance(scores, chosen)
        return tuple(self._tools[place] for place in sorted(chosen))

    def _by_relevance(self, scores: Sequence[float], in_use: set[int]) -> set[int]:
        """Tools in use take places, but never the half that go to the best fits."""
        ranked = sorted(range(len(scores)), key=lambda place: -scores[place])
        best = set(ranked[: math.ceil(self._limit / 2)])
        others = [place for place in ranked if place not in best and place not in in_use]
        return best | set(others[: max(0, self._limit - len(best | in_use))])

    def _by_group(self, scores: Sequence[float], request: str) -> set[int]:
        """The group of the best tool, and another if the request has words that only that one answers to."""
        best = next(group for group in self._groups if scores.index(max(scores)) in group)
        rest = self._words.scores(request, ignore_terms_of=best)
        second = next(group for group in self._groups if rest.index(max(rest)) in group)
        return best | second if max(rest) > SECOND_GROUP_SHARE * max(self._words.scores(request)) else best

    def _scores(self, requests: Sequence[str]) -> list[float]:
        totals = [0.0] * len(self._tools)
        for weight, request in zip(RECENCY, reversed(requests), strict=False):
            scores = self._words.scores(request)
            if self._embed and self._vectors is not None:
                cosines = self._vectors @ self._embed([request])[0]
                scores = (scores + MEANING_WEIGHT * (cosines - cosines.min())).tolist()
            totals = [total + weight * score for total, score in zip(totals, scores, strict=True)]
        return totals


def check_groups(groups: Groups, tools: Sequence[ToolSpec]) -> None:
    for group, names in groups.items():
        if not isinstance(names, list | tuple | set | frozenset) or not names:
            raise FctrainError(f"The group {group} must be a list of tools' names.")
        for name in names:
            if not any(tool.name == name for tool in tools):
                raise FctrainError(f"In the group {group}, {no_such_tool(tools, name)}.")
