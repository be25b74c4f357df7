"""The folder that a training run writes: its layout, its saved settings, its progress and its metrics."""
