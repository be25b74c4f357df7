"""A sentence-embedding model, for routing by meaning. It is read with mean pooling, as most such models are made."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from fctrain.errors import FctrainError
from fctrain.models.local.tokenizer import model_folder

BATCH, LONGEST_TEXT = 32, 128


class Embedder:
    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        folder = model_folder(name, None, weights=True)
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            self._model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
        except (OSError, ValueError) as error:
            raise FctrainError(f"{name} holds no embedding model that can be loaded: {error}") from error

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        sums = []
        for batch in (list(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)):
            inputs = self._tokenizer(batch, padding=True, truncation=True, max_length=LONGEST_TEXT, return_tensors="pt")
            sums.append((self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()
