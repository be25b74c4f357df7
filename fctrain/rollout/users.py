"""Has a model play the user of a task: its prompt, and how its replies are read."""

from collections.abc import Sequence

from fctrain.chat.conversation import Assistant, Conversation, Message, System, User
from fctrain.chat.dialect import inert
from fctrain.chat.model import Reply
from fctrain.chat.reasoning import split_reasoning
from fctrain.errors import RequestError
from fctrain.rollout.execution import TURN_TOKENS
from fctrain.rollout.tasks import Task

STOP = "###STOP###"
GREETING = "Hello! How can I help you?"  # what the simulated user is told that the assistant said first
EXTRA_MESSAGES = 4  # a simulated user may write twice as many messages as the task has turns, and this many more

_INSTRUCTIONS = f"""\
You are a customer who is chatting with a company's assistant. Write only the customer's next message, in the language \
of your goal.

Your goal:
{{goal}}

Ask for one thing at a time. Answer the assistant's questions with the facts in your goal, and never make up others. \
When the assistant has done or refused everything in your goal, write only {STOP}"""


def max_user_messages(task: Task) -> int:
    return 2 * len(task.turns) + EXTRA_MESSAGES


def user_prompt(task: Task, messages: Sequence[Message]) -> Conversation:
    """Returns the conversation as the user's model sees it: with the roles swapped, and without calls or results.

    A task that has no `goal` gives its scripted messages as the goal.
    """
    scripted = "\n".join(f"- {turn.user}" for turn in task.turns)
    goal = task.goal or f"Say these things in your own words, as the conversation calls for them:\n{scripted}"
    seen: list[Message] = [System(_INSTRUCTIONS.format(goal=goal)), User(GREETING)]
    for message in messages:
        if isinstance(message, User):
            seen.append(Assistant(message.content))
        elif isinstance(message, Assistant) and not message.calls:
            seen.append(User(inert(TURN_TOKENS, message.content)))
    return Conversation(tuple(seen))


def read_user_reply(reply: Reply, *, is_first: bool) -> tuple[str, bool]:
    """Returns what the simulated user says, which may be nothing, and whether the user then ends the conversation.

    Raises RequestError if the user's model fails at its part, since that says nothing about the model under test.
    """
    text = reply.turn.content if isinstance(reply.turn, Assistant) else split_reasoning(reply.text).answer
    said, stop, _ = text.partition(STOP)
    said = inert(TURN_TOKENS, said.strip())
    if not said and (is_first or not stop):
        raise RequestError("the model that plays the user wrote no message")
    return said, bool(stop)
