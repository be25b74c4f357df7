"""Measures whether a tuned model still answers plain questions, and makes the rows that keep it able to.

A model that has seen only tool calls and refusals learns to refuse everything else too. The rows that prevent this are
the base model's own answers, so they teach it nothing new.
"""

import random
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from fctrain.chat.conversation import Assistant, Conversation, Message, User
from fctrain.chat.encoder import Encoded
from fctrain.chat.model import Reply
from fctrain.chat.reasoning import split_reasoning
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.console import log
from fctrain.data.structure import Structure
from fctrain.evaluation.cases import Case
from fctrain.evaluation.queries import queries_for
from fctrain.files import read_yaml
from fctrain.models.local.base import BaseLM
from fctrain.runs.digests import adapter_digest
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import GeneralChatScores
from fctrain.training.generation import AnswerGenerator
from fctrain.training.trainers.chat_penalty import ChatPenalty, start_of_answer
from fctrain.verify.reply import holds

KEPT_SHARE_TO_WARN = 0.9  # the run warns if the final model answers fewer than this share of the base model's questions
ASSUMED_ANSWER_WORDS = 64  # of about one token each

Windows = dict[Structure, list[Conversation]]


@cache
def _questions() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_suffix(".yaml"))


def score_general_chat(adapter: Path, generator: AnswerGenerator, folder: RunFolder) -> GeneralChatScores:
    """Asks the base model and the adapter the built-in questions, with no tools offered. Every process must call it."""
    check: dict[str, list[Any]] = _questions()["check"]

    def answered(model: Path | None) -> set[str]:
        # A long answer that runs into the token limit still counts, if the part that was written holds the fact.
        replies = zip(check, _replies(list(check), model, generator, folder, "check"), strict=True)
        return {question for question, reply in replies if _holds_answer(reply, check[question])}

    before, after = answered(None), answered(adapter)
    lost = tuple(question for question in check if question in before - after)
    return GeneralChatScores(questions=len(check), base=len(before), final=len(after), lost=lost)


def loss_warning(scores: GeneralChatScores) -> str | None:
    """Returns a warning if the final model has lost many of the plain questions that the base model answers."""
    kept = scores.base - len(scores.lost)
    if kept >= KEPT_SHARE_TO_WARN * scores.base:
        return None
    return (
        f"With no tools offered, the final model answers only {kept} of the {scores.base} plain questions that the "
        f"base model answers. It fails {scores.lost[0]!r}, for one. If it must also chat, raise general_chat.rows or "
        "general_chat.kl_weight."
    )


def general_chat_rows(
    tool_rows: Sequence[Conversation], generator: AnswerGenerator, folder: RunFolder
) -> list[Conversation]:
    """Returns the rows that `general_chat.rows` and `rows_with_tools` ask for. Every process must call it.

    The base model answers without tools. A row with tools takes its system prompt and tools from one of `tool_rows`.
    """
    questions = _questions()["train"]
    pool: list[tuple[Message, ...]] = []
    for question, reply in zip(questions, _replies(questions, None, generator, folder, "train"), strict=True):
        if isinstance(reply.turn, Assistant) and reply.turn.content.strip() and not reply.turn.calls:
            pool.append((User(question), Assistant(reply.turn.content)))
    log.info("General chat: the base model finished its answer to %d of %d questions.", len(pool), len(questions))
    if not pool:
        log.warning("No general chat is trained on. Raise eval.max_new_tokens, so that the base model's answers end.")
        return []
    return _rows_from(pool, tool_rows, generator.config)


def chat_penalty(generator: AnswerGenerator, folder: RunFolder) -> ChatPenalty | None:
    """Returns the KL penalty that `general_chat.kl_weight` asks for. Every process must call it.

    Only the start of an answer is compared, so one that ran into the token limit serves too.
    """
    weight, questions = generator.config.general_chat.kl_weight, _questions()["train"]
    if not weight:
        return None
    rows: list[Encoded] = []
    for question, reply in zip(questions, _replies(questions, None, generator, folder, "train"), strict=True):
        conversation = Conversation((User(question), Assistant(_answer_of(reply))))
        rows += map(start_of_answer, generator.base.encoder.sequences(conversation))
    return ChatPenalty(rows, weight)


def stand_in_cases(purpose: Literal["train", "check"], config: Config) -> list[Case]:
    """Returns the questions with made-up answers of a typical length, for a plan, which cannot ask the base model."""
    answer = Assistant(" ".join(["a"] * min(ASSUMED_ANSWER_WORDS, config.eval.max_new_tokens)))
    return _cases_of(list(_questions()[purpose]), answer)


def stand_in_rows(tool_rows: Sequence[Conversation], config: Config) -> list[Conversation]:
    """Returns as many rows as `general_chat_rows` would, with the made-up answers of `stand_in_cases`."""
    pool = [(*case.prompt.messages, case.expected) for case in stand_in_cases("train", config)]
    return _rows_from(pool, tool_rows, config)


def with_general_chat(
    windows: Windows, make_rows: Callable[[list[Conversation]], list[Conversation]], base: BaseLM
) -> Windows:
    """Adds to the single turns those rows of general chat that fit the window. `make_rows` is given the other rows."""
    rows = make_rows([row for group in windows.values() for row in group])
    fitting = [row for row in rows if base.encoder.length(row) <= base.window]
    return windows | {Structure.SINGLE_TURN: windows[Structure.SINGLE_TURN] + fitting}


def adds_rows(config: Config) -> bool:
    return bool(config.general_chat.rows or config.general_chat.rows_with_tools)


def is_checked(config: Config) -> bool:
    """Whether the run scores its final model on the plain questions. The tiny random model answers none."""
    return config.general_chat.check and config.model.name != TINY_MODEL


def _rows_from(
    pool: list[tuple[Message, ...]], tool_rows: Sequence[Conversation], config: Config
) -> list[Conversation]:
    """`pool` has the questions, each with its answer."""
    rng = random.Random(f"{config.seed} general chat")
    rng.shuffle(pool)
    rows = [Conversation(pool[index % len(pool)]) for index in range(config.general_chat.rows)]
    hosts = [row for row in tool_rows if row.tools]
    for index in range(config.general_chat.rows_with_tools if hosts else 0):
        host = rng.choice(hosts)
        rows.append(Conversation(host.preamble + pool[-1 - index % len(pool)], host.tools))
    return rows


def _replies(
    questions: Sequence[str], adapter: Path | None, generator: AnswerGenerator, folder: RunFolder, purpose: str
) -> list[Reply]:
    """Generates the greedy replies to the questions, or reads them back from the run folder."""
    cases = _cases_of(questions, Assistant())
    saved = folder.general_chat / f"{purpose}-{(adapter_digest(adapter) or 'base')[:12]}"
    return [answer.replies[0] for answer in generator.answers("general chat", queries_for(cases), adapter, saved)]


def _cases_of(questions: Sequence[str], answer: Assistant) -> list[Case]:
    return [Case(question, Structure.SINGLE_TURN, Conversation((User(question),)), answer) for question in questions]


def _holds_answer(reply: Reply, texts: Sequence[Any]) -> bool:
    made_a_call = isinstance(reply.turn, Assistant) and bool(reply.turn.calls)
    return not made_a_call and any(holds(_answer_of(reply), str(text)) for text in texts)


def _answer_of(reply: Reply) -> str:
    return reply.turn.content if isinstance(reply.turn, Assistant) else split_reasoning(reply.text).answer
