"""Finds the requests to a model in the records of gateways and tracers, such as LiteLLM, Bedrock and Langfuse.

Each request is rewritten as a plain row, with the model's answer under `response`, for `recognise.py` to read.
"""

from enum import StrEnum
from typing import Any

from fctrain.data.formats import spans
from fctrain.data.formats.bodies import MESSAGE_KEYS
from fctrain.data.formats.fields import Entry, first_of, invalid, objects
from fctrain.data.formats.pairs import PAIR_KEYS
from fctrain.data.formats.responses import decoded_fully
from fctrain.data.formats.unread import Unread, keys

_REQUEST_KEYS = (
    "responses_create_params",
    "request",
    "request_body",
    "requestBody",
    "reqPayload",
    "proxy_server_request",
    "body",
    "inputs",
    "input",
)
_RESPONSE_KEYS = ("response", "response_body", "responseBody", "respPayload", "outputs", "output")
_ERROR_KEYS = ("error", "error_str", "errorCode", "errorMessage")
_STATUS_KEYS = ("status_code", "statusCode", "status")
_OBSERVATIONS = keys("GENERATION SPAN EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL")
_CHAT_CALLS = ("completion", "responses", "messages", "generate_content", "pass_through")  # LiteLLM's `call_type`
_HARMLESS = keys(
    """
    method url uri path headers endpoint region operation identity schemaType inferenceRegion requestMetadata
    status_code statusCode inputContentType outputContentType call_type litellm_call_id api_base api_key cache_hit
    cache_key cost_breakdown custom_llm_provider end_user hidden_params model_map_information request_tags
    requester_ip_address spend status_fields cost_finalized user_agent error_information standard_built_in_tools_params
    environment level release public bookmarked htmlPath unit usageDetails usage_details costDetails cost_details
    providedCostDetails promptName prompt_name timeToFirstToken time_to_first_token provided_model_name trace_name trace
    tool_calls tool_call_names inputPrice outputPrice totalPrice run_type dotted_order serialized events
    """
)


class Skip(StrEnum):
    """Why a log's record gives no row. Each value is a phrase for the notice that counts them."""

    FAILED = "requests that failed or have no response"
    OTHER = "records that hold no request to a chat model"


def records_in(row: dict[str, Any], unread: Unread) -> list[Entry] | None:
    """Returns the records of a row that holds many, such as a trace or a batch of spans, and None for any other row."""
    if not row.keys().isdisjoint(MESSAGE_KEYS):
        return None
    if not row.keys().isdisjoint(spans.BATCH_KEYS):
        return spans.spans_in(row, unread)
    for key in ("observations", "data"):  # a trace of Langfuse, or a page from its API
        listed = row.get(key)
        if isinstance(listed, list) and listed and all(isinstance(r, dict) and _is_langfuse(r) for r in listed):
            unread.check_row(row, {key}, harmless=_HARMLESS | {"input", "output"})
            trace = row["trace"] if isinstance(row.get("trace"), dict) else row
            shared = {name: trace[name] for name in ("sessionId", "userId", "tags") if name in trace}
            return [(shared | record, at) for record, at in objects(listed, key)]
    return None


def request_in(record: dict[str, Any], unread: Unread) -> dict[str, Any] | Skip | None:
    """Returns a log's record as a plain row, or the reason why it gives none. A row of any other kind gives None."""
    if (key := first_of(record, MESSAGE_KEYS)) and record[key] not in ({}, [], "{}"):
        if _is_litellm(record):
            return _from_litellm(record, unread)
        return _with_response(record, record, record["response"]) if _has_logged_response(record) else None
    if not PAIR_KEYS.isdisjoint(record):
        return None
    if _is_langfuse(record):
        return _from_langfuse(record, unread)
    if spans.is_span(record):
        return Skip.FAILED if spans.has_failed(record) else spans.request_in(record, unread) or Skip.OTHER
    if "inputs" in record and record.get("run_type", "llm") != "llm":  # one of LangSmith's other runs
        return Skip.OTHER
    if _is_litellm(record) and not _is_chat_call(record):
        return Skip.OTHER
    return _from_envelope(record, unread)


def _has_logged_response(row: dict[str, Any]) -> bool:
    """Whether a row of messages that await an answer has a response's body beside them, or an error in its place."""
    if "response" not in row or not (isinstance(row["response"], dict) or any(row.get(key) for key in _ERROR_KEYS)):
        return False
    match decoded_fully(row.get("messages")):
        case [*_, {"role": "assistant"}]:
            return False
    return True


def _is_litellm(record: dict[str, Any]) -> bool:
    return "call_type" in record and not record.keys().isdisjoint(("model_parameters", "startTime", "api_base"))


def _is_chat_call(record: dict[str, Any]) -> bool:
    return any(kind in str(record.get("call_type") or "completion") for kind in _CHAT_CALLS)


