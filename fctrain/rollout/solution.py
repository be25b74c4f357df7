"""A stand-in for a model that solves a task by its reference calls, so that the solution can be written as data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Assistant, Conversation, ToolResult, User
from fctrain.chat.model import Reply, Request
from fctrain.console import log
from fctrain.data.language import language_of
from fctrain.rollout.reference import CheckedTask
from fctrain.rollout.tasks import TaskTurn
from fctrain.tools.failures import reported_error

_ACKNOWLEDGEMENT = {"en": "OK.", "zh": "好的。"}


@dataclass(frozen=True)
class ReferencePlayer:
    """A `ChatModel` for one task. It makes the reference calls one at a time, and then gives the reference reply.

    It repeats a call that met an injected failure.
    """

    checked: CheckedTask

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply("", self._next_action(request.prompt)) for request in requests]

    def _next_action(self, prompt: Conversation) -> Assistant:
        requests = [index for index, message in enumerate(prompt.messages) if isinstance(message, User)]
        turn, reference = self.checked.task.turns[len(requests) - 1], self.checked.reference[len(requests) - 1]
        done = 0
        for message in prompt.messages[requests[-1] :]:
            if isinstance(message, ToolResult):
                error = reported_error(message.content)
                is_injected = error and error.retryable and message.content != reference[done].result
                if not is_injected:
                    done += 1
        return Assistant("", (turn.calls[done],)) if done < len(turn.calls) else reference_reply(turn)


def reference_reply(turn: TaskTurn) -> Assistant:
    """Returns the turn's `reply`. Without one, it returns the texts in `says`, or else an "OK." that is not trained."""
    if turn.reply:
        return Assistant(turn.reply)
    if turn.assertions.says:
        return Assistant(", ".join(alternatives[0] for alternatives in turn.assertions.says))
    return Assistant(_ACKNOWLEDGEMENT[language_of(turn.user)], trained=False)


def warn_of_missing_replies(tasks: Iterable[CheckedTask]) -> None:
    """Warns if tasks that become training data lack a `reply`, for which `reference_reply` can only write filler."""
    if count := sum(not turn.reply for checked in tasks for turn in checked.task.turns):
        log.warning(
            '%d turn(s) have no `reply`. Their answer is the texts in `says`, or else an "OK." that is not trained. '
            "Write replies, or let a teacher play the tasks (fctrain data synth --env E --teacher M).",
            count,
        )
