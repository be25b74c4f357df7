"""Generates conversations with a teacher model, from the tools' schemas alone.

First the teacher plays the user, and writes a request for a given kind of conversation and a given tool. Then it plays
the assistant in the agent's loop, without being told which kind or tool was meant. The conversation is kept only if the
assistant does what the request was written for.
"""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Malformed
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.chat.model import ChatModel, Request
from fctrain.data.audit.warnings import ungrounded
from fctrain.data.language import Language, language_of
from fctrain.errors import RowError
from fctrain.rollout.episode import Episode, run_episode
from fctrain.rollout.guards import Guards, StopReason
from fctrain.synth import prompts
from fctrain.synth.kinds import UNAVAILABLE, ConversationKind
from fctrain.synth.negatives import rejected_call
from fctrain.tools.failures import TIMED_OUT
from fctrain.tools.schema import find_tool
from fctrain.tools.toolbox import Toolbox
from fctrain.verify.notation import CallAsText
from fctrain.verify.verdict import judge

MAX_TOOLS = 20  # the most that one conversation offers
# A malformed call drops the conversation, so it is not retried. There is no tool timeout, because making up a result
# is a request to the teacher, which has its own.
GUARDS = Guards(max_turns=5, retry_malformed=False, tool_timeout=None, max_parallel_calls=1)

_DECLINING = re.compile(
    r"sorry|unable|cannot|not able|no tool|n['’]t\b|do not have|抱歉|无法|不能|没有|不支持", re.IGNORECASE
)
# Numbers that a request can imply without digits, as in "double it" or "in hours".
_IMPLIED_NUMBERS = (2, 3, 4, 7, 10, 12, 24, 60, 100, 1000)


@dataclass(frozen=True)
class TeacherGenerator:
    """Has a teacher model write conversations. It keeps no state, so several threads can use it at once."""

    model: ChatModel
    tools: tuple[ToolSpec, ...]
    language: Language
    toolbox: Toolbox | None = None  # if given, the tools really run; otherwise the teacher makes up their results
    thoughts: bool = False
    system: str = ""

    def generate(self, kind: ConversationKind, seed: str) -> Conversation:
        """Has the teacher write one conversation of the given kind. Raises RowError if its output fails a check."""
        rng = random.Random(seed)
        offered = rng.sample(self.tools, MAX_TOOLS) if len(self.tools) > MAX_TOOLS else self.tools
        dialogue = _Dialogue(self, tuple(offered), rng)
        conversation = Conversation(tuple(dialogue.write(kind)), dialogue.tools)
        if invented := next(ungrounded(conversation), None):
            raise RowError("ungrounded_argument", f"nothing before the call mentions {invented}")
        return conversation


