"""Finds a tool call that a reply spells out in a notation that no parser has read, such as fenced JSON.

A server hands such a reply to the user as text and runs nothing, so it is neither a call nor an answer in words. A
reply that only mentions a tool, or describes its parameters, is left alone.
"""

import re
from collections.abc import Sequence

from fctrain.chat.conversation import Assistant, ToolSpec
from fctrain.chat.dialect import Malformed

_THOUGHT_END = "</think>"
# The tags with which model families and agent frameworks open a call.
_TAG = re.compile(
    r"""
    <[|｜]?(?:\w{1,20}:|start_|begin_)?(?:tool|function)[_▁]?(?:calls?|use|code)(?:[_▁][\w▁]{1,20})?[|｜]?>
    | <(?:tools?|function)>(?=\s{0,20}[\[{]) | <function=[\w.-] | <(?:\w{1,20}:)?(?:invoke|function|tool)\ name=
    | <\|(?:python_tag|action_start)\|> | <\|channel\|>commentary\ to=
    | \[TOOL_(?:CALLS?|REQUEST)\] | ✿FUNCTION✿ | ```tool_(?:call|code)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ARGUMENTS = r"""["'](?:arguments|args|parameters|params|input|(?:action|tool)_input|tool_args)["']\s*:"""
_ARGUMENTS_KEY = re.compile(_ARGUMENTS)
# OpenAI's and Llama's shapes are calls even if the model has made the tool up.
_ANY_JSON_CALL = re.compile(
    r"""["']name["']\s*:\s*["'][\w.-]{1,100}["']\s*,\s*["'](?:arguments["']\s*:\s*["'{]|parameters["']\s*:\s*"""
    r"""\{(?!\s*["'](?:type|properties)["']))"""
)
_NAME_KEY = re.compile(r"""["'](name|action|tool|function|(?:tool|function|api|recipient)_name)["']\s*:\s*["']$""")
_STARTS_LINE = re.compile(r"(?:^|\n)[ \t`]*\[?(?:\w+ = )?(?:await |print\()?$")
_NAMESPACE = re.compile(r"(?:functions|tools|default_api)\.$")
# The parentheses of a call whose first argument is a value, and not the name of a parameter as in a signature.
_VALUE = r"""["'\[{\d-]|(?:[Tt]rue|[Ff]alse|None|null)\b"""
_OPENS_WITH_VALUE = re.compile(rf"\(\s*(?:\)|{_VALUE}|\w+\s*=|\w+:\s*(?:{_VALUE}))")
_PYTHON_TOKEN = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[()]""", re.DOTALL)
_CONTEXT_CHARS = 80  # how much of the text before a tool's name is looked at
_MAX_MENTIONS = 50  # how many mentions of one tool are looked at


class CallAsText(Malformed):
    """A turn that makes no call, but spells one out in its text."""


def with_notation_checked(turn: Assistant | Malformed, tools: Sequence[ToolSpec]) -> Assistant | Malformed:
    """Returns `CallAsText` for a turn that makes no call but spells one out, and any other turn as it is."""
    if isinstance(turn, Assistant) and not turn.calls and (notation := written_call(turn.content, tools)):
        return CallAsText(f"the reply holds a call as {notation}, which is not this model's format, so no tool is run")
    return turn


def written_call(text: str, tools: Sequence[ToolSpec]) -> str | None:
    """Names the notation in which a reply's text holds a call, such as "JSON", or returns None if it holds none."""
    text = text.rpartition(_THOUGHT_END)[2]  # A thought may draft a call, and then decide against it.
    if ("<" in text or "[TOOL" in text or "✿" in text or "```tool" in text) and (tag := _TAG.search(text)):
        return f"text after {tag[0]}"
    if "{" in text and "name" in text and _ANY_JSON_CALL.search(text):
        return "JSON"
    for tool in tools:
        # A hosted model knows `math.sqrt` as `math_sqrt`.
        for name in (tool.name, tool.name.replace(".", "_")) if "." in tool.name else (tool.name,):
            if name in text and (notation := _call_of(name, text)):
                return notation
    return None


def _call_of(name: str, text: str) -> str | None:
    """Names the notation in which the text calls the tool `name`, or returns None if it only mentions the tool."""
    mentions = re.finditer(rf"(?<![A-Za-z0-9_]){re.escape(name)}(?=[\"'(>]|[ \t]*(?:[\r\n\[{{]|$))", text)
    for _, mention in zip(range(_MAX_MENTIONS), mentions, strict=False):
        start = max(0, mention.start() - _CONTEXT_CHARS)
        before, after = _NAMESPACE.sub("", text[start : mention.start()]), text[mention.end() :]
        if _is_json_call(before, after, text):
            return "JSON"
        if _is_python_call(before, after):
            return "Python"
        if before.endswith("<") and after.startswith(">") and f"</{name}>" in after:
            return "XML"
        if re.search(r"(?:^|\n)\W{0,3}Action\W{0,3}[:：]\W{0,4}$", before):
            return "a ReAct action"
        if _STARTS_LINE.search(before) and re.match(r"""\s*(?:```\w*\s*)?\{\s*["'}]""", after):  # as GLM-4 does
            return "a name followed by JSON"
    return None


def _is_json_call(before: str, after: str, text: str) -> bool:
    """Whether a tool's name, between `before` and `after`, is the name in a JSON call and not in a definition."""
    if re.search(r"""\{\s*["']$""", before) and re.match(r"""["']\s*:\s*\{(?!\s*["']description["'])""", after):
        return True
    key = _NAME_KEY.search(before)
    if not key or re.match(r"""["']\s*,\s*["']description["']""", after):
        return False
    is_whole_object = before[: key.start()].rstrip().endswith("{") and after[1:].lstrip().startswith("}")
    return key[1] not in ("name", "action") or is_whole_object or bool(_ARGUMENTS_KEY.search(text))


def _is_python_call(before: str, after: str) -> bool:
    """Whether a tool's name begins a Python call that stands alone, and is not quoted in a sentence about it."""
    if not _OPENS_WITH_VALUE.match(after):
        return False
    if before.endswith("["):
        return True
    depth, rest = 0, ""
    for token in _PYTHON_TOKEN.finditer(after):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            rest = after[token.end() :]
            break
    if _STARTS_LINE.search(before):
        return bool(re.match(r"[ \t\r`)\];.。]*(?:\n|$|#)|[,;]\s*[\w.]+\(", rest))
    is_list_item = re.search(r"(?:^|\n)\s*(?:[-*•]|\d+\.) \W*$", before)
    return not is_list_item and not rest.strip(" \t\r\n`)];")
