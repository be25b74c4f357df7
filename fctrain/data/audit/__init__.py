"""The audit behind `fctrain data check`."""
