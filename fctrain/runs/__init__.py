"""The run folder, its record and its metrics. Nothing here imports torch."""
