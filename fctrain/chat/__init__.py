"""Conversations, and the one way in which they become tokens."""
