"""How to run a model that a command names."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ModelSettings:
    max_new_tokens: int = 1024
    # for a server
    timeout: float = 120.0
    retries: int = 4
    # for a local model; None is its own
    dialect: str | None = None
    max_length: int | None = None
    dtype: str | None = None
    device: str = "auto"
    generation_tokens: int = 131072
