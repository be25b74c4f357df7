"""The demo tools, their conversations, and a tiny random model."""
