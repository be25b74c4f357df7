"""The dialects, by name."""

from fctrain.chat.chatml import CHATML
from fctrain.chat.llama3 import LLAMA3
from fctrain.chat.qwen import QWEN

DIALECTS = {dialect.name: dialect for dialect in (QWEN, CHATML, LLAMA3)}
