"""Recognizing an error in a server's response, and deciding whether to retry it.

The HTTP status alone is not enough. Some servers use 429 both for a rate limit and for an empty balance, and MiniMax
reports its errors under status 200.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class RetryPolicy(Enum):
    RETRY = auto()  # The same request may succeed later.
    SKIP = auto()  # This request will never succeed, but others may.
    STOP = auto()  # No request will succeed, because the key, the balance or the address is wrong.


@dataclass(frozen=True, slots=True)
class ServerFailure:
    """Why one attempt at a request failed, and what to do next."""

    policy: RetryPolicy
    message: str


# How OpenAI, vLLM and llama.cpp say that a prompt is longer than the model's window.
CONTEXT_EXCEEDED = re.compile(r"context_length_exceeded|maximum context length|exceeds the available context size")

# The values of `error.code` that OpenAI and Zhipu send.
_POLICY_BY_ERROR_CODE = {
    **dict.fromkeys(("insufficient_quota", "invalid_api_key"), RetryPolicy.STOP),
    **dict.fromkeys(("1000", "1001", "1002", "1003", "1004", "1113", "1304", "1308", "1310"), RetryPolicy.STOP),
    **dict.fromkeys(("1302", "1303", "1305", "1312"), RetryPolicy.RETRY),
}
# The values of `base_resp.status_code` that MiniMax sends.
_POLICY_BY_MINIMAX_CODE = {
    **dict.fromkeys(("1004", "1008"), RetryPolicy.STOP),
    **dict.fromkeys(("1000", "1001", "1002", "1013", "1024", "1033"), RetryPolicy.RETRY),
}


def find_failure(status: int, body: Any, text: str) -> ServerFailure | None:
    """Returns the failure that a response reports, or None if it succeeded. `body` is `text` parsed as JSON."""
    policy = _policy_by_status(status)
    match body:
        case {"base_resp": {"status_code": code, **details}} if code not in (0, "0", None):
            policy = _POLICY_BY_MINIMAX_CODE.get(str(code), RetryPolicy.SKIP if status == 200 else policy)
            return ServerFailure(policy, f"HTTP {status}, code {code}: {details.get('status_msg')}")
        case {"error": dict(error)} if error:
            code = error.get("code")
            heading = f"HTTP {status}" if code in (None, status) else f"HTTP {status}, code {code}"
            policy = _POLICY_BY_ERROR_CODE.get(str(code), policy)
            return ServerFailure(policy, f"{heading}: {error.get('message') or error}")
        case {"error": error} if error:
            return ServerFailure(policy, f"HTTP {status}: {error}")
        case dict() if 200 <= status < 300:
            return None
        case dict():
            return ServerFailure(policy, f"HTTP {status}: {text}")
    return ServerFailure(policy, f"HTTP {status}, not JSON: {text}")


def _policy_by_status(status: int) -> RetryPolicy:
    if 300 <= status < 400 or status in (401, 402, 403, 404):
        return RetryPolicy.STOP
    if 400 <= status < 500 and status not in (408, 409, 429):
        return RetryPolicy.SKIP
    return RetryPolicy.RETRY