@dataclass
class _Dialogue:
    """The state of one conversation while the teacher writes it."""

    teacher: TeacherGenerator
    tools: tuple[ToolSpec, ...]
    rng: random.Random
    calls_run: set[ToolCall] = field(default_factory=set)

    def write(self, kind: ConversationKind) -> list[Message]:
        """Has the teacher write one conversation's messages. Raises RowError if they are not of the given kind."""
        candidates = list(self.tools)
        if kind == ConversationKind.ASK_BACK:
            candidates = [tool for tool in candidates if tool.parameters.get("required")]
        _expect(candidates, "no tool has a required argument to ask for")
        tool = self.rng.choice(candidates)
        other = self.rng.choice(self.tools)
        parameter = self.rng.choice(tool.parameters.get("required") or [""])
        task = prompts.OPENINGS.get(kind, prompts.OPENINGS[ConversationKind.CALL])
        messages: list[Message] = [self._user_turn(task.format(tool=tool.name, other=other.name, parameter=parameter))]
        if kind == ConversationKind.RECOVERY:
            return self._recovery(messages, tool)

        messages += self._answer(messages)
        if kind in (ConversationKind.DECLINE, ConversationKind.ASK_BACK):
            _expect(not _call_rounds(messages), "the teacher called a tool where words were due")
        if kind == ConversationKind.DECLINE:
            _expect(_DECLINING.search(messages[-1].content), "the teacher did not say that it cannot help")
            return messages
        if kind == ConversationKind.ASK_BACK:
            _expect(re.search("[?？]|请|please", messages[-1].content, re.IGNORECASE), "the teacher did not ask back")
            task = prompts.ANSWER_QUESTION.format(transcript=_transcript(messages), parameter=parameter)
            messages.append(self._user_turn(task))
            messages += self._answer(messages)

        rounds = _call_rounds(messages)
        expected = sorted([tool.name, other.name] if kind == ConversationKind.PARALLEL else [tool.name])
        _expect(rounds and sorted(call.name for call in rounds[0]) == expected, f"the teacher did not call {expected}")
        if kind == ConversationKind.DEPENDENT:
            _expect(_uses_earlier_result(messages), "no later call uses a value from a result")
        if kind == ConversationKind.COMPUTE:
            # A second round of calls means that a tool did the arithmetic.
            is_computed = len(rounds) > 1 or _arithmetic_is_right(messages)
            _expect(is_computed, "the answer has no number that one sum on the result gives")
        if kind == ConversationKind.FOLLOW_UP:
            messages.append(self._user_turn(prompts.FOLLOW_UP.format(transcript=_transcript(messages))))
            messages += self._answer(messages)
            _expect(len(_call_rounds(messages)) > len(rounds), "the teacher called no tool for the follow-up")
        return messages

    def _recovery(self, messages: list[Message], tool: ToolSpec) -> list[Message]:
        """Returns `messages` continued by a call to `tool` that is made to fail, and the teacher's reaction to that.

        Raises RowError unless the teacher retries after a timeout or invalid arguments, and leaves a tool that is down.
        """
        [reply] = self.teacher.model.reply([Request(self._assistant_prompt(messages))])
        turn = reply.turn
        if isinstance(turn, Malformed):
            raise RowError("malformed", turn.reason)
        _expect([call.name for call in turn.calls] == [tool.name], f"the teacher did not call {tool.name} once")
        turn = self._clean_turn(messages, turn)
        [first_call] = turn.calls
        self._validate(first_call)
        error = self.rng.choice([TIMED_OUT, UNAVAILABLE, None])  # None stands for invalid arguments
        failed_attempt = (turn, ToolResult(error)) if error else rejected_call(turn, self.tools, self.rng)
        rest = self._answer([*messages, *failed_attempt])
        later_calls = Conversation(tuple(rest)).calls()
        if error == UNAVAILABLE:
            _expect(all(call.name != tool.name for call in later_calls), "the teacher retried a tool that is down")
        else:
            _expect(later_calls == [first_call], "the teacher did not make the call again")
        return [*messages, *failed_attempt, *rest]

    def _assistant_prompt(self, messages: Sequence[Message]) -> Conversation:
        """Adds a system prompt that tells the teacher how to play the assistant. It is not saved in the row."""
        instructions = prompts.ASSISTANT.format(language=prompts.LANGUAGES[self.teacher.language])
        return Conversation((System(f"{self.teacher.system}\n\n{instructions}".strip()), *messages), self.tools)

    def _answer(self, messages: Sequence[Message]) -> list[Message]:
        """Runs the teacher in the agent's loop until it answers in words, and returns the messages that this adds."""
        episode = Episode(self.teacher.model, Request(self._assistant_prompt(messages)), self._run_call, GUARDS)
        run_episode(episode)
        if any(isinstance(reply.turn, CallAsText) for reply in episode.replies):
            raise RowError("call_as_text", "the teacher wrote a call as text; does its server parse tool calls?")
        if episode.stop_reason != StopReason.ANSWERED:
            raise RowError(str(episode.stop_reason), f"the teacher's answer ended as {episode.stop_reason}")
        added: list[Message] = []
        for message in episode.added:
            added.append(self._clean_turn([*messages, *added], message) if isinstance(message, Assistant) else message)
        return added

    def _clean_turn(self, history: Sequence[Message], turn: Assistant) -> Assistant:
        """Returns a turn that the teacher wrote, in the form in which it is saved for training.

        Text beside calls is dropped, or with `thoughts` on, replaced by a one-sentence reason that the teacher is asked
        for. A reply without calls raises RowError if it is in the wrong language.
        """
        text = ""
        if not turn.calls:
            text = self._check_language(turn.content.strip())
        elif self.teacher.thoughts:
            calls = ", ".join(map(str, turn.calls))
            text = self._complete(prompts.THOUGHT, transcript=_transcript(history), calls=calls)
        return Assistant(text, turn.calls, server_fields=turn.server_fields)

    def _validate(self, call: ToolCall) -> None:
        verdict = judge(Assistant("", (call,)), self.tools)
        if verdict.failure:
            raise RowError(verdict.failure, verdict.message)

    def _run_call(self, call: ToolCall) -> str:
        """Returns the result of a call: the real one if there is a toolbox, or else one that the teacher makes up."""
        self._validate(call)
        _expect(call not in self.calls_run, "the teacher repeated a call")
        self.calls_run.add(call)
        if self.teacher.toolbox:
            return self.teacher.toolbox.run(call.name, call.arguments)
        tool = find_tool(self.tools, call.name)
        assert tool, "a validated call names an offered tool"
        text = self._complete(prompts.RESULT, tool=tool.definition_json, call=call)
        code_block = re.search(r"^```\w*(.*?)```$", text, re.DOTALL | re.MULTILINE)
        result = strict_json.parsed(code_block[1] if code_block else text)
        if not isinstance(result, dict | list):
            raise RowError("result_not_json", "the result that the teacher made up is not a JSON object")
        return strict_json.dumps(result)

    def _user_turn(self, task: str) -> User:
        """Has the teacher write the user message that `task` describes, and strips any "User:" label or quotes."""
        definitions = "\n".join(tool.definition_json for tool in self.tools)
        text = self._complete(prompts.USER, tools=definitions, task=task, voice=self.rng.choice(prompts.VOICES))
        text = re.sub(r"^(user|用户)\s*[:：]\s*", "", text, flags=re.IGNORECASE)
        if quoted := re.fullmatch('["“]([^"“”]*)["”]', text):
            text = quoted[1]
        # A name such as `translate` is also an ordinary word, so only names that look like code count.
        names_a_tool = any(re.search("[_.]|[a-z][A-Z]", tool.name) and tool.name in text for tool in self.tools)
        _expect(text and not names_a_tool, "the request is empty, or names a tool")
        return User(self._check_language(text))

    def _complete(self, template: str, **parts: object) -> str:
        """Fills a prompt template with `parts`, and returns the teacher's reply, at temperature 1 and with no tools."""
        prompt = User(template.format(language=prompts.LANGUAGES[self.teacher.language], **parts))
        request = Request(Conversation((prompt,)), temperature=1.0, seed=str(self.rng.random()))
        [reply] = self.teacher.model.reply([request])
        if isinstance(reply.turn, Malformed):
            raise RowError("malformed", reply.turn.reason)
        return reply.turn.content.strip()

    def _check_language(self, text: str) -> str:
        """Returns the text, or raises RowError if it is in the wrong language."""
        # One or two ASCII words, such as an order number given in answer to a question, are in no language.
        has_no_language = not text.strip() or (text.isascii() and len(text.split()) <= 2)
        if not has_no_language and language_of(text) != self.teacher.language:
            raise RowError("wrong_language", f"{text[:60]!r} is not in {prompts.LANGUAGES[self.teacher.language]}")
        return text


