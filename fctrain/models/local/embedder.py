"""A sentence-embedding model, with which the agent finds the tools that are closest in meaning to a request."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from fctrain.models.local.loading import load_tokenizer, load_weights, model_folder

BATCH_SIZE = 32
MAX_TOKENS = 128  # A longer text is truncated.


class Embedder:
    """Turns texts into unit vectors by mean pooling, which is how most sentence-embedding models are trained."""

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        folder = model_folder(name, None, weights=True)
        self._tokenizer = load_tokenizer(folder)
        self._model = load_weights(transformers.AutoModel, folder, dtype=torch.float32)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        sums = []  # Normalizing a sum gives the same vector as normalizing the mean.
        for start in range(0, len(texts), BATCH_SIZE):
            batch = list(texts[start : start + BATCH_SIZE])
            inputs = self._tokenizer(batch, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
            sums.append((self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()
