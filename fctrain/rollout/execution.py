"""Runs one turn's calls in parallel with a timeout, and makes their results safe to put in a prompt."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.native.notations import KNOWN_HEADERS, KNOWN_STOPS
from fctrain.rollout.guards import Guards
from fctrain.tools.background import in_background
from fctrain.tools.failures import TIMED_OUT, error_result, reported_error

RunCall = Callable[[ToolCall], str]  # runs one call, and returns its result as JSON text

# A served model's dialect is unknown, so the special tokens of every dialect are treated as unsafe.
TURN_TOKENS = (*(token for dialect in DIALECTS.values() for token in dialect.turn_tokens), *KNOWN_STOPS, *KNOWN_HEADERS)
_SPECIAL_TOKENS = {*TURN_TOKENS, *(tag for dialect in DIALECTS.values() for tag in dialect.result_tags)}


def run_calls(calls: Sequence[ToolCall], run_call: RunCall, guards: Guards) -> Iterator[str]:
    """Run the calls, `max_parallel_calls` at a time, and yield their results in the order of the calls.

    A call that takes too long gets a timeout error. Python cannot stop its thread, so it keeps running, and its result
    is discarded.
    """
    timeout = guards.tool_timeout
    for start in range(0, len(calls), guards.max_parallel_calls):
        batch = calls[start : start + guards.max_parallel_calls]
        if timeout is None and len(batch) == 1:
            # This call stays on the caller's thread, which a SQLite connection, for one, requires.
            yield run_call(batch[0])
            continue
        started = time.monotonic()
        futures = [in_background(partial(run_call, call)) for call in batch]
        for future in futures:
            seconds_left = None if timeout is None else max(0.0, started + timeout - time.monotonic())
            yield future.result() if wait([future], seconds_left).done else TIMED_OUT


def sanitize_result(result: str, limit: int | None) -> str:
    """Escape the special tokens in a JSON result, and truncate it to `limit` characters so that it is still JSON.

    A result that is too long becomes `{"truncated": true, "note", "beginning"}`. An error keeps its shape, and only
    its message is shortened.
    """
    escaped = _escape_special_tokens(result)
    if limit is None or len(escaped) <= limit:
        return escaped
    error = reported_error(result)

    def truncated(length: int) -> str:
        if error:
            text = error_result(error.type[:40], f"{error.message[:length]}… (truncated)", retryable=error.retryable)
        else:
            note = f"the result has {len(result)} characters, and was cut after {length}"
            text = strict_json.dumps({"truncated": True, "note": note, "beginning": result[:length]})
        return _escape_special_tokens(text)

    # Escaping makes some characters longer, so a binary search finds the longest beginning that fits.
    return truncated(bisect_right(range(1, limit), limit, key=lambda length: len(truncated(length))))


def _escape_special_tokens(result: str) -> str:
    """Write the first character of each special token as a JSON escape.

    The JSON value stays the same, but a tokenizer no longer finds the token, so a result cannot end its own turn.
    """
    for token in _SPECIAL_TOKENS:
        result = result.replace(token, f"\\u{ord(token[0]):04x}{token[1:]}")
    return result
