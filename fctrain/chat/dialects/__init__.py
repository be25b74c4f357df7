"""The dialects, by name. A new one is a Jinja template, a module that builds its `Dialect`, and an entry here."""

from fctrain.chat.dialects.chatml import CHATML
from fctrain.chat.dialects.llama3 import LLAMA3
from fctrain.chat.dialects.qwen import QWEN

DIALECTS = {dialect.name: dialect for dialect in (QWEN, CHATML, LLAMA3)}
