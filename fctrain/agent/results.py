"""Running one turn's calls: at once, each within its time, with results that are short, inert and still JSON."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial

from fctrain.agent.guards import Guards
from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall
from fctrain.chat.dialects import DIALECTS
from fctrain.tools.background import in_background
from fctrain.tools.failures import TIMED_OUT, error_result

Run = Callable[[ToolCall], str]

# A server's dialect is unknown, so these are every dialect's.
TURN_TOKENS = tuple(token for dialect in DIALECTS.values() for token in dialect.turn_tokens)
_MARKERS = {*TURN_TOKENS, *(tag for dialect in DIALECTS.values() for tag in dialect.result_tags)}


def results_of(calls: Sequence[ToolCall], run: Run, guards: Guards) -> Iterator[str]:
    """In the calls' order. Python cannot stop a thread, so a tool that is late is left to finish unheard."""
    timeout, width = guards.tool_timeout, guards.max_parallel_calls
    for batch in (calls[start : start + width] for start in range(0, len(calls), width)):
        if timeout is None and len(batch) == 1:  # on the caller's thread, which a database connection may insist on
            yield run(batch[0])
            continue
        started = time.monotonic()
        for future in [in_background(partial(run, call)) for call in batch]:
            left = None if timeout is None else max(0.0, started + timeout - time.monotonic())
            yield future.result() if wait([future], left).done else TIMED_OUT


def fitted(result: str, limit: int | None) -> str:
    """The longest beginning that fits, in a wrapper that says so. An error stays an error."""
    if len(whole := _escaped(result)) <= (limit or len(whole)):
        return whole
    assert limit
    value = strict_json.parsed(result)

    def cut(length: int) -> str:
        match value:
            case {"error": {"type": str(kind), "message": str(message), "retryable": bool(retryable)}}:
                return _escaped(error_result(kind[:40], f"{message[:length]}… (truncated)", retryable=retryable))
        notice = f"the result has {len(result)} characters, and was cut after {length}"
        return _escaped(strict_json.dumps({"truncated": True, "note": notice, "beginning": result[:length]}))

    return cut(bisect_right(range(1, limit), limit, key=lambda length: len(cut(length))))


def _escaped(result: str) -> str:
    """The same JSON value, spelled so that no template or tokenizer finds a marker in it."""
    for marker in _MARKERS:
        result = result.replace(marker, f"\\u{ord(marker[0]):04x}{marker[1:]}")
    return result
