"""Judges whether an assistant turn makes the right calls. Data checks, mining and evaluation all use this verdict."""
