"""Presents an evaluation's results as an HTML page, as JUnit XML and as text."""
