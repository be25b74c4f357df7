"""Turns an environment's tasks into conversations, by their reference calls or by a teacher model that plays them.

Either way the tools really run, and a conversation is kept only if it passes the task.
"""

from dataclasses import replace
from itertools import pairwise

from fctrain.chat.conversation import Conversation, ToolResult
from fctrain.chat.model import ChatModel
from fctrain.errors import RowError
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.reference import CheckedTask
from fctrain.rollout.solution import ReferencePlayer
from fctrain.synth.kinds import ConversationKind
from fctrain.tools.failures import reported_error


def reference_conversation(checked: CheckedTask, settings: AttemptSettings, seed: str) -> Conversation:
    """Returns a task's reference solution as a conversation. `seed` decides which calls meet an injected failure."""
    # Each call may be made twice, because of such a failure, and is then followed by the reply.
    turns_needed = 2 * max(len(turn.calls) for turn in checked.task.turns) + 1
    return played_conversation(checked, ReferencePlayer(checked), replace(settings, max_turns=turns_needed), seed)


def played_conversation(checked: CheckedTask, model: ChatModel, settings: AttemptSettings, seed: str) -> Conversation:
    """Has `model` attempt a task, and returns the transcript.

    Raises RowError if the attempt fails the task, and RequestError if the model or the environment cannot be used.
    """
    attempt = Attempt(checked, model, settings, seed=seed)
    run_attempts([attempt])
    if attempt.error:
        raise attempt.error
    assert attempt.outcome
    if failure := attempt.outcome.verdict.failure:
        raise RowError(str(failure), f"{checked.task.id}: {attempt.outcome.verdict.message}")
    return Conversation(attempt.outcome.messages, checked.tools[-1])


def kind_of_solution(conversation: Conversation) -> ConversationKind:
    """Names the most demanding thing that a task's conversation teaches, for the counts that `data synth` prints."""
    errors = (reported_error(message.content) for message in conversation.messages if isinstance(message, ToolResult))
    rounds = [exchange.call_rounds for exchange in conversation.exchanges()]
    if any(error and error.retryable for error in errors):
        return ConversationKind.RECOVERY
    if not any(rounds):
        return ConversationKind.DECLINE
    if max(rounds) > 1:
        return ConversationKind.DEPENDENT
    if any(not earlier and later for earlier, later in pairwise(rounds)):
        return ConversationKind.ASK_BACK
    return ConversationKind.FOLLOW_UP if len(rounds) > 1 else ConversationKind.CALL
