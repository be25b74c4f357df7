"""Faults in tools' names, descriptions and schemas, which no amount of training makes up for.

All but the schema checks are rules of thumb over English and Chinese words.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from fctrain.chat.conversation import ToolSpec
from fctrain.tools.schema import schema_error
from fctrain.tools.similarity import NEIGHBOURS, SAME_JOB, content_words, purpose, shared_share, split_words, subject

LONGEST_DESCRIPTION = 120  # in words; two Chinese characters count as one

_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_EMPTY_WORDS = content_words(
    "action arg argument bar call common doe execute foo func fn general generic handle handler helper it item "
    "main manage method misc obj object op operation param parameter perform process request run some something "
    "stuff temp thing tmp useful util utility val variou work "
    "处理 执行 操作 通用 相关 各种 一些 东西 事情 功能 方法 接口 调用 进行 请求 内容 助手 参数"
)
_EMPTY_CHINESE = re.compile("|".join(sorted(word for word in _EMPTY_WORDS if not word.isascii())))
_BOUNDARY = re.compile(
    r"\b(not(?! only)|never|(?<!not )only|instead|unless|except|cannot|avoid|rather than)\b|n['’]t\b"
    r"|\bfor\b[^.]*, (use|call)\b|不要|不用|不能|不可|不适|不支持|不包|不含|不提供|不负责|不返回|不查|请勿|切勿|禁止"
    r"|(?<!不)[仅只][用在限供查能支返适当]|改用|而非|而不|除非",
    re.IGNORECASE,
)
_WRITES = re.compile(
    r"^(add|book|buy|cancel|create|delete|edit|make|modify|place|post|put|remove|schedule|send|set|update|write)s?$"
    "|添加|新增|创建|预订|购买|取消|删除|修改|更新|设置|发送|提交"
)


@dataclass(frozen=True, slots=True)
class Finding:
    tool: str
    severity: Literal["error", "warning"]  # an error makes the tool or its calls invalid
    code: str
    message: str


def lint(tools: Sequence[ToolSpec]) -> Iterator[Finding]:
    for index, tool in enumerate(tools):
        if any(tool.name == earlier.name for earlier in tools[:index]):
            yield Finding(tool.name, "error", "duplicate_name", "an earlier tool has this name")
        yield from _schema_findings(tool)
        yield from (Finding(tool.name, "warning", *finding) for finding in _wording_findings(tool))
    for first, second in _candidate_pairs([tool for tool in tools if not schema_error(tool)]):
        if reason := _why_confusable(first, second):
            advice = "Name each in the other's description, with when to use it instead"
            yield Finding(first.name, "warning", "confusable", f"may be taken for {second.name}: {reason}. {advice}")


def _schema_findings(tool: ToolSpec) -> Iterator[Finding]:
    if fault := schema_error(tool):
        yield Finding(tool.name, "error", "invalid_schema", fault)
    for path, schema in _objects(tool.parameters, ""):
        properties = schema.get("properties", {})
        for name in schema["required"] if isinstance(schema.get("required"), list) else ():
            if isinstance(name, str) and name not in properties:
                yield Finding(tool.name, "error", "unknown_required", f"{path}{name} is required, but is no property")
        for name, inner in properties.items():
            if not (isinstance(inner, dict) and str(inner.get("description") or "").strip()):
                yield Finding(tool.name, "warning", "undescribed_parameter", f"{path}{name} has no description")
            if re.fullmatch(r"(arg|param|p|var|val|foo|tmp|参数)_?\d*", name, re.IGNORECASE):
                yield Finding(tool.name, "warning", "vague_name", f"the parameter name {path}{name} says nothing")


def _objects(schema: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The schema and those within it that describe objects."""
    if not isinstance(schema, dict):
        return
    properties = schema.get("properties", {} if schema.get("type") == "object" else None)
    if isinstance(properties, dict):
        yield path, schema
        for name, inner in properties.items():
            yield from _objects(inner, f"{path}{name}.")
    for key in ("$defs", "definitions"):
        for name, inner in schema[key].items() if isinstance(schema.get(key), dict) else ():
            yield from _objects(inner, f"{path}{name}.")
    options = [schema[key] for key in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(key), list)]
    for inner in [schema.get("items"), *(option for listed in options for option in listed)]:
        yield from _objects(inner, path)


