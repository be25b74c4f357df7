"""Conversations, and the one way that they become tokens."""
