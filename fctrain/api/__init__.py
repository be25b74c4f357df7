"""The public functions and classes. Each command of `cli/` parses its flags, calls one of these, and prints."""
