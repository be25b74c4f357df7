"""Reads OpenTelemetry's spans and log records, as OTLP's JSON or an SDK's console exporter writes them.

The messages are attributes. Besides the GenAI conventions' `gen_ai.input.messages`, it reads the numbered attributes of
OpenLLMetry and OpenInference, and those of the Vercel AI SDK.
"""

from collections.abc import Iterator
from typing import Any

from fctrain.data.formats.fields import Entry, first_of, invalid, objects
from fctrain.data.formats.responses import decoded_fully
from fctrain.data.formats.unread import Unread, keys

BATCH_KEYS = ("resourceSpans", "resource_spans", "resourceLogs", "resource_logs")

_LEVELS = (
    BATCH_KEYS,
    ("scopeSpans", "scope_spans", "scopeLogs", "scope_logs"),
    ("spans", "logRecords", "log_records"),
)
_ID_KEYS = keys("spanId span_id traceId trace_id")
_HARMLESS = keys("resource scope schemaUrl schema_url context links flags traceState eventName logName trace")
_CHAT_OPERATIONS = ("chat", "generate_content", "text_completion")
_NUMBERED_INPUTS = ("gen_ai.prompt.", "llm.input_messages.")
_NUMBERED_OUTPUTS = ("gen_ai.completion.", "llm.output_messages.")
_NUMBERED_TOOLS = ("llm.request.functions.", "llm.tools.")
_WRAPPERS = ("message", "message_content", "tool_call", "tool")  # OpenInference puts these before a field's name.
_READ = keys(
    "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.definitions "
    "ai.prompt.messages ai.prompt.tools ai.response.text ai.response.toolCalls"
)
_NAMESPACES = keys("gen_ai llm ai input output openinference server http operation litellm metadata hidden_params")


def spans_in(batch: dict[str, Any], unread: Unread) -> list[Entry]:
    """Returns the spans or the log records in a batch of OTLP."""
    entries: list[Entry] = [(batch, "")]
    for level in _LEVELS:
        inner: list[Entry] = []
        for entry, field in entries:
            key = first_of(entry, level)
            unread.check_row(entry, {key or ""}, field, _HARMLESS)
            inner += objects(entry[key], f"{field}.{key}".lstrip(".")) if key else []
        entries = inner
    return [(span | {"attributes": attributes_of(span), "spanId": span.get("spanId")}, at) for span, at in entries]


def is_span(record: dict[str, Any]) -> bool:
    ids = record["context"] if isinstance(record.get("context"), dict) else record
    return isinstance(record.get(_attributes_key(record)), dict | list) and not _ID_KEYS.isdisjoint(ids)


def _attributes_key(record: dict[str, Any]) -> str:
    return "labels" if "logName" in record and "attributes" not in record else "attributes"  # as in Cloud Logging


def has_failed(span: dict[str, Any]) -> bool:
    status = span.get("status")
    code = status.get("code", status.get("status_code")) if isinstance(status, dict) else None
    return code in (2, "ERROR", "STATUS_CODE_ERROR")


