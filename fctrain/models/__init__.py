"""The models that fctrain can talk to: `local` ones that it loads itself, and `remote` ones behind a server."""
