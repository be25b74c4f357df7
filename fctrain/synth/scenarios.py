"""Derives scenarios from a phrasebook. A scenario outlines one conversation: its requests, and whether a call fails."""

from collections.abc import Container, Iterator
from itertools import combinations_with_replacement

from fctrain.errors import FctrainError
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.phrasebook import InjectedFailure, Phrasebook, Scenario


def default_scenarios(book: Phrasebook) -> Iterator[Scenario]:
    """Yields the conversation outlines to use for a phrasebook that lists none of its own.

    Every request gets one. The requests that take a single call are also paired up to make parallel calls, and each of
    them is given failures to recover from.
    """
    for name in book.requests:
        yield Scenario(requests=_with_predecessors(book, name))
    single_call = {
        name: request
        for name, request in book.requests.items()
        if len(request.tool_names()) == 1 and not request.after and not request.compute
    }
    for pair in combinations_with_replacement(single_call, 2):
        yield Scenario(requests=list(pair), together=True)
    for name, request in single_call.items():
        failures: list[InjectedFailure] = ["timeout", "bad_argument", "switch" if request.fallback else "give_up"]
        for failure in failures:
            yield Scenario(requests=[name], trouble=failure)


def _with_predecessors(book: Phrasebook, name: str) -> list[str]:
    """Returns the names of the requests that must come before the request `name`, in order, and then `name` itself.

    In a phrasebook, a follow-up such as "And in Rome?" names the request that it follows under `after`.
    """
    chain = [name]
    while earlier := book.requests[chain[0]].after:
        if earlier in chain:
            raise FctrainError(f"In the phrasebook, the request {earlier} comes after itself.")
        chain.insert(0, earlier)
    return chain


def kind_of(scenario: Scenario, book: Phrasebook) -> ConversationKind:
    """Returns the kind of conversation, such as `parallel` or `decline`, that this outline of requests will produce."""
    requests = [book.requests[name] for name in scenario.requests]
    last = requests[-1]
    if scenario.trouble:
        return ConversationKind.RECOVERY
    if last.compute:
        return ConversationKind.COMPUTE
    if len(last.steps) > 1:
        return ConversationKind.DEPENDENT
    if scenario.together or len(last.tool_names()) > 1:
        return ConversationKind.PARALLEL
    if len(requests) > 1:
        return ConversationKind.FOLLOW_UP if requests[-2].steps else ConversationKind.ASK_BACK
    if last.steps:
        return ConversationKind.CALL
    is_followed = any(other.after == scenario.requests[0] for other in book.requests.values())
    if is_followed or last.reply[0].rstrip().endswith(("?", "？")):
        return ConversationKind.ASK_BACK
    return ConversationKind.DECLINE


def opens_with_question(scenario: Scenario, book: Phrasebook) -> bool:
    """Whether the assistant asks for something that the first request lacks, which an earlier request might supply."""
    return kind_of(Scenario(requests=scenario.requests[:1]), book) == ConversationKind.ASK_BACK


def ends_in_reply(scenario: Scenario, book: Phrasebook, tools_with_results: Container[str]) -> bool:
    """Whether the phrasebook can take this conversation to a final reply, after which the user can go on."""
    requests = [book.requests[name] for name in scenario.requests]
    has_results = all(tool in tools_with_results for request in requests for tool in request.tool_names())
    return has_results and not scenario.trouble and all(request.reply for request in requests)


def missing_part(scenario: Scenario, book: Phrasebook, tools_with_results: Container[str]) -> str | None:
    """Names what the phrasebook lacks to write this conversation, such as "a reply for weather", or returns None.

    `tools_with_results` names the tools that can be run or have a result in the phrasebook. A conversation may end at
    its last call, so that call needs neither a result nor a reply.
    """
    requests = {name: book.requests[name] for name in scenario.requests}
    last = requests[scenario.requests[-1]]
    if scenario.together and any(len(request.steps) != 1 for request in requests.values()):
        return "one step in each request that is asked together"
    if scenario.trouble:
        starts_with_one_call = bool(last.steps) and len(last.steps[0]) == 1
        if not starts_with_one_call or (scenario.trouble == "switch" and not last.fallback):
            return f"one first call in {scenario.requests[-1]}, and a fallback if it is to switch"
    for name, request in requests.items():
        needs_reply = not scenario.together and (request is not last or bool(request.compute))
        if needs_reply and not request.reply:
            return f"a reply for {name}"
        rounds_needing_results = request.steps if needs_reply else request.steps[:-1]
        for tool in (tool for calls in rounds_needing_results for call in calls for tool in call):
            if tool not in tools_with_results:
                return f"results.{tool}"
    return None
