"""Conversations from a phrasebook, with no model."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolResult, ToolSpec, User
from fctrain.console import log
from fctrain.data.audit.repair import coerce_to_schema
from fctrain.data.language import SENTENCES, joined
from fctrain.errors import FctrainError, RowError
from fctrain.synth.kinds import SHARES, UNAVAILABLE, ConversationKind
from fctrain.synth.negatives import near_misses
from fctrain.synth.phrasebook import Phrasebook, Plot, Request, Step, Trouble
from fctrain.synth.plots import derived_plots, kind_of, lack_of
from fctrain.synth.slots import Slots, Split, share_of
from fctrain.tools.arithmetic import evaluate_arithmetic
from fctrain.tools.failures import TIMED_OUT
from fctrain.tools.toolbox import Toolbox, ToolError, invalid_call_result

T = TypeVar("T")


@dataclass
class Author:
    book: Phrasebook
    tools: tuple[ToolSpec, ...]
    rng: random.Random
    split: Split | None = None
    toolbox: Toolbox | None = None  # runs the tools for their results
    thoughts: bool = False
    _phrasings: dict[str, Iterator[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.sentences = SENTENCES[self.book.language]
        self.schemas = {tool.name: tool.parameters for tool in self.tools}
        self.answerable = self.schemas.keys() if self.toolbox else self.book.results.keys()

    def plots(self, kinds: Collection[ConversationKind]) -> Iterator[Plot]:
        """An endless stream. Plots and phrasings are dealt like cards, so that even a few rows cover them evenly."""
        by_kind: dict[ConversationKind, list[Plot]] = {kind: [] for kind in kinds}
        lacks = set()
        for plot in self.book.plots or derived_plots(self.book):
            if (kind := kind_of(plot, self.book)) in kinds:
                lacks.add(lack := lack_of(plot, self.book, self.answerable))
                by_kind[kind] += [] if lack else [plot] * plot.weight
        if missing := sorted(filter(None, lacks)):
            log.warning("Some conversations cannot be made, as the phrasebook lacks %s.", ", ".join(missing))
        if not any(by_kind.values()):
            raise FctrainError(f"The phrasebook has no request that makes a conversation of kind {', '.join(kinds)}.")
        if self.book.plots:
            return self._deck(
                [p for p in self.book.plots for _ in range(p.weight) if p in by_kind.get(kind_of(p, self.book), ())]
            )
        if absent := [kind for kind in kinds if not by_kind[kind]]:
            log.info("The phrasebook has no request for these kinds: %s.", ", ".join(absent))
        decks = {kind: self._deck(plots) for kind, plots in by_kind.items() if plots}
        return (next(decks[kind]) for kind in self._deck([kind for kind in decks for _ in range(SHARES[kind])]))

    def write(self, plot: Plot) -> Conversation:
        """Raises RowError for a conversation that did not come off."""
        messages: list[Message] = []
        if plot.together:
            messages += self._together(plot.requests)
        else:
            slots = self._slots()
            for number, name in enumerate(plot.requests, 1):
                messages.append(self._ask(name, slots))
                messages += self._answer(
                    self.book.requests[name], slots, plot.trouble if number == len(plot.requests) else None
                )
        last = self.book.requests[plot.requests[-1]]
        may_end_early = last.steps and not last.compute and plot.trouble != "give_up"
        if (may_end_early and self.rng.random() >= self.book.answered) or isinstance(messages[-1], ToolResult):
            while not (isinstance(messages[-1], Assistant) and messages[-1].calls):
                messages.pop()
        return Conversation(tuple(messages), self.tools)

    def _slots(self) -> Slots:
        return Slots(self.book, self.split, self.rng)

    def _deck(self, cards: list[T]) -> Iterator[T]:
        while True:
            yield from self.rng.sample(cards, len(cards))

    def _any_of(self, texts: Sequence[str]) -> str:
        return texts[0] if len(texts) == 1 else self.rng.choice(texts)

    def _ask(self, name: str, slots: Slots) -> User:
        if name not in self._phrasings:
            self._phrasings[name] = self._deck(share_of(self.book.requests[name].say, self.split, f"{name}.say"))
        return User(slots.text(next(self._phrasings[name])))

    def _answer(self, request: Request, slots: Slots, trouble: Trouble | None = None) -> Iterator[Message]:
        """The turns after the user's, as far as there are results and a reply for them."""
        for number, step in enumerate(request.steps):
            turn = self._turn(request, step, slots, is_first=not number)
            if trouble and not number:
                yield from self._mishap(turn, trouble)
                if trouble == "give_up":
                    yield Assistant(self._any_of(self.sentences.apologies))
                    return
                if trouble == "switch":
                    yield from self._answer(self.book.requests[str(request.fallback)], slots)
                    return
            yield turn
            if not all(call.name in self.answerable for call in turn.calls):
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
            yield Assistant(slots.text(self._any_of(request.reply)))

    def _turn(self, request: Request, step: Step, slots: Slots, *, is_first: bool) -> Assistant:
        known = set(slots)
        calls = tuple(
            ToolCall.of(name, coerce_to_schema(slots.fill(arguments or {}), self.schemas[name]))
            for call in step
            for name, arguments in call.items()
        )
        if unsaid := slots.keys() - known:
            raise RowError(
                "ungrounded_argument", f"{calls[0]} uses {{{min(unsaid)}}}, which one of its phrasings lacks"
            )
        if self.thoughts and request.thought and is_first:
            return Assistant(slots.text(request.thought), calls)
        return self._with_thought(calls)

    def _with_thought(self, calls: tuple[ToolCall, ...]) -> Assistant:
        names = ", ".join(dict.fromkeys(call.name for call in calls))
        return Assistant(self.sentences.thought.format(tools=names) if self.thoughts else "", calls)

    def _result(self, call: ToolCall) -> str:
        if not self.toolbox:
            slots = self._slots()
            slots["arguments"] = call.arguments
            return strict_json.dumps(slots.fill(self.book.results[call.name]))
        result = self.toolbox.run(call.name, call.arguments)
        match strict_json.loads(result):
            case {"error": {"type": str(), "message": str(message), "retryable": bool()}}:
                raise RowError("tool_failed", f"{call}: {message}")
        return result

    def _mishap(self, turn: Assistant, trouble: Trouble) -> tuple[Message, Message]:
        if trouble == "bad_argument":
            return spoiled(turn, self.tools, self.rng)
        return turn, ToolResult(TIMED_OUT if trouble == "timeout" else UNAVAILABLE)

    def _together(self, names: list[str]) -> list[Message]:
        asked, answers = "", []
        for name in names:
            slots = self._slots()
            request = self._ask(name, slots).content
            asked = joined(asked, self._any_of(self.sentences.joiners), request) if asked else request
            answers.append(list(self._answer(self.book.requests[name], slots)))
        calls = tuple(call for answer in answers for call in Conversation(tuple(answer)).calls())
        if len(set(calls)) < len(calls):
            raise RowError("duplicate", "the parallel calls are the same")
        messages: list[Message] = [User(asked), self._with_thought(calls)]
        if all(len(answer) > 1 and isinstance(answer[-1], Assistant) for answer in answers):
            messages += [result for answer in answers for result in answer[1:-1]]
            messages.append(Assistant(self.sentences.space.join(answer[-1].content for answer in answers)))
        return messages


def spoiled(turn: Assistant, tools: tuple[ToolSpec, ...], rng: random.Random) -> tuple[Message, Message]:
    """A turn's one call with a bad argument, which is not trained, and the executor's answer to it."""
    for _, miss in near_misses(Conversation((), tools), turn, rng):
        if miss.calls[0].name == turn.calls[0].name and (refusal := invalid_call_result(miss.calls[0], tools)):
            return replace(miss, trained=False), ToolResult(refusal)
    raise RowError("nothing_to_spoil", f"{turn.calls[0].name} takes any arguments")
