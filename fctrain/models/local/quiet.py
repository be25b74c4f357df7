"""Keeping transformers and torch from printing over fctrain's own notices and progress bars."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from transformers import logging


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hides transformers' warnings and progress bars inside a `with` block, and then restores its settings."""
    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")  # torch.compile says so of the output head
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
