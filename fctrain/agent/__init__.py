"""The loop that lets a model run tools."""
