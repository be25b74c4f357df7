"""A run's settings. Start at settings.py, which has every setting with its type, its default and its meaning."""