def _wording_findings(tool: ToolSpec) -> Iterator[tuple[str, str]]:
    if not _meaning(tool.name) or re.fullmatch(r"(do_?)?(test|task|job)_?\d*", tool.name, re.IGNORECASE):
        yield "vague_name", "the name says nothing of what the tool does; use a verb and its object, as in track_parcel"
    if not _PORTABLE_NAME.fullmatch(tool.name):
        yield "unportable_name", "hosted APIs take only 1 to 64 letters, digits, _ and - in a name"
    text = tool.description.strip()
    length = sum(1 if word.isascii() else len(word) / 2 for word in split_words(text))
    if not text:
        yield "vague_description", "there is no description"
    elif not _meaning(text) or (length <= 4 and len(_meaning(text) - _meaning(tool.name)) <= (not text.isascii())):
        yield "vague_description", f"{text!r} says no more than a name; say what the tool does, and what it returns"
    elif length > LONGEST_DESCRIPTION:
        yield "long_description", f"the description has {length:.0f} words, and is in every prompt; keep it short"
    if text and not _BOUNDARY.search(text):
        yield "no_boundary", "the description does not say when not to use the tool"


def _meaning(text: str) -> frozenset[str]:
    return content_words(_EMPTY_CHINESE.sub(" ", text)) - _EMPTY_WORDS


def _subject(tool: ToolSpec) -> frozenset[str]:
    return subject(tool) - _EMPTY_WORDS


def _candidate_pairs(tools: Sequence[ToolSpec]) -> list[tuple[ToolSpec, ToolSpec]]:
    """Those with a word or a subject in common, which spares a large catalogue most comparisons."""
    having: dict[object, list[int]] = defaultdict(list)
    for index, tool in enumerate(tools):
        words = _subject(tool)
        for key in [*words, *(group for group in NEIGHBOURS if group & words)]:
            having[key].append(index)
    places = sorted({pair for indices in having.values() for pair in combinations(indices, 2)})
    return [(tools[first], tools[second]) for first, second in places]


def _why_confusable(first: ToolSpec, second: ToolSpec) -> str | None:
    if first.name == second.name or first.name in second.description or second.name in first.description:
        return None
    if _writes(first) != _writes(second):
        return None
    if _meaning(first.name) == _meaning(second.name) != frozenset():
        return "their names mean the same"
    if _rules_out(first, second) and _rules_out(second, first):
        return None
    if shared_share(_meaning(purpose(first)), _meaning(purpose(second))) >= SAME_JOB:
        return "their descriptions say nearly the same"
    if not _writes(first) and any(group & _subject(first) and group & _subject(second) for group in NEIGHBOURS):
        return "users ask about their subjects in the same words"
    return None


def _rules_out(tool: ToolSpec, other: ToolSpec) -> bool:
    """Whether a sentence on when not to use the tool is about the other's subject."""
    limits = " ".join(filter(_BOUNDARY.search, re.split(r"[.;。；，]", tool.description)))
    return bool(_meaning(limits) & _subject(other) - _meaning(tool.name) - _parameter_words(other))


def _parameter_words(tool: ToolSpec) -> frozenset[str]:
    return content_words(json.dumps(tool.parameters, ensure_ascii=False))


def _writes(tool: ToolSpec) -> bool:
    opening = [word if word.isascii() else word[:3] for word in split_words(purpose(tool))[:1]]
    return any(map(_WRITES.search, split_words(tool.name) + opening))
