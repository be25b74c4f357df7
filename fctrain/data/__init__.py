"""Reading, checking, splitting and staging conversations."""
