"""Writes a run's model in the form that a server loads, and checks the result against the run's adapter."""
