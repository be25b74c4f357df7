"""The loop that lets a model run tools, and the guards around it."""
