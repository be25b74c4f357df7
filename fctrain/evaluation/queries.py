"""A query is one attempt at one case. This module builds queries and sends them to a chat model.

Most cases take a single turn. In an episode the model runs the tools, turn after turn, until it answers in words. In
a task it does so for each of a user's turns, in an environment.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Message, ToolCall, ToolResult, ToolSpec
from fctrain.chat.dialect import Dialect, Malformed
from fctrain.chat.dialects.lenient import whole_calls, with_object_arguments
from fctrain.chat.model import ChatModel, Reply, Request, Usage
from fctrain.chat.wire import row_dict
from fctrain.errors import RequestError
from fctrain.evaluation.answers import Answer, digest
from fctrain.evaluation.cases import Case, Scope
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.episode import Episode
from fctrain.rollout.guards import Guards, scoring_guards
from fctrain.rollout.loop import replies_or_errors, run_rollouts
from fctrain.tools.toolbox import Toolbox, invalid_call_result
from fctrain.verify.rules import CallMatcher, Rules


@dataclass(frozen=True)
class EpisodeSettings:
    """The tools that an episode runs, and the limits on running them."""

    toolbox: Toolbox
    reload: Callable[[], Toolbox] | None  # loads the tools again, so that an episode sees no other's side effects
    toolbox_version: str  # a digest of the tools' source, so that saved answers expire when it changes
    max_turns: int
    tool_timeout: float | None
    max_result_chars: int | None
    tool_lock: threading.Lock = field(default_factory=threading.Lock)  # a team's tools need not be thread-safe

    @property
    def guards(self) -> Guards:
        """The limits under which an episode runs. Repeated calls are not limited, because a case may expect them."""
        return scoring_guards(self.max_turns, self.max_result_chars, max_repeats=None, tool_timeout=self.tool_timeout)


@dataclass(frozen=True)
class GenerationSettings:
    """How an evaluation samples each model's answers. The default is one greedy attempt at each case."""

    repeat: int = 1
    temperature: float = 0.0
    seed: int = 0
    episodes: EpisodeSettings | None = None
    tasks: AttemptSettings | None = None


@dataclass(frozen=True)
class Query:
    """One attempt at a case: the prompt, temperature and seed that are sent to the model, and the case itself."""

    case: Case
    request: Request
    attempt: int = 0
    episode: EpisodeSettings | None = None  # set if the model runs the tools
    tasks: AttemptSettings | None = None  # set if the case is a task

    @cached_property
    def key(self) -> str:
        """A digest of everything that the model is given, under which its answer is saved and found again.

        The expected output is left out, so correcting a case's label does not ask the model again. A task is included
        whole, because an attempt is judged while it is played.
        """
        request = self.request
        given = [self.case.id, self.attempt, row_dict(request.prompt), request.temperature, request.seed]
        if self.episode:
            given += [self.case.rules, self.episode.toolbox_version, str(self.episode.guards)]
        if self.tasks and self.case.task:
            given += [self.case.rules, self.tasks.version, repr(self.case.task.task)]
        return digest(strict_json.dumps(given))

    @property
    def episode_rules(self) -> str:
        """The name of the rules that parse an episode's or a task's calls, such as "lenient", or "" for one turn.

        Queries are sent to the model together only if this is the same for all of them.
        """
        return self.case.rules if self.episode or self.tasks else ""


def queries_for(cases: Iterable[Case], settings: GenerationSettings | None = None) -> list[Query]:
    """Returns one query for each attempt at each case. A case's `settings.repeat` attempts are next to each other."""
    settings = settings or GenerationSettings()
    queries = []
    for case in cases:
        episode = settings.episodes if case.scope == Scope.EPISODE else None
        tasks = settings.tasks if case.task else None
        for attempt in range(settings.repeat):
            seed = f"{settings.seed} {case.id} {attempt}" if settings.temperature else ""
            queries.append(Query(case, Request(case.prompt, settings.temperature, seed), attempt, episode, tasks))
    return queries


