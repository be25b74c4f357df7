"""Finds problems in tools' names, descriptions and schemas, which training cannot make up for.

The schema checks are exact. The other checks are heuristics over English and Chinese words.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from fctrain.chat.conversation import ToolSpec
from fctrain.tools.schema import schema_error, schema_of
from fctrain.tools.similarity import (
    RELATED_TOPICS,
    SAME_JOB_OVERLAP,
    content_words,
    jaccard,
    purpose,
    split_words,
    subject,
)

MAX_DESCRIPTION_WORDS = 120  # two Chinese characters count as one word
SAME_DESCRIPTION_OVERLAP = 0.8  # of the words in two first sentences, at which the names hardly matter
MIN_SHARED_PARAMETERS = 3  # many tools have one or two parameters in common, such as an id or a query

_PLACE_NAMES = {"location", "place", "city_name", "城市", "地点"}
_PAGING_NAMES = {"page", "per_page", "page_size", "limit", "offset", "cursor"}
_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
# Words that say nothing about what a tool does. `content_words` drops a final "s", hence "doe" and "variou".
_VAGUE_WORDS = content_words(
    "action arg argument bar call common doe execute foo func fn general generic handle handler helper it item "
    "main manage method misc obj object op operation param parameter perform process request run some something "
    "stuff temp thing tmp useful util utility val variou work "
    "处理 执行 操作 通用 相关 各种 一些 东西 事情 功能 方法 接口 调用 进行 请求 内容 助手 参数"
)
_VAGUE_CHINESE = re.compile("|".join(sorted(word for word in _VAGUE_WORDS if not word.isascii())))
# Phrases with which a description says when not to use the tool.
_BOUNDARY = re.compile(
    r"\b(not(?! only)|never|(?<!not )only|instead|unless|except|cannot|avoid|rather than)\b|n['’]t\b"
    r"|\bfor\b[^.]*, (use|call)\b|不要|不用|不能|不可|不适|不支持|不包|不含|不提供|不负责|不返回|不查|请勿|切勿|禁止"
    r"|(?<!不)[仅只][用在限供查能支返适当]|改用|而非|而不|除非",
    re.IGNORECASE,
)
# Verbs of tools that change something, as opposed to tools that only read.
_WRITE_VERBS = re.compile(
    r"^(add|book|buy|cancel|create|delete|edit|make|modify|place|post|put|remove|schedule|send|set|update|write)s?$"
    "|添加|新增|创建|预订|购买|取消|删除|修改|更新|设置|发送|提交"
)
# These verbs write only at the start of a name. A description that begins with "Return" is a lookup's.
_WRITE_NAME = re.compile(r"(change|exchange|pay|refund|renew|return|transfer) (?!rate|status|polic|history)")


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem that the linter found in one tool."""

    tool: str
    severity: Literal["error", "warning"]  # an error makes the tool or its calls invalid
    code: str
    message: str


def lint(tools: Sequence[ToolSpec]) -> Iterator[Finding]:
    """Yields the problems of each tool, and then a warning for each pair of tools that a model may confuse."""
    for index, tool in enumerate(tools):
        if any(tool.name == earlier.name for earlier in tools[:index]):
            yield Finding(tool.name, "error", "duplicate_name", "an earlier tool has this name")
        yield from _schema_findings(tool)
        for code, message in _wording_warnings(tool):
            yield Finding(tool.name, "warning", code, message)
    for first, second in _candidate_pairs([tool for tool in tools if not schema_error(tool)]):
        if reason := _why_confusable(first, second):
            advice = "Name each in the other's description, with when to use it instead"
            yield Finding(first.name, "warning", "confusable", f"may be taken for {second.name}: {reason}. {advice}")


def _schema_findings(tool: ToolSpec) -> Iterator[Finding]:
    if message := schema_error(tool):
        yield Finding(tool.name, "error", "invalid_schema", message)
    for path, schema, whole in _object_schemas(tool.parameters, ""):
        properties = schema.get("properties", {})
        for name in _list_at(schema, "required"):
            if isinstance(name, str) and not _may_declare(whole, name):
                yield Finding(tool.name, "error", "unknown_required", f"{path}{name} is required, but is no property")
        for name, inner in properties.items():
            if not (isinstance(inner, dict) and str(inner.get("description") or "").strip()):
                yield Finding(tool.name, "warning", "undescribed_parameter", f"{path}{name} has no description")
            if re.fullmatch(r"(arg|param|p|var|val|foo|tmp|参数)_?\d*", name, re.IGNORECASE):
                yield Finding(tool.name, "warning", "vague_name", f"the parameter name {path}{name} says nothing")


