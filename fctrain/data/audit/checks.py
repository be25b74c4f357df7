"""Finds the errors that make a data row unusable, such as messages out of order or a call that breaks its schema."""

from collections.abc import Iterator, Sequence

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolResult, User
from fctrain.chat.dialect import Dialect
from fctrain.chat.wire import message_dicts
from fctrain.errors import RowError
from fctrain.tools.schema import schema_error
from fctrain.verify.verdict import Failure, judge


def check_well_formed(item: Conversation | Preference) -> None:
    """Raises RowError if the messages are out of order, as when a tool result follows no call or a call has no result.

    A preference pair must also have two different sides, each of which begins with an assistant turn.
    """
    if isinstance(item, Conversation):
        _check_order(item.messages)
        return
    if not item.prompt.messages or not isinstance(item.prompt.messages[-1], User | ToolResult):
        raise RowError("invalid_pair", "the prompt must end with a user message or a tool result")
    for name, side in (("chosen", item.chosen), ("rejected", item.rejected)):
        if not side or not isinstance(side[0], Assistant) or not side[0].trained:
            raise RowError("invalid_pair", f"{name} must begin with an assistant turn whose weight is not 0")
    if item.chosen == item.rejected:
        raise RowError("identical_pair", "chosen and rejected are the same")
    _check_order(item.prompt.messages + item.chosen)
    _check_order(item.prompt.messages + item.rejected, may_be_empty=True)


def _check_order(messages: Sequence[Message], *, may_be_empty: bool = False) -> None:
    """Checks that there is a user message, and that each call has one result unless the row ends at its calls."""
    if User not in map(type, messages):
        raise RowError("no_request", "there is no user message")
    turn_number = calls = unanswered = 0
    for number, message in enumerate(messages, 1):
        if isinstance(message, ToolResult):
            if not unanswered:
                raise RowError("result_without_call", f"message {number} is a tool result that answers no call")
            unanswered -= 1
        elif unanswered:
            break
        elif isinstance(message, Assistant):
            if not may_be_empty and not message.calls and not message.content.strip():
                raise RowError(Failure.EMPTY, f"message {number} is an empty assistant turn")
            turn_number = number
            calls = unanswered = len(message.calls)
    if unanswered and turn_number < len(messages):
        counts = f"message {turn_number} makes {calls} call(s), and {calls - unanswered} result(s) follow it"
        raise RowError("call_without_result", counts)


def check_content(item: Conversation | Preference, dialect: Dialect) -> None:
    """Raises RowError if the row should not be trained on, as when it has an invalid call or a special token."""
    if error := next(content_errors(item, dialect), None):
        raise error


def content_errors(item: Conversation | Preference, dialect: Dialect) -> Iterator[RowError]:
    """Yields each reason not to train on a well-formed row, such as an invalid call or a special token in its text."""
    if isinstance(item, Conversation):
        yield from _conversation_errors(item, dialect)
        return
    chosen, rejected = item.sides()
    errors = list(_conversation_errors(chosen, dialect))
    for message in item.rejected:
        # A rejected turn may well hold a broken call, so only the tokens that would end the turn are refused here.
        if token := dialect.turn_token_in(strict_json.dumps(message_dicts([message]))):
            errors.append(RowError("control_token", f"rejected contains {token}, which the template reserves"))
        if (
            isinstance(message, Assistant)
            and message.calls
            and (feature := dialect.unsupported_in(message, rejected.tools))
        ):
            errors.append(_inexpressible(dialect, feature, "rejected"))
    if not errors and _through_last_turn(chosen, dialect) == _through_last_turn(rejected, dialect):
        errors.append(RowError("identical_pair", "chosen and rejected render as the same text"))
    yield from errors


def text_of(item: Conversation | Preference) -> str:
    """Joins all the text of a row's messages, with their reasoning and their calls' arguments."""
    messages = item.prompt.messages + item.chosen + item.rejected if isinstance(item, Preference) else item.messages
    texts = []
    for message in messages:
        texts.append(message.content)
        if isinstance(message, Assistant):
            texts.append(message.reasoning)
            for call in message.calls:
                texts.append(call.arguments_json)
    return "\n\n".join(texts)


def _through_last_turn(conversation: Conversation, dialect: Dialect) -> list[str]:
    """Renders the conversation as training does, and cuts each text after its last turn that carries loss."""
    return [rendered.text[: rendered.trained[-1][1]] for rendered in dialect.render_for_training(conversation)]


def _inexpressible(dialect: Dialect, feature: str, where: str) -> RowError:
    return RowError("inexpressible", f"{where}: the {dialect.name} dialect cannot express {feature}")


def _conversation_errors(conversation: Conversation, dialect: Dialect) -> Iterator[RowError]:
    broken = {tool.name: error for tool in conversation.tools if (error := schema_error(tool))}
    for error in broken.values():
        yield RowError("invalid_schema", error)
    for tool in conversation.tools:
        if token := dialect.turn_token_in(tool.definition_json):
            yield RowError("control_token", f"the tool {tool.name} contains {token}, which the template reserves")
    if feature := dialect.unsupported_order(conversation):
        yield _inexpressible(dialect, feature, "the conversation")
    # One search of the whole row spares most rows a search of each message.
    text, reserved = text_of(conversation), dialect.turn_tokens + dialect.call_tags + dialect.result_tags
    has_reserved = any(map(text.__contains__, reserved))
    for number, message in enumerate(conversation.messages, 1):
        if has_reserved and (token := dialect.reserved_token_in(message)):
            yield RowError("control_token", f"message {number} contains {token}, which the template reserves")
        if isinstance(message, Assistant) and (feature := dialect.unsupported_in(message, conversation.tools)):
            yield _inexpressible(dialect, feature, f"message {number}")
    if not (turns := conversation.trained_turns()):
        yield RowError("nothing_to_train", "there is no assistant turn to train on")
    # A turn with weight 0 may be wrong on purpose, to show how to recover from it.
    for call in (call for _, turn in turns for call in turn.calls if call.name not in broken):
        verdict = judge(Assistant("", (call,)), conversation.tools)
        if verdict.failure:
            yield RowError(verdict.failure, verdict.message)
