"""Loading models and adapters, and generating with them."""
