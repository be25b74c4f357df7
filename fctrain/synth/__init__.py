"""Making conversations."""
