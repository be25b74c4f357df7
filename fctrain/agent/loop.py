"""The loop: decide, run, observe, until the model answers in words or a guard stops it.

The agent, evaluation's episodes and the synthesiser's teacher all run in it. Whatever stops it, each call in the
conversation has a result, so the conversation can go on, on any back end, and can be read as training data.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from fctrain.agent.guards import Guards, StopReason
from fctrain.agent.history import recent
from fctrain.agent.results import Run, fitted, results_of
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import ChatModel, Reply, Request
from fctrain.tools.failures import error_result
from fctrain.tools.toolbox import invalid_call_result

UNREADABLE = "unreadable_call"  # stands for a tool's name, where a malformed call has none
LONGEST_QUOTE = 400

_NOT_RUN = error_result("not_run", "the agent stopped before this call", retryable=False)
_INTERRUPTED = error_result("interrupted", "the agent was interrupted; the call may have run", retryable=False)


@dataclass
class Episode:
    """All that follows one request."""

    opening: Request
    run: Run
    guards: Guards
    tools_lock: AbstractContextManager[Any] = field(default_factory=nullcontext)
    on_message: Callable[[Message], None] = lambda message: None
    added: list[Message] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    stop_reason: StopReason | None = None
    culprit: str = ""  # the tool that a guard stopped at

    @property
    def conversation(self) -> Conversation:
        return self.opening.prompt.then(*self.added)

    def next_request(self) -> Request:
        seed = f"{self.opening.seed} {len(self.replies)}" if self.opening.seed and self.replies else self.opening.seed
        return Request(recent(self.conversation, self.guards.max_history_chars), self.opening.temperature, seed)

    def take(self, reply: Reply) -> None:
        self.replies.append(reply)
        if isinstance(turn := reply.turn, Malformed):
            self._take_malformed(reply, turn)
        elif turn.calls:
            self._take_calls(turn)
        elif turn.content.strip():
            self._add(turn)
            self.stop_reason = StopReason.ANSWERED
        else:
            self.stop_reason = StopReason.EMPTY
        if not self.stop_reason and len(self.replies) >= self.guards.max_turns:
            self.stop_reason = StopReason.MAX_TURNS

    def finish(self) -> StopReason:
        """Why it ended. If an exception cut it short, the calls that were under way get a result that says so."""
        waiting = len(Conversation(tuple(self.added)).calls()) - sum(isinstance(m, ToolResult) for m in self.added)
        self.added += [ToolResult(_INTERRUPTED)] * waiting
        return self.stop_reason or StopReason.INTERRUPTED

    def _take_calls(self, turn: Assistant) -> None:
        tools = self.opening.prompt.tools
        invalid = [call.name for call in turn.calls if invalid_call_result(call, tools)]
        repeated = [call.name for call in turn.calls if self._is_repeated(call.name)]
        self._add(replace(turn, trained=not invalid))
        if repeated:
            self.stop_reason, self.culprit = StopReason.REPEATED_TOOL, repeated[0]
        elif invalid and not self.guards.retry_invalid:
            self.stop_reason, self.culprit = StopReason.INVALID_CALL, invalid[0]
        with self.tools_lock:
            held_back = (invalid_call_result(call, tools) or _NOT_RUN for call in turn.calls)
            for result in held_back if self.stop_reason else results_of(turn.calls, self.run, self.guards):
                self._add_result(result)

    def _is_repeated(self, name: str) -> bool:
        if (most := self.guards.max_repeats) is None or len(self.replies) <= most:
            return False
        turns = (reply.turn for reply in self.replies[-most - 1 :])
        return all(isinstance(turn, Assistant) and any(call.name == name for call in turn.calls) for turn in turns)

    def _take_malformed(self, reply: Reply, turn: Malformed) -> None:
        """Servers take a result only after a well-formed call. So one stands in, and the error quotes the real text."""
        if reply.cut_off or not self.guards.retry_malformed:
            self.stop_reason = StopReason.CUT_OFF if reply.cut_off else StopReason.MALFORMED
            return
        offered = {tool.name for tool in self.opening.prompt.tools}
        name = next((word for word in re.findall(r"[\w.-]+", reply.text) if word in offered), UNREADABLE)
        message = f"{turn.reason}. Nothing was run. You wrote: {reply.text[:LONGEST_QUOTE]}"
        self._add(Assistant("", (ToolCall.of(name, {}),), trained=False))
        self._add_result(error_result("malformed", message, retryable=True))

    def _add_result(self, result: str) -> None:
        self._add(ToolResult(fitted(result, self.guards.max_result_chars)))

    def _add(self, message: Message) -> None:
        self.added.append(message)
        self.on_message(message)


def run_episodes(model: ChatModel, episodes: Sequence[Episode]) -> Sequence[Episode]:
    """To their ends, and in step, so that the model answers all that are still going in one batch."""
    while going := [episode for episode in episodes if not episode.stop_reason]:
        for episode, reply in zip(going, model.reply([episode.next_request() for episode in going]), strict=True):
            episode.take(reply)
    return episodes
