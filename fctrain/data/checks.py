"""What makes a row unusable: a structure that is no conversation, or content that a model should not learn."""

from collections.abc import Sequence
from itertools import takewhile

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolResult, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.wire import message_dicts
from fctrain.errors import RowError
from fctrain.tools.schema import schema_fault
from fctrain.verify.verdict import Failure, judge


def check_structure(item: Conversation | Preference) -> None:
    if isinstance(item, Conversation):
        return _check_order(item.messages)
    if not item.prompt.messages or not isinstance(item.prompt.messages[-1], User | ToolResult):
        raise RowError("invalid_pair", "the prompt must end with a user message or a tool result")
    for name, side in (("chosen", item.chosen), ("rejected", item.rejected)):
        if not side or not isinstance(side[0], Assistant) or not side[0].trained:
            raise RowError("invalid_pair", f"{name} must begin with an assistant turn whose weight is not 0")
    if item.chosen == item.rejected:
        raise RowError("identical_pair", "chosen and rejected are the same")
    _check_order(item.prompt.messages + item.chosen)
    _check_order(item.prompt.messages + item.rejected, may_be_empty=True)
    return None


def _check_order(messages: Sequence[Message], *, may_be_empty: bool = False) -> None:
    if not any(isinstance(message, User) for message in messages):
        raise RowError("no_request", "there is no user message")
    unanswered = 0
    for index, message in enumerate(messages):
        if isinstance(message, ToolResult):
            if not unanswered:
                raise RowError("result_without_call", f"message {index + 1} is a tool result that answers no call")
            unanswered -= 1
        elif isinstance(message, Assistant):
            if not may_be_empty and not message.calls and not message.content.strip():
                raise RowError(Failure.EMPTY, f"message {index + 1} is an empty assistant turn")
            unanswered = len(message.calls)
            results = sum(1 for _ in takewhile(lambda m: isinstance(m, ToolResult), messages[index + 1 :]))
            if results < unanswered and index + 1 < len(messages):
                fault = f"message {index + 1} makes {unanswered} call(s), and {results} result(s) follow it"
                raise RowError("call_without_result", fault)


def check_content(item: Conversation | Preference, dialect: Dialect) -> None:
    if isinstance(item, Conversation):
        return _check_conversation(item, dialect)
    chosen, rejected = item.sides()
    _check_conversation(chosen, dialect)
    for message in item.rejected:
        # A broken call is a fine thing to reject, so only the tokens that would end the turn are refused here.
        if token := dialect.turn_token_in(strict_json.dumps(message_dicts([message]))):
            raise RowError("control_token", f"rejected contains {token}, which the template reserves")
    if _through_last_turn(chosen, dialect) == _through_last_turn(rejected, dialect):
        raise RowError("identical_pair", "chosen and rejected render as the same text")
    return None


def _through_last_turn(conversation: Conversation, dialect: Dialect) -> str:
    rendered = dialect.render(conversation)
    return rendered.text[: rendered.trained[-1][1]]


def _check_conversation(conversation: Conversation, dialect: Dialect) -> None:
    for tool in conversation.tools:
        if fault := schema_fault(tool):
            raise RowError("invalid_schema", fault)
        if token := dialect.turn_token_in(tool.definition_json):
            raise RowError("control_token", f"the tool {tool.name} contains {token}, which the template reserves")
    for index, message in enumerate(conversation.messages):
        if marker := dialect.markup_in(message):
            raise RowError("control_token", f"message {index + 1} contains {marker}, which the template reserves")
    if not conversation.trained_turns():
        raise RowError("nothing_to_train", "there is no assistant turn to train on")
    # A turn with weight 0 may be wrong on purpose, to show how to recover from it.
    for _, turn in conversation.trained_turns():
        verdict = judge(turn, conversation.tools)
        if verdict.failure:
            raise RowError(verdict.failure, verdict.message)
