"""Loads tools that can be run, such as Python functions. `fctrain.data.sources.tools` reads files of bare schemas."""
