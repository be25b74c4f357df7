"""Checks data rows for `fctrain data check` and for training: errors, warnings, automatic repairs and statistics."""
