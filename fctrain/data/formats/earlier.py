"""Has the readers take rows as earlier releases did, so that a run which one of them began gets the same rows again.

Those releases took a row's messages as they stood. They joined neither rows nor an assistant's consecutive messages,
left `<think>` blocks and Hermes's call schema in the text, passed over `required` beside a tool's `parameters`, and
refused no row for a key or a tool list that they did not read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_earlier = ContextVar("earlier_reading", default=False)

is_earlier_reading = _earlier.get


@contextmanager
def earlier_reading(enabled: bool = True) -> Iterator[None]:
    """Applies to the rows and tools that this thread reads inside the `with` block."""
    token = _earlier.set(enabled)
    try:
        yield
    finally:
        _earlier.reset(token)
