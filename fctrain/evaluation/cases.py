"""A case is a prompt and the output that is expected after it. This module also turns conversations into cases."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from fctrain.chat.conversation import Assistant, Conversation, ToolResult, User
from fctrain.data.rows import Columns, Row
from fctrain.data.structure import Structure, structure_of
from fctrain.rollout.reference import CheckedTask
from fctrain.tools.failures import is_error_result
from fctrain.verify.order import expected_calls_of
from fctrain.verify.reply import ReplyAssertions
from fctrain.verify.rules import ExpectedCall, Rules


class CaseKind(StrEnum):
    """What a case expects the model to do."""

    CALL = "call"
    DECLINE = "decline"  # answer the user in words: decline, ask back or chat
    REPLY = "reply"  # answer in words after a tool's result
    TASK = "task"  # get a whole task done


class Scope(StrEnum):
    """Which part of a model's answer is judged."""

    TURN = "turn"  # its next turn
    EPISODE = "episode"  # all its turns, as it runs the tools until it answers in words
    ANY_CALL = "any_call"  # only whether it calls a tool
    INTENT = "intent"  # only its intent
    TASK = "task"  # the state that it leaves in an environment, and its replies, over all of a task's user turns


@dataclass(frozen=True, slots=True)
class Case:
    """A prompt, the assistant turn that is expected after it, and how an answer is judged."""

    id: str
    stage: Structure
    prompt: Conversation
    expected: Assistant
    category: str = ""
    rules: Rules = Rules.STRICT
    scope: Scope = Scope.TURN
    call_details: tuple[ExpectedCall, ...] = ()  # set if the case says more about its calls, such as their order
    intent: str | None = None
    assertions: ReplyAssertions = ReplyAssertions()  # noqa: RUF009 (it is immutable)
    task: CheckedTask | None = None  # for a task, `prompt` is its opening, and `expected` has all its reference calls
    columns: Columns = ()  # the values of its row that scores are broken down by

    @property
    def expected_calls(self) -> tuple[ExpectedCall, ...]:
        return self.call_details or tuple(map(ExpectedCall, self.expected.calls))

    @property
    def kind(self) -> CaseKind:
        if self.task:
            return CaseKind.TASK
        if self.expected.calls or self.scope == Scope.ANY_CALL:
            return CaseKind.CALL
        return CaseKind.REPLY if isinstance(self.prompt.messages[-1], ToolResult) else CaseKind.DECLINE


def offers_a_decision(prompt: Conversation) -> bool:
    """Returns whether the turn after `prompt` is worth scoring: tools are on offer, and there is a message to answer.

    Without tools, or after only a system prompt, the model has no choice to make between calling and not calling.
    """
    return bool(prompt.tools) and prompt.messages != prompt.preamble


def cases_of(
    rows: Iterable[Row[Conversation]], fits: Callable[[Conversation], bool], limit: int | None = None
) -> tuple[list[Case], Counter[str]]:
    """Makes a case of each trained assistant turn in the conversations, with the messages before it as the prompt.

    `fits` says whether a prompt fits in the context window. Returns at most `limit` cases, and how many turns were
    skipped for each reason, as in `{"repeated": 3}`.
    """
    cases: dict[tuple[Conversation, Assistant], Case] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        for index, turn in row.item.trained_turns():
            prompt = row.item.before(index)
            if not offers_a_decision(prompt):
                skipped["no tool to decide on"] += 1
            elif (prompt, turn) in cases:
                skipped["repeated"] += 1
            elif limit is not None and len(cases) >= limit:
                skipped["over the cap"] += 1
            elif not fits(prompt):
                skipped["longer than the window"] += 1
            else:
                cases[prompt, turn] = _case_in(row, prompt, turn)
    return list(cases.values()), skipped


def episodes_of(rows: Iterable[Row[Conversation]]) -> tuple[list[Case], Counter[str]]:
    """Makes a case of each user request, which expects all the calls that follow until the user speaks again.

    These are for `--run-tools`, where the model runs the tools itself. Returns the cases, and how many requests were
    skipped for each reason, as in `{"repeated": 3}`.
    """
    cases: dict[tuple[Conversation, Assistant], Case] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        for exchange in row.item.exchanges():
            whole = row.item.before(exchange.stop)
            start = max(index for index, message in enumerate(whole.messages) if isinstance(message, User)) + 1
            prompt, rest = whole.before(start), whole.messages[start:]
            turns = [message for message in rest if isinstance(message, Assistant)]
            expected = Assistant("", tuple(call for turn in turns for call in turn.calls))
            if not prompt.tools or not turns:
                skipped["no tool to decide on"] += 1
            elif not all(turn.trained for turn in turns) or any(is_error_result(message.content) for message in rest):
                skipped["with a failure that the tools would not repeat"] += 1
            elif (prompt, expected) in cases:
                skipped["repeated"] += 1
            else:
                scope = Scope.EPISODE if expected.calls else Scope.TURN
                case = _case_in(row, prompt, expected)
                cases[prompt, expected] = replace(case, scope=scope, call_details=expected_calls_of(whole, start))
    return list(cases.values()), skipped


def _case_in(row: Row[Conversation], prompt: Conversation, expected: Assistant) -> Case:
    """Returns the case for one turn of a data row, with an id such as `test.jsonl:12#3` (file, row and message).

    Its category is the conversation's structure: single_turn, multi_turn or multi_step.
    """
    stage = structure_of(row.item)
    case_id = f"{row.file}:{row.number}#{len(prompt.messages) + 1}"
    return Case(case_id, stage, prompt, expected, category=str(stage), columns=row.columns)
