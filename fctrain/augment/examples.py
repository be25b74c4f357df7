"""Finds call examples in a conversation. A call example is one tool call with the words that ask for it.

New rows are built from these, and a wrong one would teach a wrong call. So a call is taken only if its words can be
separated from those of the other calls, and if they give all of its argument values.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolSpec, User
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.data.audit.warnings import ungrounded
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.tools.schema import find_tool
from fctrain.tools.similarity import content_words, subject

# The full stop of an initial or of a title such as "Dr." does not end a sentence.
_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+(?=[A-Z])|(?<=[。？！；])")
_CONNECTIVE = re.compile(
    r"^(?:and )?(?:first(?:ly)?|second(?:ly)?|then|next|after that|afterwards?|also|additionally|furthermore|finally"
    r"|moreover|lastly|sure|yes),? |^(?:首先|然后|接着|另外|还有|最后|好的|当然)，?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class CallExample:
    """A user's request, the one call that answers it, and the tool that is called."""

    request: str
    call: ToolCall
    tool: ToolSpec

    def messages(self) -> tuple[Message, ...]:
        return User(self.request), Assistant("", (self.call,))

    def as_row(self, source: Conversation) -> Conversation:
        """Returns this request and its call as a row that offers only that tool, with the system prompt of `source`."""
        return Conversation((*source.preamble, *self.messages()), (self.tool,))


def is_request_and_calls(row: Conversation) -> bool:
    """Whether the row is only one request and its calls, with no tool result or final reply."""
    match row.messages[len(row.preamble) :]:
        case (User(), Assistant("", calls, True)):
            return bool(calls)
    return False


def has_question(text: str) -> bool:
    return "?" in text or "？" in text


def calls_again(rest: Sequence[Message]) -> bool:
    """Whether the assistant calls more tools before the user speaks again, in the messages `rest` after a call."""
    following = next((message for message in rest if isinstance(message, User | Assistant)), None)
    return isinstance(following, Assistant) and bool(following.calls)


def examples_in(row: Conversation) -> list[CallExample]:
    """Returns each call in the row's first turn of tool calls, paired with the words of the request that ask for it.

    If the assistant first asks for details, the user's answer is joined to the request. A turn that starts a chain of
    calls gives no examples, because it answers only a part of the request.
    """
    match row.messages[len(row.preamble) :]:
        case (User(request), Assistant("", calls, True), *rest) if calls:
            pass
        case (User(first), Assistant(question, ()), User(details), Assistant("", calls, True), *rest) if (
            calls and has_question(question)
        ):
            request = joined(first, SENTENCES[language_of(first)].space, _without_connective(details))
        case _:
            return []
    tools = [tool for call in calls if (tool := find_tool(row.tools, call.name))]
    if len(tools) < len(calls) or calls_again(rest):
        return []
    found = [CallExample(request, calls[0], tools[0])] if len(calls) == 1 else _split_by_call(request, calls, tools)
    return [example for example in found if not any(ungrounded(Conversation(example.messages())))]


def _split_by_call(request: str, calls: Sequence[ToolCall], tools: Sequence[ToolSpec]) -> Iterator[CallExample]:
    """Splits a request that needs several tool calls into a shorter request for each call, made of its sentences.

    A call's part starts at the sentence that is most relevant to it. It takes the sentences up to the next call's
    start, except those that are more relevant to another call. Two calls that start at the same sentence are both left
    out.
    """
    sentences = [sentence for sentence in _SENTENCE_END.split(request) if sentence.strip()]
    scores = [_relevance(sentences, call, tool) for call, tool in zip(calls, tools, strict=True)]
    if not sentences or not all(map(any, scores)):  # A call that matches no sentence may be asked for in any of them.
        return
    starts = [call_scores.index(max(call_scores)) for call_scores in scores]
    best = [max(sentence_scores) for sentence_scores in zip(*scores, strict=True)]
    space = SENTENCES[language_of(request)].space
    for call, tool, start, call_scores in zip(calls, tools, starts, scores, strict=True):
        if starts.count(start) > 1:
            continue
        first = 0 if start == min(starts) else start  # The first call also takes any introduction.
        stop = min((other for other in starts if other > start), default=len(sentences))
        own = [sentences[index] for index in range(first, stop) if index == start or call_scores[index] == best[index]]
        yield CallExample(space.join(map(_without_connective, own)), call, tool)


def _relevance(sentences: Sequence[str], call: ToolCall, tool: ToolSpec) -> list[int]:
    """Scores how strongly each sentence of a request asks for `call`, so that sentences can be assigned to calls.

    The score counts the words that the sentence shares with the tool. If there are any, it also counts the call's
    argument values that the sentence mentions.
    """
    tool_words, values = subject(tool), list(scalars(call.arguments))
    scores = []
    for sentence in sentences:
        score = len(content_words(sentence) & tool_words)
        if score:
            text = searchable((), sentence)
            score += sum(mentions(text, value) for value in values)
        scores.append(score)
    return scores


def _without_connective(sentence: str) -> str:
    """Removes an opening word such as "Then" or "Also", so that a sentence can stand alone as a request."""
    rest = _CONNECTIVE.sub("", sentence.strip())
    return rest[:1].upper() + rest[1:] if rest != sentence.strip() else rest
