"""The limits that stop an agent, and the fallback reply that it gives when one of them does."""

from dataclasses import dataclass
from enum import StrEnum

from fctrain.data.language import Language, language_of
from fctrain.errors import FctrainError

MIN_RESULT_CHARS = 200  # the notice that a result was truncated takes about this many characters


class StopReason(StrEnum):
    """Why the loop ended for one request. These are the values of `Outcome.stop_reason`."""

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
    """The limits of an `Agent`. Setting a limit to None turns it off, except `max_turns` and `max_parallel_calls`.

    Attributes:
        max_turns: How many turns the model may take for one request.
        max_repeats: In how many consecutive turns the model may make the same call, with the same arguments.
        retry_invalid: Whether the model may try again after it names an unknown tool or passes invalid arguments.
        retry_malformed: Whether the model may try again after it writes a call that cannot be parsed.
        tool_timeout: How many seconds a call may take before its result is replaced by a timeout error.
        max_parallel_calls: How many calls of one turn run at the same time.
        max_result_chars: The length at which a tool's result is truncated.
        max_history_chars: How much of the conversation the model is shown. Older exchanges are left out.
        max_tools: How many tools the model is shown. With more, the agent picks those that fit each request.
        fallback: The answer when a guard stops the agent. The default is an apology that says why.
    """

    max_turns: int = 20
    max_repeats: int | None = 3
    retry_invalid: bool = True
    retry_malformed: bool = True
    tool_timeout: float | None = 30.0
    max_parallel_calls: int = 8
    max_result_chars: int | None = 4000
    max_history_chars: int | None = 16000
    max_tools: int | None = 5
    fallback: str | None = None

    def __post_init__(self) -> None:
        _check_count("max_turns", self.max_turns)
        _check_count("max_parallel_calls", self.max_parallel_calls)
        for name in ("max_repeats", "max_history_chars", "max_tools"):
            if getattr(self, name) is not None:
                _check_count(name, getattr(self, name))
        if self.max_result_chars is not None:
            _check_count("max_result_chars", self.max_result_chars, minimum=MIN_RESULT_CHARS)
        if self.tool_timeout is not None and not 0 < self.tool_timeout <= 86400:
            raise FctrainError(f"tool_timeout must be above 0 and at most 86400 seconds, not {self.tool_timeout!r}.")
        if self.fallback is not None and not self.fallback.strip():
            raise FctrainError("The fallback reply is empty.")


def scoring_guards(
    max_turns: int, max_result_chars: int | None, *, max_repeats: int | None, tool_timeout: float | None
) -> Guards:
    """Return the limits of an episode that is scored. It sees its whole history, and its calls run one at a time.

    Unlike in `fctrain chat`, a malformed turn gets no second try.
    """
    return Guards(
        max_turns=max_turns,
        max_repeats=max_repeats,
        retry_malformed=False,
        tool_timeout=tool_timeout,
        max_parallel_calls=1,
        max_result_chars=max_result_chars,
        max_history_chars=None,
    )


def _check_count(name: str, value: object, minimum: int = 1) -> None:
    if type(value) is not int or value < minimum:
        raise FctrainError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


_APOLOGY: dict[Language, str] = {"en": "Sorry, I could not finish that: {}.", "zh": "抱歉，这件事没有办完：{}。"}
_REASONS: dict[StopReason, dict[Language, str]] = {
    StopReason.MAX_TURNS: {"en": "I had no answer after {turns} turn(s)", "zh": "{turns} 轮之后仍然没有答案"},
    StopReason.REPEATED_TOOL: {"en": "I kept calling {tool}", "zh": "我一直在重复调用 {tool}"},
    StopReason.MALFORMED: {"en": "I wrote a call that cannot be read", "zh": "我写出的调用无法解析"},
    StopReason.INVALID_CALL: {"en": "my call to {tool} was not valid", "zh": "我对 {tool} 的调用无效"},
    StopReason.CUT_OFF: {"en": "my reply ran into the token limit", "zh": "回复超出了长度上限"},
    StopReason.EMPTY: {"en": "my reply was empty", "zh": "回复是空的"},
    StopReason.INTERRUPTED: {"en": "I was interrupted", "zh": "中途被打断了"},
}


def fallback_reply(guards: Guards, reason: StopReason, tool: str, request: str) -> str:
    """Return the reply of an agent that was stopped: `guards.fallback`, or an apology in the request's language."""
    language = language_of(request)
    why = _REASONS[reason][language].format(turns=guards.max_turns, tool=tool)
    return guards.fallback or _APOLOGY[language].format(why)
