"""Turns a conversation into token ids and a loss mask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialect import Dialect, Rendered
from fctrain.errors import RowError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TokenIds = NDArray[np.int32]
CACHED_MESSAGES = 512
_PREFILL_TOKENS = 32  # enough for the tag that opens reasoning, even if it is spelled byte by byte


@dataclass(frozen=True, eq=False, slots=True)
class Encoded:
    """One training sequence. `loss_mask` is true for the tokens that the loss is computed on."""

    ids: TokenIds
    loss_mask: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Encoder:
    """Renders conversations in a dialect, and tokenizes them with a model's tokenizer."""

    dialect: Dialect
    tokenizer: "Tokenizer"

    @property
    def end_of_turn_id(self) -> int:
        [token] = self.tokenizer.encode(self.dialect.end_of_turn, add_special_tokens=False).ids
        return token

    @property
    def stop_ids(self) -> list[int]:
        """The ids of the tokens that end generation: the end-of-turn token first, and then the dialect's other stops.

        A stop token that the model's vocabulary lacks is left out.
        """
        others = map(self.tokenizer.token_to_id, self.dialect.other_stops)
        return [self.end_of_turn_id, *(token for token in others if token is not None)]

    def sequences(self, conversation: Conversation) -> list[Encoded]:
        """Returns the sequences that train each of a conversation's turns after the prompt that it is served with.

        A new sequence starts wherever a turn's prompt does not extend the sequence before, because the template has
        rewritten the history. The prefix tree computes what they share only once.
        """
        sequences: list[Encoded] = []
        for rendered in self.dialect.render_for_training(conversation):
            sequence = self.tokenize(rendered)
            if sequences and np.array_equal(sequence.ids[: len(sequences[-1])], sequences[-1].ids):
                extended = sequences.pop()
                sequence.loss_mask[: len(extended)] |= extended.loss_mask
            sequences.append(sequence)
        return sequences

    def encode(self, conversation: Conversation) -> Encoded:
        """Returns a conversation's only sequence. Raises RowError if the template makes several of it."""
        sequence, *others = self.sequences(conversation)
        if others:
            reason = "several turns in one sequence, because its template rewrites the earlier ones"
            raise RowError("inexpressible", f"the {self.dialect.name} dialect cannot express {reason}")
        return sequence

    def length(self, conversation: Conversation) -> int:
        """Returns the number of tokens in the conversation's longest sequence."""
        return max(map(len, self.sequences(conversation)), default=0)

    def encode_prompt(self, conversation: Conversation) -> TokenIds:
        """Returns the token ids of a conversation, followed by the header that opens the assistant's next turn."""
        return self.tokenize(self.dialect.render(conversation, generation_prompt=True)).ids

    def opened_reasoning(self, prompt: TokenIds) -> str:
        """Returns the `<think>` that a prompt ends with, or "". It is put before the reply, which continues it."""
        return self.dialect.reasoning.left_open(self.decode(prompt[-_PREFILL_TOKENS:].tolist()))

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def spans(self, encoded: Encoded) -> list[tuple[str, bool]]:
        """Decodes a training sequence into stretches of text, each paired with whether the loss is computed on it."""
        bounds = [0, *(np.flatnonzero(np.diff(encoded.loss_mask)) + 1), len(encoded)]
        return [
            (self.decode(encoded.ids[start:stop].tolist()), bool(encoded.loss_mask[start]))
            for start, stop in pairwise(bounds)
        ]

    def tokenize(self, rendered: Rendered) -> Encoded:
        if rendered.after_prompt:
            return self._tokenize_after_prompt(rendered)
        ids, starts = self._pieces(rendered.text, [])
        # A line break at the start of a reply would merge into one token with the header's. At inference the header
        # is tokenized alone, so the text is cut there too.
        if merged := [start for start, _ in rendered.trained if start not in starts]:
            ids, starts = self._pieces(rendered.text, merged)
        loss_mask = np.zeros(len(ids), dtype=np.bool_)
        for start, stop in rendered.trained:
            loss_mask |= (starts >= start) & (starts < stop)
        return Encoded(ids, loss_mask)

    def _tokenize_after_prompt(self, rendered: Rendered) -> Encoded:
        """Tokenizes a prompt by itself, as a server does, and then the one trained turn and anything after it."""
        [(start, stop)], text = rendered.trained, rendered.text
        parts = [self._ids_by_message(part) for part in (text[:start], text[start:stop], text[stop:])]
        return Encoded(np.concatenate(parts), np.repeat([False, True, False], list(map(len, parts))))

    @cached_property
    def _ids_by_message(self) -> Callable[[str], TokenIds]:
        """A function that tokenizes a text one message at a time, and remembers the recent ones.

        The prompts of a conversation's turns repeat its messages. A tokenizer cuts a text before each special token
        anyway, so cutting it there changes no token, unless that special token absorbs the spaces before it.
        """
        end = self.tokenizer.get_added_tokens_decoder()[self.end_of_turn_id]
        can_cut = not (end.lstrip or end.single_word or end.normalized)

        @lru_cache(CACHED_MESSAGES)
        def ids_of(text: str) -> TokenIds:
            return np.array(self.tokenizer.encode(text, add_special_tokens=False).ids, dtype=np.int32)

        def ids_by_message(text: str) -> TokenIds:
            first, *later = text.split(end.content) if can_cut else [text]
            return np.concatenate([ids_of(first), *(ids_of(end.content + piece) for piece in later)])

        return ids_by_message

    def _pieces(self, text: str, cuts: list[int]) -> tuple[TokenIds, NDArray[np.int64]]:
        """Tokenizes `text` in separate parts, split at the character offsets in `cuts`, so that no token spans a cut.

        Returns the token ids, and the character offset at which each token starts.
        """
        ids: list[int] = []
        starts: list[int] = []
        for start, stop in pairwise([0, *cuts, len(text)]):
            encoding = self.tokenizer.encode(text[start:stop], add_special_tokens=False)
            ids += encoding.ids
            starts += [start + offset for offset, _ in encoding.offsets]
        return np.array(ids, dtype=np.int32), np.array(starts, dtype=np.int64)
