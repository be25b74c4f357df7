"""Keeps bitsandbytes from fetching a kernel from the Hub."""

import importlib
import logging
import sys


def import_bitsandbytes_offline() -> None:
    """Imports bitsandbytes with the `kernels` package hidden from it. PEFT would import it for any adapter anyway.

    On a CPU with AVX512-BF16, that import downloads and loads a kernel for repacked 4-bit weights, or warns that it
    could not. fctrain never repacks weights, so it needs neither.
    """
    logger = logging.getLogger("bitsandbytes")
    level, kernels = logger.level, sys.modules.get("kernels")
    logger.setLevel(logging.ERROR)
    sys.modules["kernels"] = None  # type: ignore[assignment]  # Importing it now raises ImportError.
    try:
        importlib.import_module("bitsandbytes")
    finally:
        logger.setLevel(level)
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
