"""The types for conversations and tool calls, and the code that renders, tokenizes and truncates them."""
