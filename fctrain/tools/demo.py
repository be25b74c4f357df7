"""The released name of `fctrain.demo.tools`. It keeps `--tools fctrain.tools.demo` and old imports working."""

from fctrain.demo.tools import *  # noqa: F403
