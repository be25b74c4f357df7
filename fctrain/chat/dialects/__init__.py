"""The built-in dialects, by name. The `native` dialect is made from a model's files, in `fctrain.chat.native`.

A new one needs a Jinja template, a module that builds its `Dialect`, an entry here, and its name among the values of
`model.dialect` in `fctrain.config.settings`.
"""

from fctrain.chat.dialects.chatml import CHATML
from fctrain.chat.dialects.llama3 import LLAMA3
from fctrain.chat.dialects.qwen import QWEN

DIALECTS = {dialect.name: dialect for dialect in (QWEN, CHATML, LLAMA3)}
DIALECT_NAMES = ("native", *DIALECTS)
