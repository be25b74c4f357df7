"""Ranks tools by their relevance to a user's request, so that an agent with many tools can show the model only a few.

The ranking is BM25 over the words of each tool's name, description and parameters. English words are stemmed. Chinese
has no spaces, so single characters and adjacent pairs are used as terms. A glossary adds English terms for common
Chinese words, so a request in one language can find a tool described in the other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.files import read_yaml
from fctrain.tools.similarity import STOP_WORDS, split_words

BM25_K1 = 1.5
BM25_B = 0.75
NAME_WEIGHT = 2  # a term in the tool's name counts this many times

_SKIPPED = frozenset([*STOP_WORDS.split(), *"的和与或请我你在了是吗呢吧帮把一下个"])


class Bm25Index:
    """A BM25 index in which each tool is one document.

    score(tool) = sum over the request's terms of  idf(term) * tf / (tf + k1 * (1 - b + b * length / mean length))
    """

    def __init__(self, tools: Sequence[ToolSpec], labels: Sequence[str]) -> None:
        """Indexes the tools. `labels[i]` is extra text by which `tools[i]` can be found, such as its group's name."""
        documents = []
        for tool, label in zip(tools, labels, strict=True):
            text = " ".join([label, tool.description, *_schema_texts(tool.parameters)])
            documents.append(Counter(terms(tool.name) * NAME_WEIGHT + terms(text)))
        mean_length = sum(document.total() for document in documents) / len(documents) or 1
        self._tool_count = len(tools)
        self._weights: dict[str, dict[int, float]] = defaultdict(dict)  # term -> tool index -> weight
        for index, document in enumerate(documents):
            damping = BM25_K1 * (1 - BM25_B + BM25_B * document.total() / mean_length)
            for term, count in document.items():
                self._weights[term][index] = count / (count + damping)

    def scores(self, request: str, ignore_terms_of: Collection[int] = ()) -> list[float]:
        """Returns each tool's BM25 score for the request, in the tools' order. 0 means that they share no term.

        `ignore_terms_of` holds the indices of tools that are already chosen, whose terms then count for nothing. For
        "check the weather and mail it to Ann", ignoring the weather tools finds the tools for the rest of the request.
        """
        scores = [0.0] * self._tool_count
        for term in dict.fromkeys(terms(request)):
            weights = self._weights.get(term, {})
            if any(index in weights for index in ignore_terms_of):
                continue
            idf = math.log(1 + (self._tool_count - len(weights) + 0.5) / (len(weights) + 0.5))
            for index, weight in weights.items():
                scores[index] += idf * weight
        return scores


def terms(text: str) -> list[str]:
    """Returns a text's BM25 terms: English stems, Chinese characters and their pairs, and translations into English."""
    found = []
    for word in split_words(text):
        if not word.isascii():
            found += [*word, *(word[start : start + 2] for start in range(len(word) - 1))]
            found += [_stem(english) for chinese, english in _glossary() if chinese in word]
        elif len(word) > 1 and word not in _SKIPPED:
            found.append(_stem(word))
    return [term for term in found if term.isascii() or term not in _SKIPPED]


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    import snowballstemmer  # imported late, because it is slow to load and most commands do not rank tools

    return snowballstemmer.stemmer("english").stemWord(word)  # a stemmer has state, so threads cannot share one


@cache
def _glossary() -> list[tuple[str, str]]:
    """Returns the (Chinese word, English word) pairs in glossary.yaml, which let a search cross the two languages."""
    entries = read_yaml(Path(__file__).with_name("glossary.yaml"))
    return [(zh, en) for english, chinese in entries.items() for zh in chinese.split() for en in english.split()]


def _schema_texts(schema: Any) -> Iterator[str]:
    """Yields every parameter name, description and enum value in a schema."""
    if not isinstance(schema, dict):
        return
    yield from (str(text) for text in (schema.get("description", ""), *schema.get("enum", ())))
    properties = schema.get("properties", {})
    yield from properties
    for inner in (*properties.values(), schema.get("items"), *schema.get("anyOf", ())):
        yield from _schema_texts(inner)
