"""Loaders for tools that can be run. `fctrain.data.sources.tools` chooses among them, and reads files of schemas."""
