"""The released name of `fctrain.demo.tools`, which commands and programs may still use."""

from fctrain.demo.tools import *  # noqa: F403
