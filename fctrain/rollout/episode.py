"""An episode deals with one request: the model's calls are run until it answers in words or a guard stops it.

However it ends, every call in the conversation has a result. So any server accepts the conversation again, and it is
valid training data.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.chat.reasoning import split_reasoning
from fctrain.errors import RequestError
from fctrain.rollout.execution import RunCall, run_calls, sanitize_result
from fctrain.rollout.guards import Guards, StopReason
from fctrain.rollout.history import truncate_history
from fctrain.rollout.judging import same_call
from fctrain.rollout.loop import run_rollouts
from fctrain.tools.failures import error_result
from fctrain.tools.toolbox import invalid_call_result
from fctrain.verify.notation import with_notation_checked

UNREADABLE = "unreadable_call"  # the placeholder name for a malformed call that mentions no tool
MAX_QUOTE_CHARS = 400  # how much of a malformed reply is quoted back to the model

_NOT_RUN = error_result("not_run", "the agent stopped before this call", retryable=False)
_INTERRUPTED = error_result("interrupted", "the agent was interrupted; the call may have run", retryable=False)


@dataclass
class Episode:
    """A `Rollout` for one user request. It holds the model's turns and the tools' results so far."""

    model: ChatModel
    first_request: Request
    run_call: RunCall
    guards: Guards
    tools_lock: AbstractContextManager[Any] = field(default_factory=nullcontext)  # held while a turn's calls run
    on_message: Callable[[Message], None] = lambda message: None
    added: list[Message] = field(default_factory=list)  # the messages after the first prompt
    replies: list[Reply] = field(default_factory=list)
    stop_reason: StopReason | None = None
    offending_tool: str = ""  # the tool whose call made a guard stop the episode
    error: RequestError | None = None

    @property
    def conversation(self) -> Conversation:
        return self.first_request.prompt.then(*self.added)

    def next_request(self) -> tuple[ChatModel, Request] | None:
        """Build the request for the model's next turn. Each turn of a sampled episode gets its own seed."""
        if self.stop_reason or self.error:
            return None
        seed = self.first_request.seed
        if seed and self.replies:
            seed = f"{seed} {len(self.replies)}"
        prompt = truncate_history(self.conversation, self.guards.max_history_chars)
        return self.model, Request(prompt, self.first_request.temperature, seed)

    def step(self, reply: Reply) -> None:
        """Add the model's reply, run any calls in it, and set `stop_reason` if the episode is over."""
        if tools := self.first_request.prompt.tools:
            reply = replace(reply, turn=with_notation_checked(reply.turn, tools))
        self.replies.append(reply)
        if isinstance(turn := reply.turn, Malformed):
            self._handle_malformed(reply, turn)
        elif turn.calls:
            self._handle_calls(turn)
        elif turn.content.strip():
            self._add(turn)
            self.stop_reason = StopReason.ANSWERED
        else:
            self.stop_reason = StopReason.EMPTY
        if not self.stop_reason and len(self.replies) >= self.guards.max_turns:
            self.stop_reason = StopReason.MAX_TURNS

    def fail(self, error: RequestError) -> None:
        self.error = error

    def finish(self) -> StopReason:
        """Return why the episode ended. If an exception interrupted it, give each unanswered call an error result."""
        call_count = len(Conversation(tuple(self.added)).calls())
        result_count = sum(isinstance(message, ToolResult) for message in self.added)
        self.added += [ToolResult(_INTERRUPTED)] * (call_count - result_count)
        return self.stop_reason or StopReason.INTERRUPTED

    def _handle_calls(self, turn: Assistant) -> None:
        """Run a turn's calls, unless a guard stops the episode. A turn with an invalid call is not trained on."""
        tools = self.first_request.prompt.tools
        invalid = [call.name for call in turn.calls if invalid_call_result(call, tools)]
        repeated = [call.name for call in turn.calls if self._is_repeated(call)]
        self._add(replace(turn, trained=not invalid))
        if repeated:
            self.stop_reason, self.offending_tool = StopReason.REPEATED_TOOL, repeated[0]
        elif invalid and not self.guards.retry_invalid:
            self.stop_reason, self.offending_tool = StopReason.INVALID_CALL, invalid[0]
        with self.tools_lock:
            if self.stop_reason:
                for call in turn.calls:
                    self._add_result(invalid_call_result(call, tools) or _NOT_RUN)
            else:
                for result in run_calls(turn.calls, self.run_call, self.guards):
                    self._add_result(result)

    def _is_repeated(self, call: ToolCall) -> bool:
        """Whether this call, with the same arguments, has now been made in more than `max_repeats` turns in a row."""
        limit = self.guards.max_repeats
        if limit is None or len(self.replies) <= limit:
            return False
        turns = (reply.turn for reply in self.replies[-limit - 1 :])
        return all(
            isinstance(turn, Assistant) and any(same_call(made, call, ()) for made in turn.calls) for turn in turns
        )

    def _handle_malformed(self, reply: Reply, turn: Malformed) -> None:
        """Tell the model that its call could not be parsed, or stop the episode if it may not try again.

        Servers accept a tool result only after a well-formed call. So a placeholder call is added to the conversation,
        and the error quotes what the model really wrote.
        """
        if reply.cut_off or not self.guards.retry_malformed:
            self.stop_reason = StopReason.CUT_OFF if reply.cut_off else StopReason.MALFORMED
            return
        offered = {tool.name for tool in self.first_request.prompt.tools}
        written = split_reasoning(reply.text).answer
        name = next((word for word in re.findall(r"[\w.-]+", written) if word in offered), UNREADABLE)
        message = f"{turn.reason}. Nothing was run. You wrote: {written[:MAX_QUOTE_CHARS]}"
        self._add(Assistant("", (ToolCall.of(name, {}),), trained=False))
        self._add_result(error_result("malformed", message, retryable=True))

    def _add_result(self, result: str) -> None:
        self._add(ToolResult(sanitize_result(result, self.guards.max_result_chars)))

    def _add(self, message: Message) -> None:
        self.added.append(message)
        self.on_message(message)


def run_episode(episode: Episode) -> None:
    """Run one episode to its end, and raise the RequestError if a request to the model fails."""
    run_rollouts([episode])
    if episode.error:
        raise episode.error