def _object_schemas(schema: Any, path: str, whole: Any = None) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yields (dotted path, schema, whole) for each schema of type object in a JSON Schema, which need not be valid.

    For a branch of `anyOf`, `oneOf` or `allOf`, `whole` is the outermost schema of the same value, and else the schema.
    """
    if not isinstance(schema, dict):
        return
    whole = whole or schema
    properties = schema.get("properties", {} if schema.get("type") == "object" else None)
    if isinstance(properties, dict):
        yield path, schema, whole
        for name, inner in properties.items():
            yield from _object_schemas(inner, f"{path}{name}.")
    for key in ("$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            for name, inner in schema[key].items():
                yield from _object_schemas(inner, f"{path}{name}.")
    yield from _object_schemas(schema.get("items"), path)
    for branch in _branches(schema):
        yield from _object_schemas(branch, path, whole)


def _may_declare(schema: dict[str, Any], name: str) -> bool:
    """Whether the schema or one of its branches has the property. One that has a `$ref` is assumed to."""
    if "$ref" in schema or (isinstance(schema.get("properties"), dict) and name in schema["properties"]):
        return True
    return any(_may_declare(branch, name) for branch in _branches(schema))


def _branches(schema: dict[str, Any]) -> list[dict[str, Any]]:
    return [part for key in ("anyOf", "oneOf", "allOf") for part in _list_at(schema, key) if isinstance(part, dict)]


def _list_at(schema: dict[str, Any], key: str) -> list[Any]:
    return schema[key] if isinstance(schema.get(key), list) else []


def _wording_warnings(tool: ToolSpec) -> Iterator[tuple[str, str]]:
    """Yields a lint code, such as `vague_name`, and a message for each weakness in the tool's name or description."""
    if not _specific_words(tool.name) or re.fullmatch(r"(do_?)?(test|task|job)_?\d*", tool.name, re.IGNORECASE):
        yield "vague_name", "the name says nothing of what the tool does; use a verb and its object, as in track_parcel"
    if not _PORTABLE_NAME.fullmatch(tool.name):
        yield "unportable_name", "hosted APIs take only 1 to 64 letters, digits, _ and - in a name"
    text = tool.description.strip()
    length = sum(1 if word.isascii() else len(word) / 2 for word in split_words(text))
    if not text:
        yield "vague_description", "there is no description"
    elif not _specific_words(text) or (length <= 4 and _repeats_name(tool.name, text)):
        yield "vague_description", f"{text!r} says no more than a name; say what the tool does, and what it returns"
    elif length > MAX_DESCRIPTION_WORDS:
        yield "long_description", f"the description has {length:.0f} words, and is in every prompt; keep it short"
    if text and not _BOUNDARY.search(text):
        yield "no_boundary", "the description does not say when not to use the tool"


def _repeats_name(name: str, description: str) -> bool:
    """Whether a tool's description only restates its name, as "Get the weather" does for `get_weather`.

    A Chinese description may have one word that the name lacks, since that is taken to be the name's translation.
    """
    added_words = _specific_words(description) - _specific_words(name)
    return len(added_words) <= (0 if description.isascii() else 1)


def _specific_words(text: str) -> frozenset[str]:
    """Returns the words that say what a text is about, without stop words and vague ones such as "stuff"."""
    return content_words(_VAGUE_CHINESE.sub(" ", text)) - _VAGUE_WORDS


def _subject(tool: ToolSpec) -> frozenset[str]:
    return subject(tool) - _VAGUE_WORDS


