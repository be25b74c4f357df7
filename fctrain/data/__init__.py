"""Reads training data, checks it and splits it.

A row goes from `sources` (JSON values) through `formats` (a conversation) and `audit` (is it usable?) to `rows`.
"""