def _with_response(record: dict[str, Any], request: dict[str, Any], response: Any) -> dict[str, Any] | Skip:
    """Returns the request's body with its response, unless the record or the response says that the request failed."""
    response = decoded_fully(response)
    for holder in (record, response) if isinstance(response, dict) else (record,):
        status = holder.get(first_of(holder, _STATUS_KEYS) or "")
        has_failed = status in ("failure", "failed", "error") or (isinstance(status, int) and status >= 400)
        if has_failed or holder.get("level") == "ERROR" or any(holder.get(key) for key in _ERROR_KEYS):
            return Skip.FAILED
    if not response:
        return Skip.FAILED
    if isinstance(response, dict) and response.get("object") == "response":  # It repeats parts of the request.
        echoed = {"tools": "tools", "instructions": "system", "previous_response_id": "previous_response_id"}
        missing = [key for key in echoed if not request.get(key) and not request.get(echoed[key])]
        request = request | {echoed[key]: response[key] for key in missing if response.get(key)}
    return request | {"response": response}


def _from_litellm(record: dict[str, Any], unread: Unread) -> dict[str, Any] | Skip:
    """Reads LiteLLM's standard logging payload, which has the tools in `model_parameters`."""
    if not _is_chat_call(record):
        return Skip.OTHER
    text = str(record.get("messages"))
    if "redacted-by-litellm" in text or "litellm_truncated" in text:
        raise invalid("messages", "were redacted or shortened by LiteLLM. Have it log them whole")
    body = decoded_fully(record.get("proxy_server_request"))
    request = {key: record.get(key) for key in ("messages", "model_parameters", "tools", "system")}
    if isinstance(body, dict):  # its spend logs
        request |= {key: body[key] for key in ("tools", "functions", "system") if body.get(key)}
    unread.check_row(record, {*request, "response"}, harmless=_HARMLESS | {"proxy_server_request"})
    return _with_response(record, request, record.get("response"))


def _from_envelope(record: dict[str, Any], unread: Unread) -> dict[str, Any] | Skip | None:
    """Reads a record that has the request's body under one key, and the response under another."""
    for key in _REQUEST_KEYS:
        if (request := _body(record.get(key), key, unread)) and first_of(request, (*MESSAGE_KEYS, "input", "prompt")):
            break
    else:
        if record.get("schemaType") != "ModelInvocationLog":
            return None
        if "S3Path" in str(record.get("input")):
            raise invalid("input", "is not in the log, since Bedrock saves a large body in a file of its own")
        return Skip.OTHER
    response_key = next((name for name in _RESPONSE_KEYS if name in record), None)
    beside = {name: record[name] for name in ("tools", "system") if record.get(name) and not request.get(name)}
    unread.check_row(record, {key, response_key or "", *beside}, harmless=_HARMLESS)
    match record.get("extra"):
        case {"invocation_params": {"tools": list(tools)}} if not request.get("tools"):  # LangSmith's
            beside["tools"] = tools
    if response_key is None:
        return Skip.FAILED if first_of(record, _ERROR_KEYS) else request | beside
    response = record[response_key]
    if isinstance(response, dict) and "outputContentType" in response:
        response = _body(response, response_key, unread) if "outputBodyJson" in response else None
    return _with_response(record, request | beside, response)


def _body(value: Any, field: str, unread: Unread) -> Any:
    """Returns the JSON body of a logged HTTP message, or None if the value is not an object."""
    value = decoded_fully(value)
    if not isinstance(value, dict):
        return None
    if key := first_of(value, ("body", "parsed_body", "inputBodyJson", "outputBodyJson")):
        unread.check_row(value, {key}, field, _HARMLESS)
        body = decoded_fully(value[key])
        return body if isinstance(body, dict) or key == "outputBodyJson" else None
    return value


def _is_langfuse(record: dict[str, Any]) -> bool:
    """Whether this is one of Langfuse's observations, or a trace without its observations."""
    if isinstance(record.get("type"), str) and record["type"] in _OBSERVATIONS:
        return "traceId" in record or "trace_id" in record
    return "input" in record and ("bookmarked" in record or "htmlPath" in record)


def _from_langfuse(record: dict[str, Any], unread: Unread) -> dict[str, Any] | Skip:
    value = decoded_fully(record.get("input"))
    if record.get("type", "GENERATION") != "GENERATION" or not value:
        return Skip.OTHER
    unread.check_row(record, {"input", "output"}, harmless=_HARMLESS | {"modelParameters", "model_parameters"})
    request = dict(value) if isinstance(value, dict) and "role" not in value else {"input": value}
    if isinstance(listed := request.get("input"), list):
        del request["input"]
        # Its LangChain handler lists the tools among the messages.
        request["messages"] = [entry for entry in listed if not _is_listed_tool(entry)]
        request["tools"] = request.get("tools") or [entry["content"] for entry in listed if _is_listed_tool(entry)]
    for key in ("metadata", "modelParameters", "model_parameters"):
        holder = decoded_fully(record.get(key))
        if isinstance(holder, dict):
            attributes = holder["attributes"] if isinstance(holder.get("attributes"), dict) else {}
            request["tools"] = request.get("tools") or holder.get("tools") or spans.tools_in(attributes)
            request["system"] = request.get("system") or spans.system_in(attributes)
    return _with_response(record, request, record.get("output"))


def _is_listed_tool(entry: Any) -> bool:
    match entry:
        case {"role": "tool", "content": {"function": {"name": _}} | {"name": _, "input_schema": _}}:
            return len(entry) == 2
    return False
