"""The released name of `fctrain.demo.desk_tools`. It keeps old commands and imports working."""

from fctrain.demo.desk_tools import *  # noqa: F403
