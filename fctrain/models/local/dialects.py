"""Chooses the dialect of a local model, from the user's settings and the model's own chat template."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from fctrain.chat.dialect import Dialect
from fctrain.chat.dialects import DIALECTS
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.native.dialect import NATIVE, NativeDialect
from fctrain.chat.native.probing import UnusableTemplate, native_dialect, renders_like
from fctrain.chat.native.template import THINKING_OPTION, ChatTemplate
from fctrain.config.settings import ModelConfig
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.files import read_json
from fctrain.models.local.loading import load_tokenizer, model_folder
from fctrain.models.local.tokenizer import OPTIONS_KEY

AUTO = "auto"
TEMPLATE_FILE = "chat_template.jinja"
_NOT_OPTIONS = {"messages", *inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters}


def choose_dialect(config: ModelConfig, *, reasoning: str | None = None, saved_in: Path | None = None) -> Dialect:
    """Returns the dialect that `config.dialect` means for this model. Only `auto` and `native` read its tokenizer.

    `reasoning` is the run's `data.reasoning`, if the dialect is for training or for a run's adapter. It decides whether
    thinking is on, unless the template options say. `saved_in` is an adapter's folder. The template that was saved
    there is used in place of the base model's, which its publisher may have changed since.
    """
    if config.dialect in DIALECTS:
        dialect = DIALECTS[config.dialect]
    else:
        folder = model_folder(config.name, config.revision, weights=False)
        saved_in = saved_in if saved_in and (saved_in / TEMPLATE_FILE).exists() else folder
        versions = tuple(path.stat().st_mtime_ns for path in (*folder.glob("*.j*"), *saved_in.glob("*.j*")))
        options = json.dumps(config.template_options)
        dialect = _from_files(config.name, folder, saved_in, config.dialect, options, reasoning, versions)
    if reasoning == "native" and not (isinstance(dialect, NativeDialect) and dialect.has_reasoning):
        raise FctrainError(
            f"The chat template of {config.name}, in the {dialect.name} dialect, has no place for reasoning. "
            "Set data.reasoning (--reasoning) to text or drop, or use a thinking model in the native dialect."
        )
    return dialect


@lru_cache(maxsize=4)
def _from_files(
    name: str, folder: Path, saved_in: Path, choice: str, options_json: str, reasoning: str | None, _versions: object
) -> Dialect:
    """A run asks for its dialect several times, so the result is kept for as long as the files do not change."""
    tokenizer = load_tokenizer(folder)
    source = _template_source(tokenizer, saved_in)
    if choice == AUTO and (built_in := next((d for d in DIALECTS.values() if d.template == source), None)):
        return built_in
    options = _saved_options(saved_in)
    if reasoning is not None and THINKING_OPTION in source:
        options[THINKING_OPTION] = reasoning == "native"
    options |= _checked_options(json.loads(options_json))
    try:
        if not source:
            raise UnusableTemplate("it has no chat template")
        added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
        template = ChatTemplate(source, tokenizer.apply_chat_template, options)
        dialect = native_dialect(template, added, _stop_tokens(tokenizer, folder))
    except UnusableTemplate as error:
        if choice == NATIVE:
            raise FctrainError(
                f"{name} has no native dialect: {error}. Choose one of {', '.join(DIALECTS)}."
            ) from error
        log.info("%s has no native dialect: %s.", name, error)
        return QWEN
    # Qwen2.5's own template gives the same tokens as the built-in one, which is faster and can be exported to Ollama.
    if choice == AUTO and not dialect.has_reasoning and renders_like(dialect, QWEN):
        return QWEN
    return replace(dialect, trains_reasoning=reasoning == "native")


def warn_of_unused_options(name: str, options: Mapping[str, Any], dialect: Dialect) -> None:
    """Warns of each template option that has no effect, as a misspelled one would."""
    for key in options:
        # `enable_thinking` also tells fctrain that a model thinks, even if its template has no such switch.
        is_switch = key == THINKING_OPTION and isinstance(dialect, NativeDialect) and dialect.has_reasoning
        if not is_switch and (dialect.name != NATIVE or key not in dialect.template):
            log.warning("The template option %s does nothing for %s in the %s dialect.", key, name, dialect.name)


def dialect_without_new_tokens(config: ModelConfig) -> Dialect | None:
    """Returns a dialect whose special tokens are all in the model's own vocabulary, preferably its own, or None."""
    vocabulary = load_tokenizer(model_folder(config.name, config.revision, weights=False)).get_added_vocab()
    own = choose_dialect(config.model_copy(update={"dialect": AUTO}), reasoning="drop")
    return next((dialect for dialect in (own, *DIALECTS.values()) if vocabulary.keys() >= set(dialect.tokens)), None)


def _template_source(tokenizer: PreTrainedTokenizerBase, saved_in: Path) -> str:
    """Returns the template that transformers would use for a conversation with tools, or "" if there is none."""
    if not isinstance(tokenizer.chat_template, dict) and (saved_in / TEMPLATE_FILE).exists():
        return (saved_in / TEMPLATE_FILE).read_text(encoding="utf-8")
    return tokenizer.get_chat_template(tools=[]) if tokenizer.chat_template else ""


def _saved_options(folder: Path) -> dict[str, Any]:
    path = folder / "tokenizer_config.json"
    options = read_json(path).get(OPTIONS_KEY) if path.exists() else None
    return _checked_options(options) if isinstance(options, dict) else {}


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if reserved := options.keys() & _NOT_OPTIONS:
        raise FctrainError(f"{min(reserved)} cannot be a template option, because fctrain or transformers sets it.")
    if not isinstance(thinking := options.get(THINKING_OPTION, True), bool):
        raise FctrainError(f"The template option {THINKING_OPTION} must be true or false, not {thinking!r}.")
    return options


def _stop_tokens(tokenizer: PreTrainedTokenizerBase, folder: Path) -> list[str]:
    """Returns the tokens at which a server stops this model: those of generation_config.json, and the tokenizer's."""
    path = folder / "generation_config.json"
    ids = read_json(path).get("eos_token_id") if path.exists() else None
    added = tokenizer.added_tokens_decoder
    return [
        added[id].content for id in [*(ids if isinstance(ids, list) else [ids]), tokenizer.eos_token_id] if id in added
    ]
