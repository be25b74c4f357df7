"""An ask is one call with the words that ask for it. Drills are made of asks, so only a clear one is ever taken."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolSpec, User
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.data.audit.warnings import ungrounded
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.tools.schema import find_tool
from fctrain.tools.similarity import content_words, subject

_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?=[A-Z])|(?<=[。？！；])")
_CONNECTIVE = re.compile(
    r"^(?:and )?(?:first(?:ly)?|second(?:ly)?|then|next|after that|afterwards?|also|additionally|furthermore|finally"
    r"|moreover|lastly|sure|yes),? |^(?:首先|然后|接着|另外|还有|最后|好的|当然)，?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Ask:
    text: str
    call: ToolCall
    tool: ToolSpec

    def messages(self) -> tuple[Message, ...]:
        return User(self.text), Assistant("", (self.call,))


def is_bare(row: Conversation) -> bool:
    """Whether the row is a request and its calls, with no result or reply."""
    match row.messages[len(row.preamble) :]:
        case (User(), Assistant("", calls, True)):
            return bool(calls)
    return False


def asks_in(row: Conversation) -> list[Ask]:
    """Those of the row's first calls whose words can be told apart from the others', and give all their values."""
    match row.messages[len(row.preamble) :]:
        case (User(request), Assistant("", calls, True), *rest) if calls:
            pass
        case (User(first), Assistant(question, ()), User(details), Assistant("", calls, True), *rest) if (
            calls and re.search("[?？]", question)
        ):
            request = joined(first, SENTENCES[language_of(first)].space, _standing_alone(details))
        case _:
            return []
    tools = [tool for call in calls if (tool := find_tool(row.tools, call.name))]
    if len(tools) < len(calls) or goes_on_calling(rest):
        return []
    found = [Ask(request, calls[0], tools[0])] if len(calls) == 1 else _told_apart(request, calls, tools)
    return [ask for ask in found if not any(ungrounded(Conversation(ask.messages())))]


def goes_on_calling(rest: Sequence[Message]) -> bool:
    following = next((message for message in rest if isinstance(message, User | Assistant)), None)
    return isinstance(following, Assistant) and bool(following.calls)


def _told_apart(request: str, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> Iterator[Ask]:
    """A call's words run from the sentence that is most about it to the next call's, but for those about another."""
    sentences = [sentence for sentence in _SENTENCE_END.split(request) if sentence.strip()]

    def fit(sentence: str, call: ToolCall, tool: ToolSpec) -> int:
        values = sum(mentions(searchable((), sentence), value) for value in scalars(call.arguments))
        shared = len(content_words(sentence) & subject(tool))
        return shared and shared + values

    fits = [[fit(sentence, call, tool) for sentence in sentences] for call, tool in zip(calls, tools, strict=True)]
    if not sentences or not all(map(any, fits)):  # that call may be asked for anywhere
        return
    starts = [own.index(max(own)) for own in fits]
    best = [max(column) for column in zip(*fits, strict=True)]
    for call, tool, start, fitting in zip(calls, tools, starts, fits, strict=True):
        if starts.count(start) == 1:
            stop = min((other for other in starts if other > start), default=len(sentences))
            places = range(0 if start == min(starts) else start, stop)
            own = [sentences[place] for place in places if place == start or fitting[place] == best[place]]
            yield Ask(SENTENCES[language_of(request)].space.join(map(_standing_alone, own)), call, tool)


def _standing_alone(sentence: str) -> str:
    rest = _CONNECTIVE.sub("", sentence.strip())
    return rest[:1].upper() + rest[1:] if rest != sentence.strip() else rest
