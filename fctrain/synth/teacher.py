"""Conversations from a teacher model and the tools' schemas alone.

The teacher writes a request for a given kind and tool. Then, not told of either, it answers as the assistant in the
agent's loop. A conversation is kept only if the answer is what the request was written for.
"""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fctrain.agent.guards import Guards, StopReason
from fctrain.agent.loop import Episode, run_episodes
from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, System, ToolCall, ToolResult, ToolSpec, User
from fctrain.chat.dialect import Malformed
from fctrain.chat.mentions import mentions, scalars, searchable
from fctrain.chat.model import ChatModel, Request
from fctrain.data.audit.warnings import calls_as_text, ungrounded
from fctrain.data.language import Language, language_of
from fctrain.errors import RowError
from fctrain.synth import prompts
from fctrain.synth.kinds import UNAVAILABLE, ConversationKind
from fctrain.synth.offline import spoiled
from fctrain.tools.failures import TIMED_OUT
from fctrain.tools.schema import find_tool
from fctrain.tools.toolbox import Toolbox
from fctrain.verify.verdict import judge

MOST_TOOLS = 20  # offered in one conversation
# A teacher's mistake is not worth a second request, and its made-up results take a model's time.
GUARDS = Guards(retry_malformed=False, tool_timeout=None, max_parallel_calls=1)

_DECLINING = re.compile(
    r"sorry|unable|cannot|not able|no tool|n['’]t\b|do not have|抱歉|无法|不能|没有|不支持", re.IGNORECASE
)
_FACTORS = (2, 3, 4, 7, 10, 12, 24, 60, 100, 1000)  # that a request can give in words, or by its units


@dataclass(frozen=True)
class Teacher:
    model: ChatModel
    tools: tuple[ToolSpec, ...]
    language: Language
    toolbox: Toolbox | None = None  # runs the tools for their results; otherwise the teacher makes them up
    thoughts: bool = False
    system: str = ""

    def write(self, kind: ConversationKind, seed: str) -> Conversation:
        """Raises RowError for a conversation that did not come off."""
        rng = random.Random(seed)
        offered = rng.sample(self.tools, MOST_TOOLS) if len(self.tools) > MOST_TOOLS else self.tools
        scene = _Scene(self, tuple(offered), rng)
        conversation = Conversation(tuple(scene.play(kind)), scene.tools)
        if invented := next(ungrounded(conversation), None):
            raise RowError("ungrounded_argument", f"nothing before the call mentions {invented}")
        if calls_as_text(conversation):
            raise RowError("call_as_text", "the teacher wrote a call as text; does its server parse tool calls?")
        return conversation


