"""What a server's answer says went wrong, and what can be done about it. The HTTP status alone does not tell."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class RetryPolicy(Enum):
    RETRY = auto()
    SKIP = auto()  # this request will never pass, but others may
    STOP = auto()  # none will: the key, the balance or the address is wrong


@dataclass(frozen=True, slots=True)
class ServerFailure:
    remedy: RetryPolicy
    message: str


_BY_STATUS = dict.fromkeys((401, 402, 403, 404), RetryPolicy.STOP) | dict.fromkeys((408, 409, 429), RetryPolicy.RETRY)
# `error.code`. HTTP 429 is also how OpenAI and Zhipu say that the balance or the quota is spent.
_BY_CODE = dict.fromkeys(
    ("insufficient_quota", "invalid_api_key", "1000", "1001", "1002", "1003", "1004", "1113", "1304", "1308", "1310"),
    RetryPolicy.STOP,
) | dict.fromkeys(("1302", "1303", "1305", "1312"), RetryPolicy.RETRY)
# MiniMax's `base_resp.status_code`, which comes under HTTP 200.
_BY_MINIMAX_CODE = dict.fromkeys(("1004", "1008"), RetryPolicy.STOP) | dict.fromkeys(
    ("1000", "1001", "1002", "1013", "1024", "1033"), RetryPolicy.RETRY
)


def fault_in(status: int, answer: Any, text: str) -> ServerFailure | None:
    """`answer` is the body as JSON, if it is that."""
    by_status = {3: RetryPolicy.STOP, 4: _BY_STATUS.get(status, RetryPolicy.SKIP)}.get(status // 100, RetryPolicy.RETRY)
    match answer:
        case {"base_resp": {"status_code": code, **details}} if code not in (0, "0", None):
            remedy = _BY_MINIMAX_CODE.get(str(code), RetryPolicy.SKIP if status == 200 else by_status)
            return ServerFailure(remedy, f"HTTP {status}, code {code}: {details.get('status_msg')}")
        case {"error": dict(error)} if error:
            code = error.get("code")
            named = f", code {code}" if code not in (None, status) else ""
            return ServerFailure(
                _BY_CODE.get(str(code), by_status), f"HTTP {status}{named}: {error.get('message') or error}"
            )
        case {"error": error} if error:
            return ServerFailure(by_status, f"HTTP {status}: {error}")
        case dict():
            return None if status // 100 == 2 else ServerFailure(by_status, f"HTTP {status}: {text}")
    return ServerFailure(by_status, f"HTTP {status}, not JSON: {text}")
