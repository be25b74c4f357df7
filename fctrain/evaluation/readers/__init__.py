"""Readers for the three sources of cases: test-case files, conversations and BFCL. `suite.py` tells them apart."""
