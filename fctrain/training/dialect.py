"""The dialect of a training run, which is chosen before the data is read, because rows are checked against it."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialect import Dialect
from fctrain.chat.native.dialect import NATIVE, NativeDialect
from fctrain.chat.native.template import THINKING_OPTION
from fctrain.config.settings import TINY_MODEL, Config
from fctrain.console import log
from fctrain.data.rows import Row
from fctrain.demo.tiny_model import save_tiny_model
from fctrain.errors import FctrainError
from fctrain.models.local.base import BaseLM
from fctrain.models.local.dialects import AUTO, choose_dialect
from fctrain.runs.folder import run_of
from fctrain.runs.record import read_record

TOKENS_TO_THINK = 1024  # With a lower limit on its replies, a run warns that a thinking model may be cut off.


def dialect_of(config: Config) -> Dialect:
    """Returns the dialect that a run with these settings trains in."""
    model = config.model
    if model.dialect == AUTO and config.init_from and (run := run_of(Path(config.init_from))):
        model = model.model_copy(update={"dialect": read_record(run).config.model.dialect})
    if model.name == TINY_MODEL and model.dialect == AUTO:
        model = model.model_copy(update={"dialect": "qwen"})
    elif model.name == TINY_MODEL and model.dialect == NATIVE:
        model = model.model_copy(update={"name": _tiny_model().name})
    return choose_dialect(model, reasoning=config.data.reasoning)


def with_chosen_dialect(config: Config) -> Config:
    """Replaces `model.dialect=auto` by the dialect that it means, which the run then records and keeps."""
    return config.model_copy(update={"model": config.model.model_copy(update={"dialect": dialect_of(config).name})})


def describe_dialect(base: BaseLM, config: Config, rows: Sequence[Row[Conversation]]) -> None:
    """Says what the dialect means for this run: how reasoning is trained, and how the base model is scored."""
    dialect, untuned = base.encoder.dialect, base.untuned_dialect
    if untuned is None:
        log.warning("%s has no dialect's tokens, so its score before training means nothing.", config.model.name)
    elif base.added_tokens and not config.init_from:
        log.info("Before training it cannot write those tokens, so it is scored in the %s dialect.", untuned.name)
    rows_with_reasoning = sum(any(turn.reasoning for _, turn in row.item.trained_turns()) for row in rows)
    if rows_with_reasoning and config.data.reasoning == "drop":
        mode = "native" if isinstance(dialect, NativeDialect) and dialect.has_reasoning else "text"
        log.warning(
            "%d rows have reasoning text, which is not trained. data.reasoning=%s trains it.", rows_with_reasoning, mode
        )
    if not isinstance(dialect, NativeDialect):
        return
    log.info("%s trains in its own chat template.", config.model.name)
    thinking = dialect.template_options.get(THINKING_OPTION)
    if thinking is False and dialect.trains_reasoning:
        raise FctrainError(f"data.reasoning=native trains nothing with {THINKING_OPTION}=false. Leave one of them out.")
    if thinking is False:
        log.info("It is trained and scored with %s=false, which leaves its thinking mode untrained.", THINKING_OPTION)
    elif dialect.has_reasoning:
        turns = [turn for row in rows for _, turn in row.item.trained_turns()]
        with_reasoning = sum(bool(turn.reasoning) for turn in turns) if dialect.trains_reasoning else 0
        log.info("Reasoning is trained in %d of %d turns. No empty reasoning is trained.", with_reasoning, len(turns))
        if dialect.thinks and config.eval.max_new_tokens < TOKENS_TO_THINK:
            limit = config.eval.max_new_tokens
            log.warning("A model that thinks may need more than eval.max_new_tokens=%d. A cut-off reply fails.", limit)


@cache
def _tiny_model() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory()
    save_tiny_model(Path(folder.name))
    return folder