@dataclass
class _Scene:
    teacher: Teacher
    tools: tuple[ToolSpec, ...]
    rng: random.Random
    ran: set[ToolCall] = field(default_factory=set)

    def play(self, kind: ConversationKind) -> list[Message]:
        fitting = [tool for tool in self.tools if kind != ConversationKind.ASK_BACK or tool.parameters.get("required")]
        _expect(fitting, "no tool has a required argument to ask for")
        tool, other = self.rng.choice(fitting), self.rng.choice(self.tools)
        parameter = self.rng.choice(tool.parameters.get("required") or [""])
        task = prompts.OPENINGS.get(kind, prompts.OPENINGS[ConversationKind.CALL])
        messages: list[Message] = [self._user(task.format(tool=tool.name, other=other.name, parameter=parameter))]
        if kind == ConversationKind.RECOVERY:
            return self._recovery(messages, tool)

        messages += self._answer(messages)
        rounds = _rounds(messages)
        if kind in (ConversationKind.DECLINE, ConversationKind.ASK_BACK):
            _expect(not rounds, "the teacher called a tool where words were due")
        if kind == ConversationKind.DECLINE:
            _expect(_DECLINING.search(messages[-1].content), "the teacher did not say that it cannot help")
        if kind == ConversationKind.ASK_BACK:
            _expect(re.search("[?？]|请|please", messages[-1].content, re.IGNORECASE), "the teacher did not ask back")
            messages.append(self._user(prompts.SUPPLY.format(transcript=_transcript(messages), parameter=parameter)))
            messages += self._answer(messages)
            rounds = _rounds(messages)
        if kind != ConversationKind.DECLINE:
            wanted = sorted([tool.name, other.name] if kind == ConversationKind.PARALLEL else [tool.name])
            _expect(rounds and sorted(call.name for call in rounds[0]) == wanted, f"the teacher did not call {wanted}")
        if kind == ConversationKind.DEPENDENT:
            _expect(_leans_on_a_result(messages), "no later call uses a value from a result")
        if kind == ConversationKind.COMPUTE:
            _expect(len(rounds) > 1 or _computes(messages), "the answer has no number that one sum on the result gives")
        if kind == ConversationKind.FOLLOW_UP:
            messages.append(self._user(prompts.FOLLOW_UP.format(transcript=_transcript(messages))))
            messages += self._answer(messages)
            _expect(len(_rounds(messages)) > len(rounds), "the teacher called no tool for the follow-up")
        return messages

    def _recovery(self, messages: list[Message], tool: ToolSpec) -> list[Message]:
        [reply] = self.teacher.model.reply([Request(self._briefed(messages))])
        if isinstance(turn := reply.turn, Malformed):
            raise RowError("malformed", turn.reason)
        _expect([call.name for call in turn.calls] == [tool.name], f"the teacher did not call {tool.name} once")
        [first], turn = turn.calls, self._tidied(messages, turn)
        self._check(first)
        trouble = self.rng.choice([TIMED_OUT, UNAVAILABLE, None])
        mishap = (turn, ToolResult(trouble)) if trouble else spoiled(turn, self.tools, self.rng)
        rest = self._answer([*messages, *mishap])
        later = Conversation(tuple(rest)).calls()
        if trouble == UNAVAILABLE:
            _expect(all(call.name != tool.name for call in later), "the teacher retried a tool that is down")
        else:
            _expect(later == [first], "the teacher did not make the call again")
        return [*messages, *mishap, *rest]

    def _briefed(self, messages: Sequence[Message]) -> Conversation:
        brief = prompts.ASSISTANT.format(language=prompts.LANGUAGES[self.teacher.language])
        return Conversation((System(f"{self.teacher.system}\n\n{brief}".strip()), *messages), self.tools)

    def _answer(self, messages: Sequence[Message]) -> list[Message]:
        prompt = self._briefed(messages)
        [episode] = run_episodes(self.teacher.model, [Episode(Request(prompt), self._run, GUARDS)])
        if episode.stop_reason != StopReason.ANSWERED:
            raise RowError(str(episode.stop_reason), f"the teacher's answer ended as {episode.stop_reason}")
        made: list[Message] = []
        for message in episode.added:
            made.append(self._tidied([*messages, *made], message) if isinstance(message, Assistant) else message)
        return made

    def _tidied(self, before: Sequence[Message], turn: Assistant) -> Assistant:
        if not turn.calls:
            return Assistant(self._in_language(turn.content.strip()))
        calls = ", ".join(map(str, turn.calls))
        thought = (
            self._ask(prompts.THOUGHT, transcript=_transcript(before), calls=calls) if self.teacher.thoughts else ""
        )
        return Assistant(thought, turn.calls)

    def _check(self, call: ToolCall) -> None:
        if (verdict := judge(Assistant("", (call,)), self.tools)).failure:
            raise RowError(verdict.failure, verdict.message)

    def _run(self, call: ToolCall) -> str:
        self._check(call)
        _expect(call not in self.ran, "the teacher repeated a call")
        self.ran.add(call)
        if self.teacher.toolbox:
            return self.teacher.toolbox.run(call.name, call.arguments)
        tool = find_tool(self.tools, call.name)
        text = self._ask(prompts.RESULT, tool=tool and tool.definition_json, call=call)
        fenced = re.search(r"^```\w*(.*?)```$", text, re.DOTALL | re.MULTILINE)
        if not isinstance(result := strict_json.parsed(fenced[1] if fenced else text), dict | list):
            raise RowError("result_not_json", "the result that the teacher made up is not a JSON object")
        return strict_json.dumps(result)

    def _user(self, task: str) -> User:
        tools = "\n".join(tool.definition_json for tool in self.tools)
        text = self._ask(prompts.USER, tools=tools, task=task, voice=self.rng.choice(prompts.VOICES))
        text = re.sub(r"^(user|用户)\s*[:：]\s*", "", text, flags=re.IGNORECASE)
        text = quoted[1] if (quoted := re.fullmatch('["“]([^"“”]*)["”]', text)) else text
        named = (tool.name for tool in self.tools if re.search("[_.]|[a-z][A-Z]", tool.name) and tool.name in text)
        _expect(text and not any(named), "the request is empty, or names a tool")
        return User(self._in_language(text))

    def _ask(self, template: str, **parts: object) -> str:
        question = User(template.format(language=prompts.LANGUAGES[self.teacher.language], **parts))
        [reply] = self.teacher.model.reply([Request(Conversation((question,)), 1.0, str(self.rng.random()))])
        if isinstance(reply.turn, Malformed):
            raise RowError("malformed", reply.turn.reason)
        return reply.turn.content.strip()

    def _in_language(self, text: str) -> str:
        # An identifier alone, as in answer to a question, is in no language.
        if len(text.split()) > 2 * text.isascii() and language_of(text) != self.teacher.language:
            raise RowError("wrong_language", f"{text[:60]!r} is not in {prompts.LANGUAGES[self.teacher.language]}")
        return text


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise RowError("off_script", otherwise)


def _rounds(messages: Sequence[Message]) -> list[tuple[ToolCall, ...]]:
    return [message.calls for message in messages if isinstance(message, Assistant) and message.calls]


def _leans_on_a_result(messages: Sequence[Message]) -> bool:
    request, results = searchable(messages[:1]), searchable([m for m in messages[:3] if isinstance(m, ToolResult)])
    values = scalars([call.arguments for calls in _rounds(messages)[1:] for call in calls])
    parts = (part for value in values for part in re.findall(r"\w+", value))
    return any(mentions(results, part) and not mentions(request, part) for part in parts)


def _computes(messages: Sequence[Message]) -> bool:
    """Whether the answer has new numbers, and each follows from known ones by one operation."""

    def numbers(found: Sequence[Message]) -> set[float]:
        return set(map(float, re.findall(r"\d+(?:\.\d+)?", searchable(found))))

    known = numbers(messages[:-1])
    pairs = [(a, b) for a in numbers([m for m in messages if isinstance(m, ToolResult)]) for b in (*known, *_FACTORS)]
    right = [x for a, b in pairs for x in (a + b, abs(a - b), a * b, a * b / 100, a / b if b else 0, b / a if a else 0)]
    new = numbers(messages[-1:]) - known - set(_FACTORS)
    return bool(new) and all(any(math.isclose(n, x, rel_tol=0.005) for x in right) for n in new)


def _transcript(messages: Sequence[Message]) -> str:
    def line(message: Message) -> str:
        calls = "; ".join(map(str, message.calls)) if isinstance(message, Assistant) else ""
        return f"{type(message).__name__}: {calls or message.content}"

    return "\n".join(map(line, messages))
