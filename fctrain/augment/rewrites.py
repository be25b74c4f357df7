"""An ask with other values, or with several sets of them. Only a value that the request spells out once is changed."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fctrain.augment.examples import Ask
from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.chat.mentions import mentions, searchable
from fctrain.data.language import SENTENCES, Sentences, joined, language_of
from fctrain.tools.similarity import split_words

Values = Mapping[
    tuple[str, str], Sequence[str]
]  # (language, a parameter's name or its last word) -> strings that it has had
Change = dict[str, Any]  # parameter -> its new value

CALLS, CALL_WEIGHTS = (2, 3, 4), (5, 3, 2)
CHOICES = 12  # of values, to find a few new ones among

_LEAD_IN = re.compile(r"\b(?:at|by|for|from|in|of|on|to|using|with) (?:(?!and )[\w-]+ ){0,4}$", re.ASCII)
_UNIT = re.compile(r"(?<=\d) (?!(?:a|and|as|at|by|for|from|in|is|of|on|the|to|using|with)\b)[a-z/]+\b")
_SEVERAL = re.compile(r"[,，、和]| and ")


@dataclass(frozen=True, slots=True)
class Spot:
    """Where a request spells out an argument, with the quotes, currency sign or percent sign that go with it."""

    key: str
    start: int
    stop: int
    before: str
    after: str

    def spelled(self, value: Any) -> str:
        return f"{self.before}{value}{self.after}"


def spots_of(ask: Ask) -> list[Spot]:
    spots = []
    for key, value in ask.call.arguments.items():
        if type(value) in (str, int, float) and (text := re.escape(str(value))):
            alone = rf"""(["'“$]?)(?<![\w-])(?<!\d[.,:/]){text}(?![\w-]|[.,:/]\d)((?<=\d)%|["”]|'(?!\w))?"""
            if len(found := list(re.finditer(alone, ask.text, re.ASCII))) == 1:
                spots.append(Spot(key, *found[0].span(), *found[0].groups("")))
    apart = [a for a in spots if all(a is b or a.stop <= b.start or b.stop <= a.start for b in spots)]
    return sorted(apart, key=lambda spot: spot.start)


def values_in(asks: Iterable[Ask]) -> Values:
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for ask in asks:
        for spot in spots_of(ask):
            if isinstance(value := ask.call.arguments[spot.key], str) and not _SEVERAL.search(value):
                for sort in _sorts(ask, spot.key):
                    found[sort][value] = None
    return {sort: list(values) for sort, values in found.items()}


def _sorts(ask: Ask, key: str) -> list[tuple[str, str]]:
    return [(language_of(ask.text), name) for name in (key, *split_words(key)[-1:])]


def _others(ask: Ask, key: str, count: int, values: Values, rng: random.Random) -> list[Any]:
    """`count` different values for the parameter, none of which the request has; or else none."""
    old, schema = ask.call.arguments[key], ask.tool.parameters.get("properties", {}).get(key)
    if not isinstance(schema, dict):
        return []
    if "enum" in schema:
        choices = [value for value in schema["enum"] if type(value) is type(old)]
    elif not schema.keys() <= {"type", "description", "title"}:  # a bound, a pattern, a default
        choices = []
    elif isinstance(old, str):
        choices = next((list(values[sort]) for sort in _sorts(ask, key) if len(values.get(sort, ())) > count), [])
    elif isinstance(old, int) and 1900 <= old <= 2100:  # a year
        choices = list(range(old - 30, old + 4))
    else:
        choices = [_near(old, rng) for _ in range(CHOICES)]
    some, text = dict.fromkeys(rng.sample(choices, min(len(choices), CHOICES))), searchable((), ask.text)
    fresh = [value for value in some if value and not mentions(text, str(value))]
    return fresh[:count] if len(fresh) >= count else []


def _near(number: float, rng: random.Random) -> float:
    """Of the same type and about the same size, and as round. A share stays below 1."""
    new = rng.uniform(0, 0.94) if 0 < number < 1 else number * rng.uniform(0.2, 1.8) + rng.randint(0, 4)
    decimals = len(str(number).partition(".")[2]) or (0 if abs(number) < 1000 else -2)
    return type(number)(round(new, decimals))


def _columns(ask: Ask, count: int, values: Values, rng: random.Random) -> dict[Spot, list[Any]]:
    return {spot: found for spot in spots_of(ask) if (found := _others(ask, spot.key, count, values, rng))}


def _rewritten(text: str, replacements: Mapping[Spot, str], start: int = 0, stop: int | None = None) -> str:
    parts = []
    for spot in sorted(replacements, key=lambda spot: spot.start):
        parts += [text[start : spot.start], replacements[spot]]
        start = spot.stop
    return "".join(parts) + text[start:stop]


def _call_with(ask: Ask, change: Change) -> ToolCall:
    return ToolCall.of(ask.call.name, ask.call.arguments | change)


def _listed(items: Sequence[str], words: Sentences) -> str:
    return words.comma.join(items[:-1]) + words.conjunction + items[-1]


def with_new_values(ask: Ask, values: Values, rng: random.Random) -> Ask | None:
    if not (columns := _columns(ask, 1, values, rng)):
        return None
    text = _rewritten(ask.text, {spot: spot.spelled(new) for spot, (new,) in columns.items()})
    return Ask(text, _call_with(ask, {spot.key: new for spot, (new,) in columns.items()}), ask.tool)


def with_a_list(ask: Ask, values: Values, rng: random.Random) -> Ask | None:
    """One parameter becomes an array, in the tool too, and the request lists its items."""
    if not (columns := _columns(ask, rng.randint(1, 4), values, rng)):
        return None
    spot, definition = rng.choice(list(columns)), ask.tool.definition
    items = [ask.call.arguments[spot.key], *columns[spot]]
    properties = definition["function"]["parameters"]["properties"]
    about = {key: value for key, value in properties[spot.key].items() if key == "description"}
    item = {key: value for key, value in properties[spot.key].items() if key != "description"}
    properties[spot.key] = {"type": "array", "items": item, **about}
    text = _rewritten(ask.text, {spot: _listed(list(map(spot.spelled, items)), SENTENCES[language_of(ask.text)])})
    return replace(ask, text=text, call=_call_with(ask, {spot.key: items}), tool=ToolSpec.of(definition))


def repeated(ask: Ask, values: Values, rng: random.Random) -> tuple[str, tuple[ToolCall, ...]] | None:
    """A request for the same tool with two to four sets of values, and its calls."""
    [count] = rng.choices(CALLS, CALL_WEIGHTS)
    if not (columns := _columns(ask, count - 1, values, rng)):
        return None
    varied = sorted(rng.sample(list(columns), rng.randint(1, min(3, len(columns)))), key=lambda s: s.start)
    changes = [{spot.key: ask.call.arguments[spot.key] for spot in varied}]
    changes += [{spot.key: columns[spot][number] for spot in varied} for number in range(count - 1)]
    phrase = rng.choice([_as_lists, _as_lists, _as_clauses, _as_clauses, _as_sentences])
    if any(_SEVERAL.search(str(value)) for value in changes[0].values()):  # a list of those would be ambiguous
        phrase = _as_sentences
    return phrase(ask.text, varied, changes, rng), tuple(_call_with(ask, change) for change in changes)


def _as_lists(text: str, spots: list[Spot], changes: list[Change], rng: random.Random) -> str:
    """From Oslo and Rome to Lima and Bern respectively."""
    words = SENTENCES[language_of(text)]
    lists = {spot: _listed([spot.spelled(change[spot.key]) for change in changes], words) for spot in spots}
    stop = _after_unit(text, spots[-1])
    return _rewritten(text, lists, 0, stop) + (words.respectively if len(spots) > 1 else "") + text[stop:]


def _after_unit(text: str, spot: Spot) -> int:
    return unit.end() if (unit := _UNIT.match(text, spot.stop)) else spot.stop


def _as_clauses(text: str, spots: list[Spot], changes: list[Change], rng: random.Random) -> str:
    """From Oslo to Lima, and from Rome to Bern."""
    lead_in = _LEAD_IN.search(text, 0, spots[0].start)
    start, stop = lead_in.start() if lead_in else spots[0].start, _after_unit(text, spots[-1])
    if re.search(r"[.?!] |[。？！]", text[start:stop]):
        return _as_sentences(text, spots, changes, rng)
    clauses = [_rewritten(text, {s: s.spelled(change[s.key]) for s in spots}, start, stop) for change in changes]
    return text[:start] + _listed(clauses, SENTENCES[language_of(text)]) + text[stop:]


def _as_sentences(text: str, spots: list[Spot], changes: list[Change], rng: random.Random) -> str:
    """The whole request again, or only what changes: Do the same for Rome."""
    words, whole = SENTENCES[language_of(text)], text
    follow_up = rng.choice(words.follow_ups) if len(spots) == 1 else None
    for change in changes[1:]:
        spelled = {spot: spot.spelled(change[spot.key]) for spot in spots}
        if follow_up:
            whole = joined(whole, words.space, follow_up.format(*spelled.values()))
        else:
            whole = joined(whole, rng.choice(words.joiners), _rewritten(text, spelled))
    return whole
