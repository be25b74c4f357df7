"""Makes new training examples from a request and its tool call, by changing the argument values in both.

A value is changed only if the request spells it out exactly once, so that the new request and call still agree.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fctrain.augment.examples import CallExample
from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.chat.mentions import mentions, searchable
from fctrain.data.language import SENTENCES, Sentences, joined, language_of
from fctrain.tools.similarity import split_words

# The strings that a parameter has had, by language and by the parameter's name or the last word of that name.
KnownValues = Mapping[tuple[str, str], Sequence[str]]
Arguments = dict[str, Any]

CALL_COUNTS, CALL_COUNT_WEIGHTS = (2, 3, 4), (5, 3, 2)  # How many calls a parallel request asks for, and how often.
CANDIDATES = 12  # How many values are drawn for a parameter, to find enough that the request does not already have.

# The preposition and the few words that lead up to a value, as in "from the city of ".
_LEAD_IN = re.compile(r"\b(?:at|by|for|from|in|of|on|to|using|with) (?:(?!and )[\w-]+ ){0,4}$", re.ASCII)
# The word after a number, unless it is an article or a preposition: " mm" in "40 mm".
_UNIT = re.compile(r"(?<=\d) (?!(?:a|and|as|at|by|for|from|in|is|of|on|the|to|using|with)\b)[a-z/]+\b")
_LIST_SEPARATOR = re.compile(r"[,，、和]| and ")
# A value stands alone if it is not a part of a longer word, number, date or time.
_VALUE_START = re.compile(r"(?<![\w-])(?<!\d[.,:/])", re.ASCII)
_VALUE_END = re.compile(r"""(?![\w-]|[.,:/]\d)(?:(?<=\d)%|["”]|'(?!\w))?""", re.ASCII)
_OPENING_SIGNS = "\"'“$"


@dataclass(frozen=True, slots=True)
class ValueSpan:
    """The characters `start:stop` of a user's request that spell out the value of the tool call's argument `key`.

    They include any quotes, currency sign or percent sign around the value, which `prefix` and `suffix` hold.
    """

    key: str
    start: int
    stop: int
    prefix: str
    suffix: str

    def format(self, value: Any) -> str:
        return f"{self.prefix}{value}{self.suffix}"


def value_spans(example: CallExample) -> list[ValueSpan]:
    """Finds where the example's request spells out its call's argument values, so that they can be replaced.

    A value is found only if it appears exactly once, and not inside a longer word or number. The spans are returned
    from left to right.
    """
    spans = []
    for key, value in example.call.arguments.items():
        if type(value) in (str, int, float) and value != "":
            found = list(_spans_of(key, str(value), example.request))
            if len(found) == 1:
                spans += found

    def overlaps_another(span: ValueSpan) -> bool:
        return any(other is not span and other.start < span.stop and span.start < other.stop for other in spans)

    return sorted((span for span in spans if not overlaps_another(span)), key=lambda span: span.start)


def _spans_of(key: str, text: str, request: str) -> Iterator[ValueSpan]:
    """Yields each place in `request` that has `text`, the value of the argument `key`, as a whole word or number.

    It searches with `str.find`, because compiling a regular expression for each value would be far slower.
    """

    def ending_at(start: int) -> re.Match[str] | None:
        """Returns a match if the argument's value begins at index `start` of the request, as a whole word or number.

        The match holds the closing quote or percent sign after the value, and is empty if there is none.
        """
        if request.startswith(text, start) and _VALUE_START.match(request, start):
            return _VALUE_END.match(request, start + len(text))
        return None

    position = 0
    while (found := request.find(text, position)) >= 0:
        position = max(position, found - 1)  # An opening sign would stand just before the text.
        if request[position] in _OPENING_SIGNS and (ending := ending_at(position + 1)):
            prefix = request[position]
        elif ending := ending_at(position):
            prefix = ""
        else:
            position += 1
            continue
        yield ValueSpan(key, position, ending.end(), prefix, ending[0])
        position = ending.end()


def known_values(examples: Iterable[CallExample]) -> KnownValues:
    """Collects the examples' string arguments, so that one request can be rewritten with another's values."""
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # The inner dict is an ordered set.
    for example in examples:
        arguments, language = example.call.arguments, language_of(example.request)
        for span in value_spans(example):
            value = arguments[span.key]
            if isinstance(value, str) and not _LIST_SEPARATOR.search(value):
                for key in _lookup_keys(language, span.key):
                    found[key][value] = None
    return {key: list(values) for key, values in found.items()}


def with_new_values(example: CallExample, known: KnownValues, rng: random.Random) -> CallExample | None:
    """Returns the example with other argument values in its request and its call, or None if none can be changed."""
    alternatives = _alternatives_by_span(example, 1, known, rng)
    if not alternatives:
        return None
    request = _replace_spans(example.request, {span: span.format(new) for span, [new] in alternatives.items()})
    call = _call_with(example, {span.key: new for span, [new] in alternatives.items()})
    return CallExample(request, call, example.tool)


def with_list_value(example: CallExample, known: KnownValues, rng: random.Random) -> CallExample | None:
    """Returns the example with one argument turned into a list of values, or None if no other values are found for it.

    The request then lists the values in words, and the tool's schema declares the parameter as an array.
    """
    alternatives = _alternatives_by_span(example, rng.randint(1, 4), known, rng)
    if not alternatives:
        return None
    span = rng.choice(list(alternatives))
    items = [example.call.arguments[span.key], *alternatives[span]]
    definition = example.tool.definition
    properties = definition["function"]["parameters"]["properties"]
    item_schema = properties[span.key]
    properties[span.key] = {"type": "array", "items": item_schema}
    if "description" in item_schema:
        properties[span.key]["description"] = item_schema.pop("description")
    listed = _in_words([span.format(item) for item in items], SENTENCES[language_of(example.request)])
    request = _replace_spans(example.request, {span: listed})
    return CallExample(request, _call_with(example, {span.key: items}), ToolSpec.of(definition))


def with_several_values(
    example: CallExample, known: KnownValues, rng: random.Random
) -> tuple[str, tuple[ToolCall, ...]] | None:
    """Rewrites a request for one tool call so that it asks for two to four calls of that tool, with different values.

    Returns the new request and its parallel calls, or None if no other values are found.
    """
    [count] = rng.choices(CALL_COUNTS, CALL_COUNT_WEIGHTS)
    alternatives = _alternatives_by_span(example, count - 1, known, rng)
    if not alternatives:
        return None
    spans = rng.sample(list(alternatives), rng.randint(1, min(3, len(alternatives))))
    spans.sort(key=lambda span: span.start)
    value_sets = [{span.key: example.call.arguments[span.key] for span in spans}]
    value_sets += [{span.key: alternatives[span][index] for span in spans} for index in range(count - 1)]
    phrase = rng.choice([_as_lists, _as_lists, _as_clauses, _as_clauses, _as_sentences])
    if any(_LIST_SEPARATOR.search(str(value)) for value in value_sets[0].values()):
        phrase = _as_sentences  # A list of values that hold commas would be ambiguous.
    return phrase(example.request, spans, value_sets, rng), tuple(_call_with(example, own) for own in value_sets)


@lru_cache(maxsize=16384)
def _lookup_keys(language: str, parameter: str) -> list[tuple[str, str]]:
    """Returns the keys under which a parameter's values are filed in `KnownValues`: its name, and its name's last word.

    The second key lets `departure_city` take the values of any other parameter that ends in `city`.
    """
    return [(language, name) for name in (parameter, *split_words(parameter)[-1:])]


def _alternatives_by_span(
    example: CallExample, count: int, known: KnownValues, rng: random.Random
) -> dict[ValueSpan, list[Any]]:
    """Draws `count` replacements for each argument value that the example's request spells out, keyed by its span.

    An argument for which fewer are found is left out.
    """
    found = {span: _alternatives(example, span.key, count, known, rng) for span in value_spans(example)}
    return {span: values for span, values in found.items() if values}


def _alternatives(example: CallExample, key: str, count: int, known: KnownValues, rng: random.Random) -> list[Any]:
    """Draws `count` replacement values for the argument `key` of the example's call, or returns [] if it finds fewer.

    Each is valid under the tool's schema, and is not already mentioned in the request.
    """
    old, schema = example.call.arguments[key], example.tool.parameters.get("properties", {}).get(key)
    if not isinstance(schema, dict):
        return []
    candidates: Sequence[Any]
    if "enum" in schema:
        candidates = [value for value in schema["enum"] if type(value) is type(old)]
    elif not schema.keys() <= {"type", "description", "title"}:  # A new value might break a bound or a pattern.
        candidates = []
    elif isinstance(old, str):
        pools = (known.get(lookup, ()) for lookup in _lookup_keys(language_of(example.request), key))
        candidates = next((pool for pool in pools if len(pool) > count), [])
    elif isinstance(old, int) and 1900 <= old <= 2100:  # This is probably a year.
        candidates = list(range(old - 30, old + 4))
    else:
        candidates = [_similar_number(old, rng) for _ in range(CANDIDATES)]
    drawn = dict.fromkeys(rng.sample(candidates, min(len(candidates), CANDIDATES)))
    request = searchable((), example.request)
    unused = [value for value in drawn if value and not mentions(request, str(value))]
    return unused[:count] if len(unused) >= count else []


def _similar_number(number: float, rng: random.Random) -> float:
    """Draws a number to replace an argument's value, of the same type and about the same size and precision.

    A number between 0 and 1 stays below 1.
    """
    new = rng.uniform(0, 0.94) if 0 < number < 1 else number * rng.uniform(0.2, 1.8) + rng.randint(0, 4)
    decimals = len(str(number).partition(".")[2])
    if not decimals and abs(number) >= 1000:
        decimals = -2
    return type(number)(round(new, decimals))


def _replace_spans(text: str, replacements: Mapping[ValueSpan, str], start: int = 0, stop: int | None = None) -> str:
    """Returns `text[start:stop]`, with each argument value's span in `replacements` replaced by its new text."""
    parts = []
    for span in sorted(replacements, key=lambda span: span.start):
        parts += [text[start : span.start], replacements[span]]
        start = span.stop
    return "".join(parts) + text[start:stop]


def _call_with(example: CallExample, arguments: Arguments) -> ToolCall:
    return ToolCall.of(example.call.name, example.call.arguments | arguments)


def _in_words(items: Sequence[str], words: Sentences) -> str:
    """Joins items as "A, B and C"."""
    return words.comma.join(items[:-1]) + words.conjunction + items[-1]


def _end_with_unit(text: str, span: ValueSpan) -> int:
    unit = _UNIT.match(text, span.stop)
    return unit.end() if unit else span.stop


def _as_lists(text: str, spans: list[ValueSpan], value_sets: list[Arguments], rng: random.Random) -> str:
    """Rewrites a request to ask for one call for each of `value_sets`, by listing each argument's values in its place.

    "From Oslo to Lima" becomes "From Oslo and Rome to Lima and Bern respectively".
    """
    words = SENTENCES[language_of(text)]
    lists = {span: _in_words([span.format(values[span.key]) for values in value_sets], words) for span in spans}
    stop = _end_with_unit(text, spans[-1])
    return _replace_spans(text, lists, 0, stop) + (words.respectively if len(spans) > 1 else "") + text[stop:]


def _as_clauses(text: str, spans: list[ValueSpan], value_sets: list[Arguments], rng: random.Random) -> str:
    """Rewrites a request to ask for one call for each of `value_sets`, by repeating the clause that holds the values.

    "Fly from Oslo to Lima" becomes "Fly from Oslo to Lima and from Rome to Bern".
    """
    lead_in = _LEAD_IN.search(text, 0, spans[0].start)
    start = lead_in.start() if lead_in else spans[0].start
    stop = _end_with_unit(text, spans[-1])
    if re.search(r"[.?!] |[。？！]", text[start:stop]):  # The values are in different sentences.
        return _as_sentences(text, spans, value_sets, rng)
    clauses = [
        _replace_spans(text, {span: span.format(values[span.key]) for span in spans}, start, stop)
        for values in value_sets
    ]
    return text[:start] + _in_words(clauses, SENTENCES[language_of(text)]) + text[stop:]


def _as_sentences(text: str, spans: list[ValueSpan], value_sets: list[Arguments], rng: random.Random) -> str:
    """Rewrites a request to ask for one call for each of `value_sets`, by repeating the whole request with each set.

    If only one argument varies, it adds a short sentence such as "Do the same for Rome." in place of each repeat.
    """
    words, request = SENTENCES[language_of(text)], text
    follow_up = rng.choice(words.follow_ups) if len(spans) == 1 else None
    for values in value_sets[1:]:
        replacements = {span: span.format(values[span.key]) for span in spans}
        if follow_up:
            request = joined(request, words.space, follow_up.format(*replacements.values()))
        else:
            request = joined(request, rng.choice(words.joiners), _replace_spans(text, replacements))
    return request
