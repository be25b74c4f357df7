"""Putting cases to a chat model: for one turn, or for an episode in which it runs the tools."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

from fctrain.agent.guards import Guards
from fctrain.agent.loop import Episode, run_episodes
from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, ToolCall, ToolResult
from fctrain.chat.dialect import Dialect, Malformed
from fctrain.chat.dialects.lenient import whole_calls, with_object_arguments
from fctrain.chat.model import ChatModel, Reply, Request, Usage
from fctrain.chat.wire import row_dict
from fctrain.evaluation.answers import Answer, digest
from fctrain.evaluation.cases import Case, Scope
from fctrain.tools.toolbox import Toolbox, invalid_call_result
from fctrain.verify.rules import CallMatcher, Rules


@dataclass(frozen=True)
class GenerationSettings:
    """How the cases are put, whichever the model."""

    repeat: int = 1
    temperature: float = 0.0
    seed: int = 0
    toolbox: Toolbox | None = None
    toolbox_version: str = ""  # changes with the tools' code
    max_turns: int = 10
    tool_timeout: float | None = Guards().tool_timeout
    max_result_chars: int | None = Guards().max_result_chars
    one_tool_at_a_time: threading.Lock = field(default_factory=threading.Lock)  # a team's tools need not be thread-safe

    @property
    def guards(self) -> Guards:
        """The agent's, except that a malformed turn has already failed, and a case may need a tool again and again."""
        return Guards(
            max_turns=self.max_turns,
            max_repeats=None,
            retry_malformed=False,
            tool_timeout=self.tool_timeout,
            max_parallel_calls=1,
            max_result_chars=self.max_result_chars,
            max_history_chars=None,
        )


@dataclass(frozen=True, slots=True)
class Query:
    case: Case
    attempt: int
    asking: GenerationSettings

    @property
    def request(self) -> Request:
        temperature = self.asking.temperature
        seed = f"{self.asking.seed} {self.case.id} {self.attempt}" if temperature else ""
        return Request(self.case.prompt, temperature, seed)

    @property
    def key(self) -> str:
        """Changes with all that the model is given. What is expected of it may change without asking again."""
        case, asking, request = self.case, self.asking, self.request
        episode = [case.rules, asking.toolbox_version, str(asking.guards)] if case.scope == Scope.EPISODE else []
        given = [case.id, self.attempt, row_dict(case.prompt), request.temperature, request.seed, *episode]
        return digest(strict_json.dumps(given))


def way_of(question: Query) -> str:
    """Questions that are put the same way can share a batch."""
    return question.case.rules if question.case.scope == Scope.EPISODE else ""


def ask_chat(model: ChatModel, dialect: Dialect | None, questions: Sequence[Query]) -> list[Answer]:
    answers: list[Answer] = []
    for rules, group in groupby(questions, way_of):
        if rules:
            answers += _episodes(_Rereading(model, Rules(rules), dialect), list(group))
        else:
            answers += [Answer((reply,), usage=reply.usage) for reply in model.reply([q.request for q in group])]
    return answers


def read_by(rules: Rules, reply: Reply, dialect: Dialect | None) -> Assistant | Malformed:
    """The reply's turn as the rules read it. A server's reply has no dialect: the server has parsed it."""
    if not isinstance(reply.turn, Malformed) or not dialect or rules == Rules.STRICT:
        return reply.turn
    if rules == Rules.BFCL:
        return Assistant("", calls) if (calls := whole_calls(reply.text, dialect)) else reply.turn
    return reply.turn if reply.cut_off else with_object_arguments(reply.text, dialect)


@dataclass(frozen=True)
class _Rereading:
    model: ChatModel
    rules: Rules
    dialect: Dialect | None

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return [replace(r, turn=read_by(self.rules, r, self.dialect)) for r in self.model.reply(requests)]


def _episodes(model: ChatModel, questions: Sequence[Query]) -> list[Answer]:
    episodes = [Episode(q.request, partial(_run, q), q.asking.guards, q.asking.one_tool_at_a_time) for q in questions]
    answers = []
    for episode in run_episodes(model, episodes):
        results = tuple(message.content for message in episode.added if isinstance(message, ToolResult))
        answers.append(Answer(tuple(episode.replies), results, usage=_total([r.usage for r in episode.replies])))
    return answers


def _run(question: Query, call: ToolCall) -> str:
    case, asking = question.case, question.asking
    assert asking.toolbox
    call = CallMatcher(case.rules, case.prompt.tools, ()).normalize(call)
    return invalid_call_result(call, case.prompt.tools) or asking.toolbox.run(call.name, call.arguments)


def _total(usages: Sequence[Usage]) -> Usage:
    columns = {name: [getattr(usage, name) for usage in usages] for name in ("seconds", "tokens", "output_tokens")}
    return Usage(**{name: sum(values) for name, values in columns.items() if None not in values})