def ask_chat_model(model: ChatModel, dialect: Dialect | None, queries: Sequence[Query]) -> list[Answer]:
    """Sends a batch of queries to a chat model, and returns an answer for each, in order.

    For an episode or a task, this also runs the tools that the model calls. A request that fails gives an answer with
    an `error`, and never makes another query start again.
    """
    answers: list[Answer] = []
    for (rules, are_tasks), grouped in groupby(queries, lambda query: (query.episode_rules, bool(query.tasks))):
        group = list(grouped)
        if not rules:
            answers += _answer_turns(model, group)
        elif are_tasks:
            answers += _answer_tasks(_ReparsingModel(model, Rules(rules), dialect), group)
        else:
            answers += _answer_episodes(_ReparsingModel(model, Rules(rules), dialect), group)
    return answers


def turn_under(
    rules: Rules, reply: Reply, dialect: Dialect | None, tools: Sequence[ToolSpec] = ()
) -> Assistant | Malformed:
    """Returns the assistant turn in a model's reply, parsed as leniently as `rules` allow, or else `Malformed`.

    The lenient and BFCL rules accept some text that the dialect's strict parser does not, such as arguments written as
    a JSON string. `dialect` is None for a server that parses its own output, which leaves no raw text to parse again.
    """
    if not isinstance(reply.turn, Malformed) or not dialect or rules == Rules.STRICT:
        return reply.turn
    if rules == Rules.BFCL:
        calls = whole_calls(reply.text, dialect, tools)
        return Assistant("", calls) if calls else reply.turn
    return reply.turn if reply.cut_off else with_object_arguments(reply.text, dialect, tools)


@dataclass(frozen=True)
class _ReparsingModel:
    """Wraps a chat model, and parses its malformed replies again under the more lenient `rules`.

    Otherwise an episode would stop at a call that its rules accept, just because the strict parser does not.
    """

    model: ChatModel
    rules: Rules
    dialect: Dialect | None

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self.model.reply(requests)
        return [
            replace(reply, turn=turn_under(self.rules, reply, self.dialect, request.prompt.tools))
            for request, reply in zip(requests, replies, strict=True)
        ]


def _answer_turns(model: ChatModel, queries: Sequence[Query]) -> list[Answer]:
    return [
        Answer(error=reply) if isinstance(reply, RequestError) else Answer((reply,), usage=reply.usage)
        for reply in replies_or_errors(model, [query.request for query in queries])
    ]


def _answer_episodes(model: ChatModel, queries: Sequence[Query]) -> list[Answer]:
    episodes = []
    for query in queries:
        assert query.episode
        with query.episode.tool_lock:
            toolbox = query.episode.reload() if query.episode.reload else query.episode.toolbox
        run_call = partial(_run_call, query.case, toolbox)
        episodes.append(Episode(model, query.request, run_call, query.episode.guards, query.episode.tool_lock))
    run_rollouts(episodes)
    return [
        Answer(error=episode.error) if episode.error else _answer_of(episode.replies, episode.added)
        for episode in episodes
    ]


def _answer_tasks(model: ChatModel, queries: Sequence[Query]) -> list[Answer]:
    attempts = []
    for query in queries:
        assert query.case.task and query.tasks
        attempts.append(Attempt(query.case.task, model, query.tasks, query.request.temperature, query.request.seed))
    run_attempts(attempts)
    answers = []
    for attempt in attempts:
        if attempt.outcome:
            answers.append(replace(_answer_of(attempt.replies, attempt.outcome.messages), outcome=attempt.outcome))
        else:
            answers.append(Answer(error=attempt.error))
    return answers


def _answer_of(replies: Sequence[Reply], messages: Sequence[Message]) -> Answer:
    results = tuple(message.content for message in messages if isinstance(message, ToolResult))
    return Answer(tuple(replies), results, usage=_total_usage([reply.usage for reply in replies]))


def _run_call(case: Case, toolbox: Toolbox, call: ToolCall) -> str:
    call = CallMatcher(case.rules, case.prompt.tools, ()).normalize(call)
    return invalid_call_result(call, case.prompt.tools) or toolbox.run(call.name, call.arguments)


def _total_usage(usages: Sequence[Usage]) -> Usage:
    """Returns the total seconds and tokens of an episode's turns. A total is None if any turn did not report it."""
    columns = {name: [getattr(usage, name) for usage in usages] for name in ("seconds", "tokens", "output_tokens")}
    return Usage(**{name: sum(values) for name, values in columns.items() if None not in values})
