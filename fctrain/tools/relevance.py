"""How well each tool fits a request: BM25 over the words of its name, description and parameters.

English words are stemmed. Chinese has no spaces, so its characters and their pairs stand for words. A glossary adds the
English for common Chinese words on both sides, so a request in one language can find a tool described in the other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.files import read_yaml
from fctrain.tools.similarity import GRAMMAR, split_words

SATURATION, LENGTH_SHARE = 1.5, 0.75  # BM25's k1 and b
NAME_WEIGHT = 2

_SKIPPED = frozenset([*GRAMMAR.split(), *"的和与或请我你在了是吗呢吧帮把一下个"])


class WordIndex:
    def __init__(self, tools: Sequence[ToolSpec], labels: Sequence[str]) -> None:
        """A tool's label, such as its group's name, counts as part of its description."""
        documents = [
            Counter(
                terms(tool.name) * NAME_WEIGHT + terms(" ".join([label, tool.description, *_prose(tool.parameters)]))
            )
            for tool, label in zip(tools, labels, strict=True)
        ]
        usual_length = sum(document.total() for document in documents) / len(documents) or 1
        self._count = len(tools)
        self._weights: dict[str, dict[int, float]] = defaultdict(dict)  # by term, and by the tool's place
        for place, document in enumerate(documents):
            damping = SATURATION * (1 - LENGTH_SHARE + LENGTH_SHARE * document.total() / usual_length)
            for term, count in document.items():
                self._weights[term][place] = count / (count + damping)

    def scores(self, request: str, settled: Collection[int] = ()) -> list[float]:
        """The words of the tools at the `settled` places do not count."""
        scores = [0.0] * self._count
        for term in dict.fromkeys(terms(request)):
            having = self._weights.get(term, {})
            if any(place in having for place in settled):
                continue
            rarity = math.log(1 + (self._count - len(having) + 0.5) / (len(having) + 0.5))
            for place, weight in having.items():
                scores[place] += rarity * weight
        return scores


def terms(text: str) -> list[str]:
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
    import snowballstemmer  # it loads every language, which the commands that route nothing need not wait for

    return snowballstemmer.stemmer("english").stemWord(word)  # a stemmer has state, so threads cannot share one


@cache
def _glossary() -> list[tuple[str, str]]:
    entries = read_yaml(Path(__file__).with_name("glossary.yaml"))
    return [(zh, en) for english, chinese in entries.items() for zh in chinese.split() for en in english.split()]


def _prose(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices in a schema."""
    if not isinstance(schema, dict):
        return
    yield from (str(text) for text in (schema.get("description", ""), *schema.get("enum", ())))
    yield from (properties := schema.get("properties", {}))
    for inner in (*properties.values(), schema.get("items"), *schema.get("anyOf", ())):
        yield from _prose(inner)