def _candidate_pairs(tools: Sequence[ToolSpec]) -> list[tuple[ToolSpec, ToolSpec]]:
    """Returns the pairs of tools whose names or first sentences share a word or a topic.

    Only these pairs are checked for being confusable, because checking every pair of a large catalogue would be slow.
    """
    tools_with: dict[object, list[int]] = defaultdict(list)
    for index, tool in enumerate(tools):
        words = _subject(tool)
        for key in [*words, *(topic for topic in RELATED_TOPICS if topic & words)]:
            tools_with[key].append(index)
    index_pairs = sorted({pair for indices in tools_with.values() for pair in combinations(indices, 2)})
    return [(tools[first], tools[second]) for first, second in index_pairs]


def _why_confusable(first: ToolSpec, second: ToolSpec) -> str | None:
    """Says why a model may call one of the two tools in place of the other, or returns None if it is unlikely to.

    Similar words are not enough. Tools that share a verb and a noun are told apart by the rest of their names, and by
    the arguments that a request supplies.
    """
    if first.name == second.name or first.name in second.description or second.name in first.description:
        return None
    if _writes(first) != _writes(second):
        return None
    first_name, second_name = _specific_words(first.name), _specific_words(second.name)
    first_takes, second_takes = _parameter_names(first), _parameter_names(second)
    if _lists(first) != _lists(second) and first_takes != second_takes:  # as list_orders and get_order do
        return None
    if first_name == second_name != frozenset():
        return "their names mean the same"
    if _rules_out(first, second) and _rules_out(second, first):
        return None
    shared = first_takes & second_takes
    overlap = jaccard(_specific_words(purpose(first)), _specific_words(purpose(second)))
    extends_name = first_name <= second_name or second_name <= first_name
    if overlap >= SAME_DESCRIPTION_OVERLAP or (overlap >= SAME_JOB_OVERLAP and extends_name and shared):
        return "their descriptions say nearly the same"
    differ_only_in_ids = all(name.endswith("_id") for name in first_takes ^ second_takes)
    names_are_alike = len(content_words(first.name) & content_words(second.name)) >= 2
    if names_are_alike and len(shared) >= MIN_SHARED_PARAMETERS and differ_only_in_ids:
        return "their names are alike, and they take the same arguments"
    if not _writes(first) and (shared or first_takes == second_takes) and _have_neighbouring_subjects(first, second):
        return "users ask about their subjects in the same words"
    return None


def _have_neighbouring_subjects(first: ToolSpec, second: ToolSpec) -> bool:
    """Whether the tools are about different subjects of one topic, as weather and air quality are."""
    in_both_names = _specific_words(first.name) & _specific_words(second.name)
    # Only the first clause counts, so "Get a user, with their orders" is not about orders.
    subjects = [_specific_words(f"{tool.name} {re.split('[,，]', purpose(tool))[0]}") for tool in (first, second)]
    return any(all(topic & words for words in subjects) and not topic & in_both_names for topic in RELATED_TOPICS)


def _parameter_names(tool: ToolSpec) -> frozenset[str]:
    """Returns the names of the parameters in snake case, with one name for a place, and without those for paging."""
    names = ("_".join(split_words(name)) for name in schema_of(tool).get("properties", {}))
    return frozenset("city" if name in _PLACE_NAMES else name for name in names) - _PAGING_NAMES


def _lists(tool: ToolSpec) -> bool:
    return not {"list", "search"}.isdisjoint(split_words(tool.name))


def _rules_out(tool: ToolSpec, other: ToolSpec) -> bool:
    """Whether the description of `tool` says not to use it for what `other` does, as in "Not for forecasts"."""
    limits = " ".join(filter(_BOUNDARY.search, re.split(r"[.;。；，]", tool.description)))
    distinctive_words = _subject(other) - _specific_words(tool.name) - _parameter_words(other)
    return bool(_specific_words(limits) & distinctive_words)


def _parameter_words(tool: ToolSpec) -> frozenset[str]:
    return content_words(json.dumps(tool.parameters, ensure_ascii=False))


def _writes(tool: ToolSpec) -> bool:
    """Whether the tool changes something, judged by its name and the first word of its description."""
    first_word = [word if word.isascii() else word[:3] for word in split_words(purpose(tool))[:1]]
    name = split_words(tool.name)
    return bool(_WRITE_NAME.match(" ".join(name))) or any(map(_WRITE_VERBS.search, name + first_word))
