"""Re-exports `fctrain.demo.tools` under its old name, so that `--tools fctrain.tools.demo` and old imports work."""

from fctrain.demo.tools import *  # noqa: F403
