"""Loads tools that can be run: Python, MCP servers and OpenAPI files. `data.sources.tools` chooses among them."""
