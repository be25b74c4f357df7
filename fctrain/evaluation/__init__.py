"""Scoring a model by what it generates."""
