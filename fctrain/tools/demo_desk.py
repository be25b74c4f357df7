"""The released name of `fctrain.demo.desk_tools`, which commands and programs may still use."""

from fctrain.demo.desk_tools import *  # noqa: F403
