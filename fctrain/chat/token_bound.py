"""A cheap upper bound on a conversation's length in tokens, so that most rows need not be tokenized before training.

A byte-level tokenizer never makes more tokens than the text has bytes. If that bound is too high, the tools and the
system prompt are counted in tokens instead. Many rows repeat those, so each is tokenized only once.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, System, ToolSpec, User
from fctrain.chat.dialect import ZERO_WIDTH_SPACE
from fctrain.chat.encoder import Encoder
from fctrain.chat.native.dialect import NativeDialect

# The most bytes that a built-in dialect's template writes around a message or a call, and between two tools.
MARKUP_BYTES = 64
SEPARATOR_BYTES = 2

# The patterns by which Qwen2 and Llama 3 split text into words before they merge bytes. Like GPT-2's, they always
# start a new word at a space that follows a visible character.
_WORD_PATTERNS = {
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
}
# The text from the first such space to the last. Its tokens are the same whatever stands around it.
_WHOLE_WORDS = re.compile(r"(?<=[!-~]) .*[!-~](?= )", re.DOTALL)


class TokenBound:
    """Tells whether a conversation is certain to fit in the context window, without tokenizing it."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        settings = json.loads(encoder.tokenizer.to_str())
        self._is_byte_level = _is_byte_level(settings)
        self._splits_at_spaces = self._is_byte_level and _splits_at_spaces(settings)
        self._tool_bytes = cache(lambda tool: self._bytes(self._tool_text(tool)))
        self._tool_tokens = cache(lambda tool: self._tokens(self._tool_text(tool)))
        self._system_bytes = cache(self._bytes)
        self._system_tokens = cache(self._tokens)

    @cached_property
    def _template_bytes(self) -> int:
        empty = Conversation((User(""),), (ToolSpec.of({"function": {"name": ""}}),))
        return len(self._encoder.dialect.render(empty).text.encode())

    def surely_fits(self, conversation: Conversation, limit: int) -> bool:
        """Whether the conversation certainly has at most `limit` tokens. False means "not sure"."""
        if not self._is_byte_level:
            return False
        if isinstance(dialect := self._encoder.dialect, NativeDialect):  # Its markup is known only by rendering.
            return all(self._bytes(rendered.text) <= limit for rendered in dialect.render_for_training(conversation))
        systems, texts, marked_up = [], [], len(conversation.messages)
        for message in conversation.messages:
            if isinstance(message, System):
                systems.append(message.content)
                continue
            texts.append(message.content)
            if isinstance(message, Assistant):
                marked_up += len(message.calls)
                texts += [call.name + call.arguments_json for call in message.calls]
        text = "\n".join(texts)
        # A template may write a message as a JSON string, which makes it longer.
        escapes = len(json.encoder.encode_basestring(text)) - len(text)
        markup = self._template_bytes + MARKUP_BYTES * marked_up + SEPARATOR_BYTES * len(conversation.tools)
        room = limit - markup - escapes - self._bytes(text)

        def repeated(of_tool: Callable[[ToolSpec], int], of_system: Callable[[str], int]) -> int:
            return sum(map(of_tool, conversation.tools)) + sum(map(of_system, systems))

        if repeated(self._tool_bytes, self._system_bytes) <= room:
            return True
        return room > 0 and self._splits_at_spaces and repeated(self._tool_tokens, self._system_tokens) <= room

    def _tool_text(self, tool: ToolSpec) -> str:
        return json.dumps(tool.definition, ensure_ascii=False, indent=self._encoder.dialect.tool_indent)

    @staticmethod
    def _bytes(text: str) -> int:
        """Returns an upper bound on the text's UTF-8 size after escaping special tokens and normalizing."""
        size = len(text.encode()) + len(ZERO_WIDTH_SPACE.encode()) * text.count("<")
        return size if unicodedata.is_normalized("NFC", text) else 3 * size  # Unicode says that NFC at most triples it.

    def _tokens(self, text: str) -> int:
        """Returns an upper bound on the text's tokens, whatever text surrounds it in the prompt.

        The middle is tokenized. The first and last words may merge with their neighbours, so their bytes are counted.
        """
        words = _WHOLE_WORDS.search(text)
        if not words or self._encoder.dialect.turn_token_in(text):
            return self._bytes(text)
        ends = self._bytes(text[: words.start()] + text[words.end() :])
        return ends + len(self._encoder.tokenizer.encode(words[0], add_special_tokens=False))


def _pre_tokenizers(settings: dict[str, Any]) -> list[dict[str, Any]]:
    found = settings["pre_tokenizer"]
    return found.get("pretokenizers", [found]) if found else []


def _is_byte_level(settings: dict[str, Any]) -> bool:
    """Whether this tokenizer.json describes a byte-level BPE, which never makes more tokens than the text has bytes."""
    steps = _pre_tokenizers(settings)
    kinds = [step["type"] for step in steps]
    return (
        settings["model"]["type"] == "BPE"
        and not settings["model"]["dropout"]
        and settings["normalizer"] in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
        and kinds[-1:] == ["ByteLevel"]
        and set(kinds[:-1]) <= {"Split", "Digits"}
        and not steps[-1]["add_prefix_space"]
    )


def _splits_at_spaces(settings: dict[str, Any]) -> bool:
    """Whether a byte-level tokenizer always starts a new token at a space that follows a visible character."""
    if any(" " in token["content"] or token["rstrip"] for token in settings["added_tokens"]):
        return False
    steps = _pre_tokenizers(settings)
    splits = [step for step in steps if step["type"] == "Split"]
    if not splits:
        return bool(steps[-1]["use_regex"])
    return all(step["pattern"].get("Regex") in _WORD_PATTERNS and step["behavior"] == "Isolated" for step in splits)
