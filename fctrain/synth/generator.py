"""Generates conversations by filling in a phrasebook's templates. It needs no model.

The `demo` data source is made here, and stored runs hold a fingerprint of its rows. So the order of the random draws
must not change.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult, ToolSpec, User
from fctrain.console import log
from fctrain.data.audit.repair import coerce_to_schema
from fctrain.data.language import SENTENCES, joined
from fctrain.errors import FctrainError, RowError
from fctrain.synth.kinds import KIND_WEIGHTS, UNAVAILABLE, ConversationKind
from fctrain.synth.negatives import rejected_call
from fctrain.synth.phrasebook import CallRound, InjectedFailure, Phrasebook, RequestTemplate, Scenario
from fctrain.synth.scenarios import default_scenarios, ends_in_reply, kind_of, missing_part, opens_with_question
from fctrain.synth.slots import Slots, Split, entries_for_split
from fctrain.tools.arithmetic import evaluate_arithmetic
from fctrain.tools.failures import TIMED_OUT
from fctrain.tools.toolbox import Toolbox, ToolError

T = TypeVar("T")


@dataclass
class PhrasebookGenerator:
    """Writes conversations by filling a phrasebook's templates with random values.

    `scenarios` chooses outlines, which say what the user asks for, and `generate` turns each into a conversation.
    """

    book: Phrasebook
    tools: tuple[ToolSpec, ...]
    rng: random.Random
    split: Split | None = None
    toolbox: Toolbox | None = None  # if given, the tools really run; otherwise the phrasebook supplies their results
    thoughts: bool = False
    _phrasings: dict[str, Iterator[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sentences = SENTENCES[self.book.language]
        self.schemas = {tool.name: tool.parameters for tool in self.tools}
        self.tools_with_results = self.schemas.keys() if self.toolbox else self.book.results.keys()

    def scenarios(self, kinds: Collection[ConversationKind]) -> Iterator[Scenario]:
        """Returns an endless, shuffled stream of conversation outlines of the given kinds, to pass to `generate`.

        A phrasebook that lists its own scenarios sets the mix with their weights. Otherwise `KIND_WEIGHTS` sets it.
        """
        separate = self._separate_scenarios(kinds)
        return self._joined(separate) if self.book.unrelated else separate

    def _joined(self, scenarios: Iterator[Scenario]) -> Iterator[Scenario]:
        """Joins two or three scenarios of the stream in the fraction `unrelated` of the conversations, where it can."""
        following = next(scenarios)
        while True:
            wanted = self.rng.choice([2, 3]) if self.rng.random() < self.book.unrelated else 1
            group = [following]
            following = next(scenarios)
            while len(group) < wanted and self._may_follow(group[-1], following):
                group.append(following)
                following = next(scenarios)
            yield group[-1].model_copy(update={"earlier": tuple(group[:-1])})

    def _may_follow(self, first: Scenario, second: Scenario) -> bool:
        return ends_in_reply(first, self.book, self.tools_with_results) and not opens_with_question(second, self.book)

    def _separate_scenarios(self, kinds: Collection[ConversationKind]) -> Iterator[Scenario]:
        usable = self._usable_scenarios(kinds)
        if not usable:
            raise FctrainError(f"The phrasebook has no request that makes a conversation of kind {', '.join(kinds)}.")
        if self.book.scenarios:
            return self._shuffled_forever([scenario for scenario in usable for _ in range(scenario.weight)])
        by_kind = {kind: [scenario for scenario in usable if kind_of(scenario, self.book) == kind] for kind in kinds}
        if absent := [kind for kind in kinds if not by_kind[kind]]:
            log.info("The phrasebook has no request for these kinds: %s.", ", ".join(absent))
        streams = {kind: self._shuffled_forever(scenarios) for kind, scenarios in by_kind.items() if scenarios}
        weighted_kinds = [kind for kind in streams for _ in range(KIND_WEIGHTS[kind])]
        return (next(streams[kind]) for kind in self._shuffled_forever(weighted_kinds))

    def generate(self, scenario: Scenario) -> Conversation:
        """Writes one conversation that follows the scenario's outline, with random phrasings and values.

        Raises RowError if this draw is unusable, for example because a tool fails on those values.
        """
        messages = [message for part in (*scenario.earlier, scenario) for message in self._messages(part)]
        last = self.book.requests[scenario.requests[-1]]
        reply_is_optional = last.steps and not last.compute and scenario.trouble != "give_up"
        skips_reply = reply_is_optional and self.rng.random() >= self.book.answered
        if skips_reply or isinstance(messages[-1], ToolResult):
            # The conversation ends at its last call.
            while not (isinstance(messages[-1], Assistant) and messages[-1].calls):
                messages.pop()
        return Conversation(tuple(messages), self.tools)

    def _messages(self, scenario: Scenario) -> list[Message]:
        """Returns one scenario's requests and their answers, with values of its own."""
        if scenario.together:
            return self._parallel_exchange(scenario.requests)
        messages: list[Message] = []
        slots = self._new_slots()
        for number, name in enumerate(scenario.requests, 1):
            failure = scenario.trouble if number == len(scenario.requests) else None
            messages.append(self._user_turn(name, slots))
            messages += self._answer(self.book.requests[name], slots, failure)
        return messages

    def _usable_scenarios(self, kinds: Collection[ConversationKind]) -> list[Scenario]:
        """Returns the scenarios of these kinds, except those that need a reply or result that the phrasebook lacks."""
        usable, missing = [], set()
        for scenario in self.book.scenarios or default_scenarios(self.book):
            if kind_of(scenario, self.book) not in kinds:
                continue
            if part := missing_part(scenario, self.book, self.tools_with_results):
                missing.add(part)
            else:
                usable.append(scenario)
        if missing:
            log.warning("Some conversations cannot be made, as the phrasebook lacks %s.", ", ".join(sorted(missing)))
        return usable

    def _new_slots(self) -> Slots:
        return Slots(self.book, self.split, self.rng)

    def _shuffled_forever(self, items: list[T]) -> Iterator[T]:
        """Yields all items in a random order, again and again, so that even a small data set covers them evenly."""
        while True:
            yield from self.rng.sample(items, len(items))

    def _choose(self, texts: Sequence[str]) -> str:
        # `rng.choice` would use up random bits even for one text, which would change all later rows.
        return texts[0] if len(texts) == 1 else self.rng.choice(texts)

    def _user_turn(self, name: str, slots: Slots) -> User:
        """Returns a user message for the phrasebook's request `name`: its next phrasing, filled from `slots`."""
        if name not in self._phrasings:
            phrasings = entries_for_split(self.book.requests[name].say, self.split, f"{name}.say")
            self._phrasings[name] = self._shuffled_forever(phrasings)
        text = slots.text(next(self._phrasings[name]))
        if twin := self.book.requests[name].extends:
            text = self._user_turn(twin, slots).content + self.sentences.space + text
        return User(text)

    def _answer(
        self, request: RequestTemplate, slots: Slots, failure: InjectedFailure | None = None
    ) -> Iterator[Message]:
        """Yields the calls, tool results and reply that answer one of the phrasebook's requests.

        `failure` makes the first call fail in that way, to teach recovery. The messages end early at a call whose tool
        can neither be run nor has a result in the phrasebook.
        """
        for index, calls in enumerate(request.steps):
            turn = self._call_turn(calls, slots, thought=request.thought if index == 0 else None)
            if failure and index == 0:
                yield from self._failed_attempt(turn, failure)
                if failure == "give_up":
                    yield Assistant(self._choose(self.sentences.apologies))
                    return
                if failure == "switch":
                    yield from self._answer(self.book.requests[str(request.fallback)], slots)
                    return
            yield turn
            if not all(call.name in self.tools_with_results for call in turn.calls):
                return
            results = [self._result(call) for call in turn.calls]
            yield from map(ToolResult, results)
            slots["results"] = [strict_json.loads(result) for result in results]
            slots["result"] = slots["results"][0]
        for name, formula in request.compute.items():
            try:
                slots[name] = evaluate_arithmetic(slots.text(formula))
            except ToolError as error:
                raise RowError("not_computable", f"{slots.text(formula)}: {error}") from error
        if request.reply:
            yield Assistant(slots.text(self._choose(request.reply)))

    def _call_turn(self, templates: CallRound, slots: Slots, thought: str | None) -> Assistant:
        """Returns an assistant turn whose calls are the `templates`, filled with values from `slots`.

        Raises RowError if a call uses a value that no earlier message gave, which would teach the model to invent it.
        """
        mentioned = set(slots)
        calls = tuple(
            ToolCall.of(name, coerce_to_schema(slots.fill(arguments or {}), self.schemas[name]))
            for template in templates
            for name, arguments in template.items()
        )
        if unmentioned := slots.keys() - mentioned:
            message = f"{calls[0]} uses {{{min(unmentioned)}}}, which one of its phrasings lacks"
            raise RowError("ungrounded_argument", message)
        if self.thoughts and thought:
            return Assistant(slots.text(thought), calls)
        return self._with_default_thought(calls)

    def _with_default_thought(self, calls: tuple[ToolCall, ...]) -> Assistant:
        """Returns an assistant turn with these calls. If `self.thoughts` is set, its text names their tools."""
        names = ", ".join(dict.fromkeys(call.name for call in calls))
        return Assistant(self.sentences.thought.format(tools=names) if self.thoughts else "", calls)

    def _result(self, call: ToolCall) -> str:
        """Returns a call's result as JSON: the real one if there is a toolbox, or else one from the phrasebook."""
        if not self.toolbox:
            slots = self._new_slots()
            slots["arguments"] = call.arguments
            return strict_json.dumps(slots.fill(self.book.results[call.name]))
        result = self.toolbox.run(call.name, call.arguments)
        match strict_json.loads(result):
            case {"error": {"type": str(), "message": str(message), "retryable": bool()}}:
                raise RowError("tool_failed", f"{call}: {message}")
        return result

    def _failed_attempt(self, turn: Assistant, failure: InjectedFailure) -> tuple[Assistant, ToolResult]:
        """Returns a failing version of the turn and its error result, to open a conversation that teaches recovery.

        With `bad_argument` the call is corrupted. Otherwise the call is right, and the tool times out or is down.
        """
        if failure == "bad_argument":
            return rejected_call(turn, self.tools, self.rng)
        return turn, ToolResult(TIMED_OUT if failure == "timeout" else UNAVAILABLE)

    def _parallel_exchange(self, names: list[str]) -> list[Message]:
        """Returns messages in which the user makes the named requests at once, and is answered by parallel calls."""
        text = ""
        answers = []  # for each request: its call turn, then its results and reply if it has them
        for name in names:
            slots = self._new_slots()
            request = self._user_turn(name, slots).content
            text = joined(text, self._choose(self.sentences.joiners), request) if text else request
            answers.append(list(self._answer(self.book.requests[name], slots)))
        calls = tuple(call for answer in answers for call in Conversation(tuple(answer)).calls())
        if len(set(calls)) < len(calls):
            raise RowError("duplicate", "the parallel calls are the same")
        messages: list[Message] = [User(text), self._with_default_thought(calls)]
        all_have_replies = all(len(answer) > 1 and isinstance(answer[-1], Assistant) for answer in answers)
        if all_have_replies:
            messages += [result for answer in answers for result in answer[1:-1]]
            messages.append(Assistant(self.sentences.space.join(answer[-1].content for answer in answers)))
        return messages
