"""From a conversation to token ids and the mask of the trained ones."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fctrain.chat.conversation import Conversation
from fctrain.chat.dialect import Dialect, Rendered

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TokenIds = NDArray[np.int32]


@dataclass(frozen=True, eq=False, slots=True)
class Encoded:
    ids: TokenIds
    loss_mask: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Encoder:
    dialect: Dialect
    tokenizer: "Tokenizer"

    @property
    def end_of_turn_id(self) -> int:
        [token] = self.tokenizer.encode(self.dialect.end_of_turn, add_special_tokens=False).ids
        return token

    @property
    def stop_ids(self) -> list[int]:
        """The end of a turn, and then the dialect's other stops that the vocabulary has."""
        others = map(self.tokenizer.token_to_id, self.dialect.other_stops)
        return [self.end_of_turn_id, *(token for token in others if token is not None)]

    def encode(self, conversation: Conversation) -> Encoded:
        return self.tokenize(self.dialect.render(conversation))

    def encode_prompt(self, conversation: Conversation) -> TokenIds:
        return self.tokenize(self.dialect.render(conversation, generation_prompt=True)).ids

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def spans(self, encoded: Encoded) -> list[tuple[str, bool]]:
        """The tokens as text again, in runs that are trained or not."""
        bounds = [0, *(np.flatnonzero(np.diff(encoded.loss_mask)) + 1), len(encoded)]
        return [(self.decode(encoded.ids[a:b].tolist()), bool(encoded.loss_mask[a])) for a, b in pairwise(bounds)]

    def tokenize(self, rendered: Rendered) -> Encoded:
        ids, starts = self._pieces(rendered.text, [])
        # A reply that opens with a line break would merge with the header's. The model is prompted with the header
        # alone, so the text is cut there.
        if merged := [start for start, _ in rendered.trained if start not in starts]:
            ids, starts = self._pieces(rendered.text, merged)
        trained = np.zeros(len(ids), dtype=np.bool_)
        for start, stop in rendered.trained:
            trained |= (starts >= start) & (starts < stop)
        return Encoded(ids, trained)

    def _pieces(self, text: str, cuts: list[int]) -> tuple[TokenIds, NDArray[np.int64]]:
        """The tokens of `text`, none of which spans a cut, and the character at which each starts."""
        ids: list[int] = []
        starts: list[int] = []
        for start, stop in pairwise([0, *cuts, len(text)]):
            encoding = self.tokenizer.encode(text[start:stop], add_special_tokens=False)
            ids += encoding.ids
            starts += [start + offset for offset, _ in encoding.offsets]
        return np.array(ids, dtype=np.int32), np.array(starts, dtype=np.int64)
