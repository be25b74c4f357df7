"""A run's settings: their types, and how Hydra composes them."""
