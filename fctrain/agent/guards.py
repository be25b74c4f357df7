"""The agent's limits, and what it says when one of them stops it."""

from dataclasses import dataclass
from enum import StrEnum

from fctrain.data.language import Language, language_of
from fctrain.errors import FctrainError

MIN_RESULT_CHARS = 200  # the notice of a cut needs about this much


class StopReason(StrEnum):
    ANSWERED = "answered"
    MAX_TURNS = "max_turns"
    REPEATED_TOOL = "repeated_tool"
    MALFORMED = "malformed"
    INVALID_CALL = "invalid_call"
    CUT_OFF = "cut_off"
    EMPTY = "empty"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True, kw_only=True)
class Guards:
    """An agent's limits. None lifts one."""

    max_turns: int = 5  # of the model, for one request
    max_repeats: int | None = 3  # consecutive turns that call one tool
    retry_invalid: bool = True  # an unknown tool or invalid arguments go back to the model; otherwise it stops
    retry_malformed: bool = True  # so does a call that cannot be read
    tool_timeout: float | None = 30.0  # seconds
    max_parallel_calls: int = 8
    max_result_chars: int | None = 4000
    max_history_chars: int | None = 16000
    max_tools: int | None = 5  # with more, the agent routes
    fallback: str | None = None  # the reply when a guard stops it; by default an apology that says why

    def __post_init__(self) -> None:
        counts = ("max_turns", "max_repeats", "max_parallel_calls", "max_history_chars", "max_tools")
        for name, least in (dict.fromkeys(counts, 1) | {"max_result_chars": MIN_RESULT_CHARS}).items():
            value = getattr(self, name)
            lifted = value is None and name not in ("max_turns", "max_parallel_calls")
            if not lifted and not (type(value) is int and value >= least):
                raise FctrainError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        if self.tool_timeout is not None and not 0 < self.tool_timeout <= 86400:
            raise FctrainError(f"tool_timeout must be above 0 and at most 86400 seconds, not {self.tool_timeout!r}.")
        if self.fallback is not None and not self.fallback.strip():
            raise FctrainError("The fallback reply is empty.")


_APOLOGY: dict[Language, str] = {"en": "Sorry, I could not finish that: {}.", "zh": "抱歉，这件事没有办完：{}。"}
_WHY: dict[StopReason, dict[Language, str]] = {
    StopReason.MAX_TURNS: {"en": "I had no answer after {turns} turn(s)", "zh": "{turns} 轮之后仍然没有答案"},
    StopReason.REPEATED_TOOL: {"en": "I kept calling {tool}", "zh": "我一直在重复调用 {tool}"},
    StopReason.MALFORMED: {"en": "I wrote a call that cannot be read", "zh": "我写出的调用无法解析"},
    StopReason.INVALID_CALL: {"en": "my call to {tool} was not valid", "zh": "我对 {tool} 的调用无效"},
    StopReason.CUT_OFF: {"en": "my reply ran into the token limit", "zh": "回复超出了长度上限"},
    StopReason.EMPTY: {"en": "my reply was empty", "zh": "回复是空的"},
    StopReason.INTERRUPTED: {"en": "I was interrupted", "zh": "中途被打断了"},
}


def fallback_reply(guards: Guards, reason: StopReason, tool: str, request: str) -> str:
    language = language_of(request)
    why = _WHY[reason][language].format(turns=guards.max_turns, tool=tool)
    return guards.fallback or _APOLOGY[language].format(why)
