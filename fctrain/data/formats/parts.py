"""Reads the typed parts of a message's content: text, reasoning, calls and results.

Anthropic, OpenAI, LangChain, the Vercel AI SDK, LLaMA-Factory and OpenTelemetry give a part a `type`. Gemini and
Bedrock name its kind by a key, as in `{"functionCall": {...}}`.
"""

from dataclasses import dataclass
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.data.formats.fields import (
    CALL_KEYS,
    REASONING_PARTS,
    TEXT_PARTS,
    decoded,
    encoded,
    first_of,
    invalid,
    read_call,
    read_reasoning,
    read_text,
)
from fctrain.data.formats.unread import Unread, is_harmless, keys


@dataclass(slots=True)
class Thought:
    text: str


@dataclass(slots=True)
class Call:
    call: ToolCall
    id: Any = None


@dataclass(slots=True)
class Result:
    text: str
    field: str
    id: Any = None
    name: Any = None
    hints: tuple[Any, ...] = ()  # its other values, one of which may be the id or the name of its call
    may_be_several: bool = False  # Its layout may list the results of parallel calls in one message.


Part = str | Thought | Call | Result

ID_KEYS = ("tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "callId")
NAME_KEYS = ("name", "tool_name", "toolName")

_CALL_TYPES = keys("tool_use mcp_tool_use tool_call tool-call toolCall function_call function functionCall toolUse")
_RESULT_TYPES = keys(
    "tool_result mcp_tool_result tool-result tool_call_response tool_response function_call_output "
    "function_response functionResponse toolResult"
)
_EMPTY_TYPES = keys("step-start redacted_thinking redacted-reasoning source source-url source-document cachePoint")
_MEDIA_TYPES = keys("image image_url input_image input_audio audio video file document resource resource_link media")
_KINDS_BY_KEY = (*sorted(_CALL_TYPES | _RESULT_TYPES), "reasoningContent", "cachePoint", "json", "text")

_TEXT_KEYS = ("text", "content", "value")
_BODY_KEYS = ("content", "output", "response", "result", "value", "errorText")
_WRAPPER_KEYS = frozenset((*ID_KEYS, "type", "id", "function"))
_FLAT_CALL_KEYS = CALL_KEYS | {*ID_KEYS, "type", "id"}
_RESULT_KEYS = frozenset((*ID_KEYS, *NAME_KEYS, "type", "id"))
_BLOCK_KEYS = keys("type text value annotations _meta meta cache_control citations")
_MEDIA_KEYS = keys("data mimeType mime_type mediaType source uri")
_MCP_RESULT_KEYS = keys("content isError is_error structuredContent structured_content _meta meta")


def read_parts(value: list[Any], field: str, unread: Unread) -> list[Part]:
    """Returns what a list of parts holds, in the order in which the model wrote or read it."""
    parts: list[Part] = []
    results: list[Result] = []  # The AI SDK keeps a result in its call's part. It follows all the calls of that step.
    step = None
    for index, part in enumerate(value):
        at = f"{field}[{index}]"
        if isinstance(part, dict):
            part = {key: inner for key, inner in part.items() if inner is not None or key in ("output", "result")}
        elif not isinstance(part, str):
            raise invalid(at, "must be an object")
        invocation = _invocation(part, at, unread) if isinstance(part, dict) else None
        if invocation is None or invocation.get("step") != step:
            parts += results
            results = []
        if invocation is None:
            parts += [read_text(part, at)] if isinstance(part, str) else _read_part(part, at, unread)
            continue
        step = invocation.get("step")
        body = first_of(invocation, ("output", "result", "errorText"))
        if not body and invocation.get("state") in ("result", "output-available"):
            body = "output"  # the tool returned null
        call = {key: inner for key, inner in invocation.items() if key not in (body, "step", "providerExecuted")}
        parts.append(called := read_labelled_call(call, at, unread))
        if body:
            results.append(Result(_body_text(invocation.get(body), f"{at}.{body}", unread), at, called.id))
    return parts + results


def _invocation(part: dict[str, Any], field: str, unread: Unread) -> dict[str, Any] | None:
    """Returns a part of the AI SDK's UI messages that holds both a call and its result, or None for any other part."""
    kind = part.get("type")
    if kind == "tool-invocation" and isinstance(part.get("toolInvocation"), dict):
        unread.check(part, {"type", "toolInvocation"}, field)
        return part["toolInvocation"]
    if kind == "dynamic-tool":
        return part
    if isinstance(kind, str) and kind.startswith("tool-") and "state" in part:
        return {"toolName": kind.removeprefix("tool-")} | part
    return None


def _kind_of(part: dict[str, Any]) -> str | None:
    kind = part.get("type")
    return first_of(part, _KINDS_BY_KEY) if kind is None else str(kind)


def _read_part(part: dict[str, Any], field: str, unread: Unread) -> list[Part]:
    kind = _kind_of(part)
    if kind in TEXT_PARTS:
        key = first_of(part, ("text", kind, "content", "value")) or "text"
        unread.check(part, {"type", "thought", key}, field)
        if not isinstance(part.get(key), str):
            raise invalid(f"{field}.text", "must be a string")
        text = read_text(part[key], f"{field}.{key}")
        return [Thought(text) if part.get("thought") is True else text]
    if kind in REASONING_PARTS:
        unread.check(part, {"type", kind, "summary", *_TEXT_KEYS}, field)
        check_summary(part, field, unread)
        return [Thought(read_reasoning(part, field))] if first_of(part, (kind, "summary", *_TEXT_KEYS)) else []
    if kind == "reasoningContent":
        unread.check(part, {kind}, field)
        return _bedrock_reasoning(part[kind], f"{field}.{kind}", unread)
    if kind in _CALL_TYPES or kind in _RESULT_TYPES:
        # The call or the result is the part itself, or is under a key. LLaMA-Factory's is a JSON string in `value`.
        key = kind if kind in part else "value" if kind in _CALL_TYPES and "value" in part else ""
        if key and key != "function":
            unread.check(part, {"type", key}, field)
            part, field = decoded(part[key], f"{field}.{key}"), f"{field}.{key}"
        if kind in _CALL_TYPES:
            return [read_labelled_call(call, field, unread) for call in (part if isinstance(part, list) else [part])]
        return [_result_part(part, kind, field, unread)]
    if kind in _EMPTY_TYPES or (kind or "").startswith("data-") or part.keys() <= {"thoughtSignature"}:
        unread.check_row(part, {"type"}, field, harmless={"data", "url", "title", "mediaType", "filename", kind or ""})
        return []
    raise invalid(field, f"is a part of type {kind or next(iter(part))!r}, not text")


def check_summary(item: dict[str, Any], field: str, unread: Unread) -> None:
    """Records the unread keys of the parts within a reasoning item of the Responses API."""
    for key in ("content", "summary"):
        for index, part in enumerate(item[key] if isinstance(item.get(key), list) else ()):
            if isinstance(part, dict):
                unread.check(part, {"type", *_TEXT_KEYS}, f"{field}.{key}[{index}]")


def _bedrock_reasoning(content: Any, field: str, unread: Unread) -> list[Part]:
    if not isinstance(content, dict):
        raise invalid(field, "must be an object")
    unread.check(content, {"reasoningText", "redactedContent"}, field)
    if not isinstance(inner := content.get("reasoningText"), dict):
        return []
    unread.check(inner, {"text"}, f"{field}.reasoningText")
    return [Thought(read_text(inner.get("text"), f"{field}.reasoningText.text"))]


def read_labelled_call(value: Any, field: str, unread: Unread) -> Call:
    """Reads a call in any spelling, with the id that its result may refer to."""
    call = read_call(value, field)
    inner = value.get("function")
    if isinstance(inner, dict):
        unread.check(value, _WRAPPER_KEYS, field)
        field = f"{field}.function"
    else:
        inner = value
    unread.check(inner, _FLAT_CALL_KEYS, field)
    if call.arguments_json == "{}":
        for key in inner.keys() - _FLAT_CALL_KEYS - unread.ignored:
            if isinstance(inner[key], dict) and inner[key] and not is_harmless(key):
                raise invalid(f"{field}.{key}", "may hold the call's arguments; move them to arguments")
    return Call(call, value.get(first_of(value, ID_KEYS) or "id"))


def _result_part(part: Any, kind: str, field: str, unread: Unread) -> Result:
    if not isinstance(part, dict):
        raise invalid(field, "must be an object")
    key = first_of(part, _BODY_KEYS)
    body, at = part[key] if key else "", f"{field}.{key}"
    if kind == "toolResult" and isinstance(body, list):  # Bedrock's blocks have no type
        text = "\n".join(_bedrock_block(block, f"{at}[{index}]", unread) for index, block in enumerate(body))
    elif kind == "tool-result" and isinstance(body, dict) and body.keys() >= {"type", "value"}:  # the AI SDK's
        unread.check(body, {"type", "value"}, at)
        text = _body_text(body["value"], f"{at}.value", unread)
    else:
        text = _body_text(body, at, unread)
    result = labelled_result(text, part, {key or ""}, field, unread)
    result.id = result.id or part.get("id")
    return result


def _bedrock_block(block: Any, field: str, unread: Unread) -> str:
    if isinstance(block, dict) and block.get("json") is not None:
        unread.check(block, {"json"}, field)
        return encoded(block["json"], field)
    return read_plain_text([block], field, unread)


def _body_text(body: Any, field: str, unread: Unread) -> str:
    return "null" if body is None else read_result(body, field, unread)


def labelled_result(text: str, entry: dict[str, Any], read: set[str], field: str, unread: Unread) -> Result:
    """Returns a result with the labels in its message or part, `entry`. `read` has the keys that the caller took."""
    hints: tuple[Any, ...] = ()
    if others := entry.keys() - read - _RESULT_KEYS:
        # No template has a place for an error flag, so one that is set is named.
        unread.check(
            entry, entry.keys() - {key for key in others if not _is_clear_flag(key, entry[key])}, field, "result"
        )
        hints = tuple(entry[key] for key in entry if key in others)
    return Result(
        text,
        field,
        entry.get(first_of(entry, ID_KEYS) or ""),
        entry.get(first_of(entry, NAME_KEYS) or ""),
        (*hints, entry["id"]) if "id" in entry else hints,
    )


def _is_clear_flag(key: str, value: Any) -> bool:
    return key in ("is_error", "isError") and not value


def holds_results(value: Any) -> bool:
    """Whether a tool message's content is a list of result parts, each with labels of its own, and not one result."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(part, dict) and _kind_of(part) in _RESULT_TYPES for part in value)


def read_result(value: Any, field: str, unread: Unread) -> str:
    """Reads a tool's result as text. Text blocks are unwrapped, and any other JSON value is written as JSON."""
    if value is None or isinstance(value, str):
        return read_text(value, field)
    if isinstance(value, dict) and value.keys() <= _MCP_RESULT_KEYS and _is_blocks(value.get("content")):
        if value.get("isError") or value.get("is_error"):
            unread.name(f"{field}.isError")
        text = read_plain_text(value["content"], f"{field}.content", unread)
        structured = first_of(value, ("structuredContent", "structured_content"))
        if structured and strict_json.parsed(text) != value[structured]:
            unread.name(f"{field}.{structured}")
        return text
    return read_plain_text(value, field, unread) if _is_blocks(value) else encoded(value, field)


def _is_blocks(value: Any) -> bool:
    """Whether this is a list of content blocks, and not a tool's own list of objects that have a `type`."""
    if not isinstance(value, list) or not all(isinstance(block, dict) for block in value):
        return False
    found = False
    for block in value:
        kind, present = str(block.get("type")), {key for key in block if block[key] is not None}
        if kind not in TEXT_PARTS and kind not in _MEDIA_TYPES:
            return False
        is_media = kind in _MEDIA_TYPES and ("data" in present or isinstance(block.get("source"), dict))
        found = found or present - {kind} <= (_BLOCK_KEYS | _MEDIA_KEYS if is_media else _BLOCK_KEYS)
    return found


def read_plain_text(value: Any, field: str, unread: Unread) -> str:
    """Reads content that can only be text, such as a system prompt: a string, a list of parts, or Gemini's `parts`."""
    if isinstance(value, dict) and "parts" in value:
        unread.check(value, {"parts"}, field)
        value, field = value["parts"], f"{field}.parts"
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        return read_text(value, field)
    parts = read_parts(value, field, unread)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        raise invalid(field, "must hold only text")
    return "\n".join(texts)
