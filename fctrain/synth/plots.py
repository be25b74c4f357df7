"""Which conversations a phrasebook's requests can make, and of what kind each is."""

from collections.abc import Container, Iterator
from itertools import combinations_with_replacement

from fctrain.errors import FctrainError
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.phrasebook import Phrasebook, Plot, Trouble


def derived_plots(book: Phrasebook) -> Iterator[Plot]:
    for name in book.requests:
        yield Plot(requests=_chain(book, name))
    simple = {name: r for name, r in book.requests.items() if len(r.tools()) == 1 and not r.after and not r.compute}
    for pair in combinations_with_replacement(simple, 2):
        yield Plot(requests=list(pair), together=True)
    for name, request in simple.items():
        troubles: list[Trouble] = ["timeout", "bad_argument", "switch" if request.fallback else "give_up"]
        yield from (Plot(requests=[name], trouble=trouble) for trouble in troubles)


def _chain(book: Phrasebook, name: str) -> list[str]:
    chain = [name]
    while earlier := book.requests[chain[0]].after:
        if earlier in chain:
            raise FctrainError(f"In the phrasebook, the request {earlier} comes after itself.")
        chain.insert(0, earlier)
    return chain


def kind_of(plot: Plot, book: Phrasebook) -> ConversationKind:
    requests = [book.requests[name] for name in plot.requests]
    last = requests[-1]
    if plot.trouble:
        return ConversationKind.RECOVERY
    if last.compute:
        return ConversationKind.COMPUTE
    if len(last.steps) > 1:
        return ConversationKind.DEPENDENT
    if plot.together or len(last.tools()) > 1:
        return ConversationKind.PARALLEL
    if len(requests) > 1:
        return ConversationKind.FOLLOW_UP if requests[-2].steps else ConversationKind.ASK_BACK
    if last.steps:
        return ConversationKind.CALL
    is_followed = any(other.after == plot.requests[0] for other in book.requests.values())
    return (
        ConversationKind.ASK_BACK
        if is_followed or last.reply[0].rstrip().endswith(("?", "？"))
        else ConversationKind.DECLINE
    )


def lack_of(plot: Plot, book: Phrasebook, answerable: Container[str]) -> str | None:
    """What the plot needs and the phrasebook does not give. A conversation may end at its last call, with no result."""
    requests = {name: book.requests[name] for name in plot.requests}
    last = requests[plot.requests[-1]]
    if plot.together and any(len(request.steps) != 1 for request in requests.values()):
        return "one step in each request that is asked together"
    if plot.trouble and not (last.steps and len(last.steps[0]) == 1 and (last.fallback or plot.trouble != "switch")):
        return f"one first call in {plot.requests[-1]}, and a fallback if it is to switch"
    for name, request in requests.items():
        finishes = not plot.together and (request is not last or bool(request.compute))
        if finishes and not request.reply:
            return f"a reply for {name}"
        needed = [tool for step in request.steps[: None if finishes else -1] for call in step for tool in call]
        if tool := next((tool for tool in needed if tool not in answerable), None):
            return f"results.{tool}"
    return None
