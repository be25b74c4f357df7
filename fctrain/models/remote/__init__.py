"""Clients for models that run behind a server, with one module for each API. None of them imports torch."""
