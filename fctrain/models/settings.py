"""The settings with which a model is run for evaluation, chat or sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ModelSettings:
    """The limits and options for generating with one model, whether it is local or behind a server."""

    max_new_tokens: int = 1024
    # These apply only to a model behind a server. The timeout is in seconds.
    timeout: float = 120.0
    retries: int = 4
    # These apply only to a local model. None means the value that the model or its run was saved with.
    dialect: str | None = None
    max_length: int | None = None
    dtype: str | None = None
    device: str = "auto"
    generation_tokens: int = 131072
    template_options: Mapping[str, Any] | None = None
