"""Reading cases from test-case files, conversations and BFCL."""
