"""Re-exports `fctrain.demo.desk_tools` under its old name, so that old commands and imports keep working."""

from fctrain.demo.desk_tools import *  # noqa: F403
