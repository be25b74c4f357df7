"""The kinds of conversation that are synthesised, and what every one must pass."""

from enum import StrEnum

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialect import Dialect
from fctrain.data.audit.checks import check_content, check_well_formed
from fctrain.tools.failures import error_result


class ConversationKind(StrEnum):
    CALL = "call"
    PARALLEL = "parallel"
    FOLLOW_UP = "follow_up"
    DEPENDENT = "dependent"
    COMPUTE = "compute"
    ASK_BACK = "ask_back"
    DECLINE = "decline"
    RECOVERY = "recovery"


SHARES = dict.fromkeys(ConversationKind, 1) | {ConversationKind.CALL: 3, ConversationKind.DECLINE: 2}

UNAVAILABLE = error_result("tool_error", "the service is unavailable", retryable=False)


def validate_conversation(conversation: Conversation, dialect: Dialect) -> None:
    """Training's own checks. Raises RowError."""
    check_well_formed(conversation)
    check_content(conversation, dialect)
