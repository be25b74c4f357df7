"""The formats and precisions that a model can be exported in, and the options of one export."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

GGUF_FILE = "model.gguf"
MODEL_CARD = "README.md"
DEFAULT_CHECK_PROMPTS = 4
MAX_CHECK_PROMPTS = 1000
DTYPE_CHOICES = ("auto", "float32", "bfloat16")
DEVICE_CHOICES = ("auto", "cpu", "cuda")


class ExportFormat(StrEnum):
    """The forms that `fctrain export --to` writes: merged weights, the LoRA adapter alone, GGUF, or GGUF for Ollama."""

    MERGED = "merged"
    ADAPTER = "adapter"
    GGUF = "gguf"
    OLLAMA = "ollama"

    @property
    def is_gguf(self) -> bool:
        """Whether the weights are written as one GGUF file."""
        return self in (ExportFormat.GGUF, ExportFormat.OLLAMA)


class Precision(StrEnum):
    """The number format in which the exported weights are stored."""

    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    Q8_0 = "q8_0"


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The arguments of `fctrain.export` after validation. That function's docstring explains each one."""

    to: ExportFormat
    out: Path
    precision: Precision | None
    stage: str | None
    name: str | None
    check_prompts: int
    overwrite: bool
    dtype: str | None
    device: str
    push_to_hub: str | None
    public: bool
