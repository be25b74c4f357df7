"""The dialects, by name."""

from fctrain.chat.qwen import QWEN

DIALECTS = {dialect.name: dialect for dialect in (QWEN,)}
