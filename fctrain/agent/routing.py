"""Tool routing: when an agent has many tools, this picks the few that the model is shown for each request."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.errors import FctrainError
from fctrain.files import read_json_or_yaml
from fctrain.tools.relevance import Bm25Index
from fctrain.tools.schema import no_such_tool

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Embed = Callable[[Sequence[str]], "NDArray[np.float32]"]  # returns one unit vector for each text
Groups = Mapping[str, Collection[str]]  # maps a group's name to the names of its tools

# The weights of the last three requests, newest first. A bare "Paris" makes sense only with the request before it.
RECENCY_WEIGHTS = (1.0, 0.3, 0.1)
EMBEDDING_WEIGHT = 10.0  # the weight of the cosine similarity when it is added to the BM25 score
SECOND_GROUP_THRESHOLD = 0.25  # a second group is shown if it scores above this fraction of the best tool's score


class Router:
    """Picks tools for a conversation by BM25, plus embedding similarity if `embed` is given.

    Without groups it picks the `limit` best tools. With groups it picks one or two whole groups, whatever their size.
    """

    def __init__(
        self, tools: Sequence[ToolSpec], limit: int, groups: Groups | None = None, embed: Embed | None = None
    ) -> None:
        groups = groups or {}
        check_groups(groups, tools)
        self._tools, self._limit, self._embed = tools, limit, embed
        labels = [" ".join(group for group, names in groups.items() if tool.name in names) for tool in tools]
        self._bm25 = Bm25Index(tools, labels)
        self._vectors = embed([f"{tool.name}: {tool.description}" for tool in tools]) if embed else None
        # Each group is a set of indices into `tools`. A tool that is in no group forms a group of its own.
        self._groups = [{index for index, tool in enumerate(tools) if tool.name in names} for names in groups.values()]
        if groups:
            grouped = set().union(*self._groups)
            self._groups += [{index} for index in range(len(tools)) if index not in grouped]

    def choose(self, conversation: Conversation) -> tuple[ToolSpec, ...]:
        """Return the tools that fit the last request and those that have been called, in their original order."""
        requests = conversation.requests()
        scores = self._scores(requests)
        called = {call.name for call in conversation.calls()}
        chosen = {index for index, tool in enumerate(self._tools) if tool.name in called}
        chosen |= self._by_group(scores, requests[-1]) if self._groups else self._by_relevance(scores, chosen)
        return tuple(self._tools[index] for index in sorted(chosen))

    def _by_relevance(self, scores: Sequence[float], in_use: set[int]) -> set[int]:
        """Pick the best tools. Tools already in use count towards the limit, but half of it always goes to the best."""
        ranked = sorted(range(len(scores)), key=lambda index: -scores[index])
        best = set(ranked[: math.ceil(self._limit / 2)])
        others = [index for index in ranked if index not in best and index not in in_use]
        return best | set(others[: max(0, self._limit - len(best | in_use))])

    def _by_group(self, scores: Sequence[float], request: str) -> set[int]:
        """Pick the best tool's group. Add a second group if it matches words that the first group does not."""
        best = self._group_of_best(scores)
        remaining_scores = self._bm25.scores(request, ignore_terms_of=best)
        if max(remaining_scores) > SECOND_GROUP_THRESHOLD * max(self._bm25.scores(request)):
            return best | self._group_of_best(remaining_scores)
        return best

    def _group_of_best(self, scores: Sequence[float]) -> set[int]:
        return next(group for group in self._groups if scores.index(max(scores)) in group)

    def _scores(self, requests: Sequence[str]) -> list[float]:
        """Score every tool against the last few requests, giving the newest the most weight."""
        totals = [0.0] * len(self._tools)
        for weight, request in zip(RECENCY_WEIGHTS, reversed(requests), strict=False):
            scores = self._bm25.scores(request)
            if self._embed and self._vectors is not None:
                cosines = self._vectors @ self._embed([request])[0]
                scores = (scores + EMBEDDING_WEIGHT * (cosines - cosines.min())).tolist()
            totals = [total + weight * score for total, score in zip(totals, scores, strict=True)]
        return totals


def check_groups(groups: Groups, tools: Sequence[ToolSpec]) -> None:
    """Raise FctrainError if a group is empty or names a tool that does not exist."""
    for group, names in groups.items():
        if not isinstance(names, list | tuple | set | frozenset) or not names:
            raise FctrainError(f"The group {group} must be a list of tools' names.")
        for name in names:
            if not any(tool.name == name for tool in tools):
                raise FctrainError(f"In the group {group}, {no_such_tool(tools, name)}.")


def load_groups(path: Path, tools: Sequence[ToolSpec]) -> Groups:
    """Read and check a JSON or YAML file that maps each group's name to a list of tool names."""
    content = read_json_or_yaml(path)
    if not isinstance(content, dict) or not content:
        raise FctrainError(f"{path} must map each group's name to a list of its tools' names.")
    groups = {str(group): names for group, names in content.items()}
    try:
        check_groups(groups, tools)
    except FctrainError as error:
        raise FctrainError(f"{path}: {error}") from error
    return groups
