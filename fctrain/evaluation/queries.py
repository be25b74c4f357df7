"""A query is one attempt at one case. This module builds queries and sends them to a chat model.

Most cases take a single turn. In an episode the model runs the tools, turn after turn, until it answers in words.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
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
class EpisodeSettings:
    """The tools that an episode runs, and the limits on running them."""

    toolbox: Toolbox
    toolbox_version: str  # a digest of the tools' source, so that saved answers expire when it changes
    max_turns: int
    tool_timeout: float | None
    max_result_chars: int | None
    tool_lock: threading.Lock = field(default_factory=threading.Lock)  # a team's tools need not be thread-safe

    @property
    def guards(self) -> Guards:
        """Returns the agent's limits, adapted for scoring.

        A malformed turn gets no second try, because it has already failed. Repeated calls are not limited, because a
        case may expect them.
        """
        return Guards(
            max_turns=self.max_turns,
            max_repeats=None,
            retry_malformed=False,
            tool_timeout=self.tool_timeout,
            max_parallel_calls=1,
            max_result_chars=self.max_result_chars,
            max_history_chars=None,
        )


@dataclass(frozen=True)
class GenerationSettings:
    """How every model is sampled. The default is one greedy attempt at each case."""

    repeat: int = 1
    temperature: float = 0.0
    seed: int = 0
    episodes: EpisodeSettings | None = None


@dataclass(frozen=True)
class Query:
    """One attempt at a case, with the request that is sent for it."""

    case: Case
    request: Request
    attempt: int = 0
    episode: EpisodeSettings | None = None  # set if the model runs the tools

    @cached_property
    def key(self) -> str:
        """Identifies the saved answer by everything that the model is given.

        The expected output is left out, so correcting a case's label does not ask the model again.
        """
        request = self.request
        given = [self.case.id, self.attempt, row_dict(request.prompt), request.temperature, request.seed]
        if self.episode:
            given += [self.case.rules, self.episode.toolbox_version, str(self.episode.guards)]
        return digest(strict_json.dumps(given))

    @property
    def episode_rules(self) -> str:
        """Returns the rules of an episode, or "" for a single turn. Queries run together only if they agree on it."""
        return self.case.rules if self.episode else ""


def queries_for(cases: Iterable[Case], settings: GenerationSettings | None = None) -> list[Query]:
    """Builds `settings.repeat` queries for each case, in the order of the cases."""
    settings = settings or GenerationSettings()
    queries = []
    for case in cases:
        episode = settings.episodes if case.scope == Scope.EPISODE else None
        for attempt in range(settings.repeat):
            seed = f"{settings.seed} {case.id} {attempt}" if settings.temperature else ""
            queries.append(Query(case, Request(case.prompt, settings.temperature, seed), attempt, episode))
    return queries


def ask_chat_model(model: ChatModel, dialect: Dialect | None, queries: Sequence[Query]) -> list[Answer]:
    """Sends a batch of queries to a chat model, and returns an answer for each, in order."""
    answers: list[Answer] = []
    for rules, group in groupby(queries, lambda query: query.episode_rules):
        if rules:
            answers += _answer_episodes(_ReparsingModel(model, Rules(rules), dialect), list(group))
        else:
            replies = model.reply([query.request for query in group])
            answers += [Answer((reply,), usage=reply.usage) for reply in replies]
    return answers


def turn_under(rules: Rules, reply: Reply, dialect: Dialect | None) -> Assistant | Malformed:
    """Returns the reply's turn as the given rules parse it.

    The lenient and BFCL rules accept some text that the dialect's strict parser calls malformed. `dialect` is None for
    a server that parses its own output, which leaves no raw text to parse again.
    """
    if not isinstance(reply.turn, Malformed) or not dialect or rules == Rules.STRICT:
        return reply.turn
    if rules == Rules.BFCL:
        calls = whole_calls(reply.text, dialect)
        return Assistant("", calls) if calls else reply.turn
    return reply.turn if reply.cut_off else with_object_arguments(reply.text, dialect)


@dataclass(frozen=True)
class _ReparsingModel:
    """Wraps a chat model so that an episode runs the calls that its rules can parse."""

    model: ChatModel
    rules: Rules
    dialect: Dialect | None

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self.model.reply(requests)
        return [replace(reply, turn=turn_under(self.rules, reply, self.dialect)) for reply in replies]


def _answer_episodes(model: ChatModel, queries: Sequence[Query]) -> list[Answer]:
    episodes = []
    for query in queries:
        assert query.episode
        run_call = partial(_run_call, query.case, query.episode.toolbox)
        episodes.append(Episode(query.request, run_call, query.episode.guards, query.episode.tool_lock))
    answers = []
    for episode in run_episodes(model, episodes):
        results = tuple(message.content for message in episode.added if isinstance(message, ToolResult))
        usage = _total_usage([reply.usage for reply in episode.replies])
        answers.append(Answer(tuple(episode.replies), results, usage=usage))
    return answers


def _run_call(case: Case, toolbox: Toolbox, call: ToolCall) -> str:
    call = CallMatcher(case.rules, case.prompt.tools, ()).normalize(call)
    return invalid_call_result(call, case.prompt.tools) or toolbox.run(call.name, call.arguments)


def _total_usage(usages: Sequence[Usage]) -> Usage:
    """Adds up the cost of an episode's turns. A total stays unknown if any turn's part of it is."""
    columns = {name: [getattr(usage, name) for usage in usages] for name in ("seconds", "tokens", "output_tokens")}
    return Usage(**{name: sum(values) for name, values in columns.items() if None not in values})
