"""The kinds of conversation that can be generated, how often each is chosen, and the checks that all must pass."""

from enum import StrEnum

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialect import Dialect
from fctrain.data.audit.checks import check_content, check_well_formed
from fctrain.tools.failures import error_result


class ConversationKind(StrEnum):
    """What a generated conversation teaches. These are the values of `--kinds`."""

    CALL = "call"  # one request and one call
    PARALLEL = "parallel"  # several calls in one turn
    FOLLOW_UP = "follow_up"  # a second request that refers to the first
    DEPENDENT = "dependent"  # a call that needs the result of an earlier one
    COMPUTE = "compute"  # an answer calculated from a result
    ASK_BACK = "ask_back"  # a question about a missing argument, then the call
    DECLINE = "decline"  # a request that no tool fits
    RECOVERY = "recovery"  # a call fails, and the assistant deals with it


# How often each kind is generated, relative to the others.
KIND_WEIGHTS = dict.fromkeys(ConversationKind, 1) | {ConversationKind.CALL: 3, ConversationKind.DECLINE: 2}

# The result that a recovery conversation gets from a tool that is down.
UNAVAILABLE = error_result("tool_error", "the service is unavailable", retryable=False)


def validate_conversation(conversation: Conversation, dialect: Dialect) -> None:
    """Runs the checks that training runs on every row. Raises RowError if one fails."""
    check_well_formed(conversation)
    check_content(conversation, dialect)
