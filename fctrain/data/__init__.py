"""Reads training data, checks it, and splits it into training and held-out rows.

`sources/` yields a file's rows as JSON values, `formats/` turns each into a conversation, and `audit/` checks that it
can be trained on. `read_rows` in `rows.py` does all three.
"""
