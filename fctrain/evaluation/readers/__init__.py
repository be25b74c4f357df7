"""Readers for the three sources of cases: test cases, conversations and BFCL. `suite` picks among them."""
