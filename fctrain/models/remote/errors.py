"""Recognizing an error in a server's response, and deciding whether to retry it.

The HTTP status alone is not enough. Some servers use 429 both for a rate limit and for an empty balance, and MiniMax
reports its errors under status 200.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fctrain.errors import RequestError


class RetryPolicy(Enum):
    RETRY = auto()  # The same request may succeed later.
    SKIP = auto()  # This request will never succeed, but others may.
    STOP = auto()  # No request will succeed, because the key, the balance or the address is wrong.


@dataclass(frozen=True, slots=True)
class ServerFailure:
    """Why one attempt at a request failed, and what to do next."""

    policy: RetryPolicy
    message: str
    param: str = ""  # the field of the request that the server blames, if it names one


class BadRequest(RequestError):
    """The server refused one request for what it holds. `reason` is all that it said, which is not safe to show."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


# How OpenAI, vLLM and llama.cpp say that a prompt is longer than the model's window.
CONTEXT_EXCEEDED = re.compile(r"context_length_exceeded|maximum context length|exceeds the available context size")
# How servers say that a model does not take a field, or a value of it.
_UNSUPPORTED = (
    r"unsupported|n[o']t support|unknown (name|param|field)|unrecognized|not permitted|only \S+ is allowed|deprecated"
)
# How Gemini, DeepSeek and MiniMax say that the key or the model's name is wrong, under status 400 or a general code.
_WRONG_KEY_OR_MODEL = re.compile(
    r"API key not valid|pass a valid API key|API key expired|model not exist|unknown model", re.IGNORECASE
)

# The values of `error.code` that OpenAI and Zhipu send.
_POLICY_BY_ERROR_CODE = {
    **dict.fromkeys(("insufficient_quota", "invalid_api_key", "model_not_found"), RetryPolicy.STOP),
    **dict.fromkeys(("1000", "1001", "1002", "1003", "1004"), RetryPolicy.STOP),  # the key
    **dict.fromkeys(("1110", "1111", "1112", "1113", "1121"), RetryPolicy.STOP),  # the account or its balance
    **dict.fromkeys(("1211", "1212", "1220", "1221", "1222"), RetryPolicy.STOP),  # no such model or API, or no access
    **dict.fromkeys(("1304", "1308", "1310"), RetryPolicy.STOP),  # the quota
    **dict.fromkeys(("1302", "1303", "1305", "1312"), RetryPolicy.RETRY),
}
# The values of `base_resp.status_code` that MiniMax sends.
_POLICY_BY_MINIMAX_CODE = {
    **dict.fromkeys(("1004", "1008", "2049", "2056"), RetryPolicy.STOP),  # the key, the balance or the quota
    **dict.fromkeys(("1000", "1001", "1002", "1013", "1024", "1033", "1039", "1041", "2045"), RetryPolicy.RETRY),
}


def says_unsupported(name_pattern: str, refusal: str) -> bool:
    """Whether a server's refusal says that the model does not take a field with a matching name, or its value.

    The name must be close to those words, because some servers quote the whole request in their error.
    """
    name, words = rf"\b({name_pattern})\b", f"({_UNSUPPORTED})"
    return bool(re.search(f"{name}.{{0,40}}{words}|{words}.{{0,40}}{name}", refusal, re.IGNORECASE))


def find_failure(status: int, body: Any, text: str) -> ServerFailure | None:
    """Returns the failure that a response reports, or None if it succeeded. `body` is `text` parsed as JSON."""
    failure = _read_failure(status, body, text)
    if failure and failure.policy == RetryPolicy.SKIP and _WRONG_KEY_OR_MODEL.search(failure.message):
        return ServerFailure(RetryPolicy.STOP, failure.message)
    return failure


def _read_failure(status: int, body: Any, text: str) -> ServerFailure | None:
    policy = _policy_by_status(status)
    match body:
        case [{"error": error} as wrapped] if error:  # Gemini puts its error into a list.
            return _read_failure(status, wrapped, text)
        case {"base_resp": {"status_code": code, **details}} if code not in (0, "0", None):
            policy = _POLICY_BY_MINIMAX_CODE.get(str(code), RetryPolicy.SKIP if status == 200 else policy)
            return ServerFailure(policy, f"HTTP {status}, code {code}: {details.get('status_msg')}")
        case {"error": dict(error)} if error:
            code = error.get("code")
            heading = f"HTTP {status}" if code in (None, status) else f"HTTP {status}, code {code}"
            policy = _POLICY_BY_ERROR_CODE.get(str(code), policy)
            return ServerFailure(policy, f"{heading}: {error.get('message') or error}", str(error.get("param") or ""))
        case {"error": error} if error:
            return ServerFailure(policy, f"HTTP {status}: {error}")
        case dict() if 200 <= status < 300:
            return None
        case dict():
            return ServerFailure(policy, f"HTTP {status}: {text}")
    return ServerFailure(policy, f"HTTP {status}, not JSON: {text}")


def _policy_by_status(status: int) -> RetryPolicy:
    if 300 <= status < 400 or status in (401, 402, 403, 404, 405, 407, 410):
        return RetryPolicy.STOP
    if 400 <= status < 500 and status not in (408, 409, 429):
        return RetryPolicy.SKIP
    return RetryPolicy.RETRY
