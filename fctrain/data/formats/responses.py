"""Finds the assistant's messages in the body of a model's response, as each API and tracer saves it."""

from typing import Any

from fctrain.chat import strict_json
from fctrain.data.formats.fields import Entry, first_of, invalid
from fctrain.data.formats.messages import is_message
from fctrain.data.formats.unread import Unread, as_call, keys
from fctrain.errors import RowError

_CHOICES = ("choices", "candidates", "generations")
_WRAPPERS = ("body", "parsed_body", "output", "message", "messages")
_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = keys("length max_tokens incomplete content_filter content-filter content_filtered safety")
_CALLING = ("tool_calls", "tool_call", "tool-calls", "tool_use", "function_call")
_BODIES = ("content", "parts", "tool_calls", "function_call")
# The Responses API repeats the request's settings. The rest is the bookkeeping of various APIs.
_HARMLESS = keys(
    "instructions tools text reasoning truncation top_logprobs background billing output_text prompt_cache_key "
    "prompt_filter_results content_filter_results promptFeedback status_code headers done generation_info llm_output "
    "run native_finish_reason"
)


def decoded_fully(value: Any) -> Any:
    """Parses the JSON in a string that holds an object or a list. Some tracers have encoded it twice."""
    inner = value
    while isinstance(inner, str) and inner.lstrip().startswith(("{", "[", '"')):
        inner = strict_json.parsed(inner)
    return inner if isinstance(inner, dict | list) else value


def response_messages(value: Any, field: str, unread: Unread) -> list[Entry] | None:
    """Returns the raw messages in a response, or None if the value is not a response, a message or a list of calls.

    Of several choices the first is read. Raises RowError for a response that was cut off or is in a stream's pieces.
    """
    value = decoded_fully(value)
    if isinstance(value, list):
        return _listed_messages(value, field, unread)
    if not isinstance(value, dict):
        return None
    _refuse_unfinished(value, field)
    if (key := first_of(value, _CHOICES)) and isinstance(value[key], list) and value[key]:
        unread.check_row(value, {key}, field, _HARMLESS)
        if len(value[key]) > 1:
            unread.name(f"{field}.{key} after the first")
        return response_messages(value[key][0], f"{field}.{key}[0]", unread)
    if is_message(value):
        return [(value, field)]
    for key in (*_WRAPPERS, "content", "kwargs"):
        if isinstance(value.get(key), dict | list) and (key != "content" or isinstance(value[key], dict)):
            unread.check_row(value, {key, "lc"}, field, _HARMLESS)
            return response_messages(value[key], f"{field}.{key}", unread)
    if first_of(value, _BODIES):
        return [(value | {"role": "assistant"}, field)]
    return [({"role": "assistant", "tool_calls": [value]}, field)] if _is_call(value) else None


def _listed_messages(values: list[Any], field: str, unread: Unread) -> list[Entry] | None:
    if not values:
        return None
    entries = [(value, f"{field}[{index}]") for index, value in enumerate(values)]
    if not all(isinstance(value, dict) for value in values):
        return response_messages(*entries[0], unread) if len(values) == 1 else None
    if any(map(is_message, values)) and not any(value.get("type") == "text" for value in values):
        for entry in entries:
            _refuse_unfinished(*entry)
        return entries
    if all(map(_is_call, values)):
        return [({"role": "assistant", "tool_calls": values}, field)]
    if len(values) == 1 and (inner := response_messages(*entries[0], unread)):
        return inner
    if any(value.keys() & {"delta", "candidates", "choices", "contentBlockDelta"} for value in values):
        raise invalid(field, "holds the pieces of a stream. Log the whole response")
    return [({"role": "assistant", "content": values}, field)] if all("type" in value for value in values) else None


def announces_calls(value: Any) -> bool:
    """Whether a response says that the model stopped to call tools."""
    value = decoded_fully(value)
    if isinstance(value, list):
        return any(map(announces_calls, value))
    if not isinstance(value, dict):
        return False
    if (key := first_of(value, _CHOICES)) and isinstance(value[key], list):
        return announces_calls(value[key][:1])
    inner = (value.get(key) for key in (*_WRAPPERS, "kwargs", "response_metadata"))
    return any(value.get(key) in _CALLING for key in _FINISH_KEYS) or any(map(announces_calls, inner))


def _is_call(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return as_call(value["function"] if isinstance(value.get("function"), dict) else value) is not None


def _refuse_unfinished(value: dict[str, Any], field: str) -> None:
    if "delta" in value:
        raise invalid(field, "is a piece of a stream. Log the whole response")
    metadata = value.get("response_metadata")
    for holder in (value, metadata) if isinstance(metadata, dict) else (value,):
        for key in _FINISH_KEYS:
            if isinstance(holder.get(key), str) and holder[key].lower() in _CUT_OFF:
                raise RowError("nothing_to_train", f"{field} was cut off: its {key} is {holder[key]!r}")
