"""What an export can be."""

from enum import StrEnum


class Target(StrEnum):
    MERGED = "merged"
    ADAPTER = "adapter"
    GGUF = "gguf"
    OLLAMA = "ollama"

    @property
    def is_gguf(self) -> bool:
        return self in (Target.GGUF, Target.OLLAMA)


class Precision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    Q8_0 = "q8_0"


GGUF_FILE = "model.gguf"