def attributes_of(holder: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a span or an event as plain values by their names."""
    listed = holder.get(_attributes_key(holder))
    return listed if isinstance(listed, dict) else _plain({"kvlistValue": {"values": listed}})


def _plain(value: Any) -> Any:
    """Converts one of OTLP's typed values, such as `{"intValue": "7"}`, to plain JSON."""
    match value:
        case {"kvlistValue": dict(inner)} | {"kvlist_value": dict(inner)} if len(value) == 1:
            pairs = objects(inner.get("values") or [], "attributes")
            if odd := next((at for pair, at in pairs if not pair.keys() <= {"key", "value"}), None):
                raise invalid(odd, "must have only a key and a value")
            return {str(pair.get("key")): _plain(pair.get("value")) for pair, _ in pairs}
        case {"arrayValue": dict(inner)} | {"array_value": dict(inner)} if len(value) == 1:
            return [_plain(item) for item, _ in objects(inner.get("values") or [], "attributes")]
        case {"intValue": str(digits)} | {"int_value": str(digits)} if digits.removeprefix("-").isdecimal():
            return int(digits[:21])
        case dict() if len(value) <= 1 and all(key.endswith(("Value", "_value")) for key in value):
            return next(iter(value.values()), None)
        case dict():
            raise invalid("attributes", f"has a value with the keys {', '.join(value)}, where OTLP has one type")
    return value


def request_in(span: dict[str, Any], unread: Unread) -> dict[str, Any] | None:
    """Returns a span as a plain row, with its answer under `response`, or None if it holds no chat request."""
    attributes = dict(attributes_of(span))
    for event, _ in objects(span.get("events") or [], "events"):
        attributes = attributes_of(event) | attributes
    # An agent's span repeats the messages of the requests that were made under it.
    if attributes.get("gen_ai.operation.name", "chat") not in _CHAT_OPERATIONS:
        return None
    if attributes.get("openinference.span.kind", "LLM") != "LLM":
        return None
    key = first_of(attributes, ("gen_ai.input.messages", "ai.prompt.messages"))
    messages = decoded_fully(attributes[key]) if key else _numbered(attributes, _NUMBERED_INPUTS)
    if not messages:
        return None
    if not isinstance(messages, list):
        raise invalid(key or "", "is not a list of messages. The exporter may have cut it short")
    unread.check_row(span, {_attributes_key(span)}, harmless=_HARMLESS | {"events"})
    numbered = {
        name for name in attributes if _is_numbered(name, _NUMBERED_INPUTS + _NUMBERED_OUTPUTS + _NUMBERED_TOOLS)
    }
    standard = {name for name in attributes if name.partition(".")[0] in _NAMESPACES}
    unread.check_row(attributes, _READ | numbered, "attributes", harmless=standard)
    if not (response := _response(attributes)):
        return None
    return {"system": system_in(attributes), "messages": messages, "tools": tools_in(attributes), "response": response}


def _response(attributes: dict[str, Any]) -> Any:
    numbered = _numbered(attributes, _NUMBERED_OUTPUTS[:1])
    if text := attributes.get("gen_ai.output.messages"):
        if not isinstance(value := decoded_fully(text), list):
            raise invalid("gen_ai.output.messages", "is not a list of messages. The exporter may have cut it short")
        listed = [message for message, _ in objects(value, "gen_ai.output.messages")]
        # LiteLLM leaves the reply's calls out of it, and numbers them as if each were a completion.
        if listed and (calls := [entry["function_call"] for entry in numbered if entry.keys() == {"function_call"}]):
            listed[0] = {"tool_calls": calls} | listed[0]
        return {"choices": listed} if str(attributes.get("gen_ai.request.choice.count", 1)) != "1" else listed
    if first_of(attributes, ("ai.response.text", "ai.response.toolCalls")):
        return {
            "role": "assistant",
            "content": attributes.get("ai.response.text"),
            "tool_calls": attributes.get("ai.response.toolCalls"),
            "finish_reason": attributes.get("ai.response.finishReason"),
        }
    if numbered and not any(entry.get("function_call") for entry in numbered[1:]):
        return {"choices": [{"role": "assistant"} | choice for choice in numbered]}
    return [{"role": "assistant"} | entry for entry in numbered] or _numbered(attributes, _NUMBERED_OUTPUTS[1:])


def system_in(attributes: dict[str, Any]) -> Any:
    value = attributes.get("gen_ai.system_instructions")
    parts = decoded_fully(value)
    return parts if isinstance(parts, list) else value


def tools_in(attributes: dict[str, Any]) -> Any:
    if key := first_of(attributes, ("gen_ai.tool.definitions", "ai.prompt.tools")):
        return attributes[key]
    return [tool.get("json_schema", tool) for tool in _numbered(attributes, _NUMBERED_TOOLS)]


def _is_numbered(name: str, prefixes: tuple[str, ...]) -> bool:
    return any(name.startswith(prefix) and name[len(prefix) :][:1].isdecimal() for prefix in prefixes)


def _numbered(attributes: dict[str, Any], prefixes: tuple[str, ...]) -> list[dict[str, Any]]:
    """Rebuilds the list of objects that is spread over attributes such as `gen_ai.prompt.0.tool_calls.1.name`."""
    for prefix in prefixes:
        paths = [
            ([step for step in name.removeprefix(prefix).split(".") if step not in _WRAPPERS], value)
            for name, value in attributes.items()
            if _is_numbered(name, (prefix,))
        ]
        if isinstance(listed := _nested(paths), list):
            return list(_with_parts_read(objects(listed, prefix.rstrip("."))))
    return []


def _nested(paths: list[tuple[list[str], Any]]) -> Any:
    children: dict[str, list[tuple[list[str], Any]]] = {}
    for path, value in paths:
        if not path or len(path) > 20:
            return value
        children.setdefault(path[0], []).append((path[1:], value))
    if children and all(map(str.isdecimal, children)):
        return [_nested(children[index]) for index in sorted(children, key=lambda index: (len(index), index))]
    return {key: _nested(inner) for key, inner in children.items()}


def _with_parts_read(entries: list[Entry]) -> Iterator[dict[str, Any]]:
    """Yields each message with its list of parts under `content`. OpenLLMetry writes that list as a JSON string."""
    for entry, _ in entries:
        if "contents" in entry and not entry.get("content"):
            entry["content"] = entry.pop("contents")
        parts = decoded_fully(entry.get("content")) if entry.get("role") != "tool" else None
        if isinstance(parts, list) and parts and all(isinstance(part, dict) and "type" in part for part in parts):
            entry["content"] = parts
        yield entry
