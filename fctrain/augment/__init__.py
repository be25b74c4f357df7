"""Data augmentation: transforms of a training step's rows."""