def _expect(condition: object, message: str) -> None:
    """Raises RowError unless the condition holds, to drop a conversation in which the teacher left its task."""
    if not condition:
        raise RowError("off_script", message)


def _call_rounds(messages: Sequence[Message]) -> list[tuple[ToolCall, ...]]:
    return [message.calls for message in messages if isinstance(message, Assistant) and message.calls]


def _uses_earlier_result(messages: Sequence[Message]) -> bool:
    """Whether a later call depends on the first: it passes a word that is in the first result but not the request."""
    request = searchable(messages[:1])
    first_result = searchable([message for message in messages[:3] if isinstance(message, ToolResult)])
    values = scalars([call.arguments for calls in _call_rounds(messages)[1:] for call in calls])
    words = (word for value in values for word in re.findall(r"\w+", value))
    return any(mentions(first_result, word) and not mentions(request, word) for word in words)


def _arithmetic_is_right(messages: Sequence[Message]) -> bool:
    """Whether the final reply computes something from a tool's result, and gets it right, as far as can be told.

    It must state a new number, and each new one must be one arithmetic operation away from a number in a result.
    """
    known = _numbers_in(messages[:-1])
    derivable = []
    for number in _numbers_in([message for message in messages if isinstance(message, ToolResult)]):
        for other in (*known, *_IMPLIED_NUMBERS):
            derivable += [number + other, abs(number - other), number * other, number * other / 100]
            derivable += [number / other if other else 0, other / number if number else 0]
    new = _numbers_in(messages[-1:]) - known - set(_IMPLIED_NUMBERS)
    return bool(new) and all(any(math.isclose(stated, right, rel_tol=0.005) for right in derivable) for stated in new)


def _numbers_in(messages: Sequence[Message]) -> set[float]:
    return set(map(float, re.findall(r"\d+(?:\.\d+)?", searchable(messages))))


def _transcript(messages: Sequence[Message]) -> str:
    """Formats the messages as plain text, one to a line, for quoting in a prompt."""

    def line(message: Message) -> str:
        calls = "; ".join(map(str, message.calls)) if isinstance(message, Assistant) else ""
        return f"{type(message).__name__}: {calls or message.content}"

    return "\n".join(map(line, messages))
