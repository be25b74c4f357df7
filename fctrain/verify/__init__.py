"""The one verdict on an assistant turn."""
