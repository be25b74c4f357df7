"""People compare the prose of replies that rules cannot tell apart."""
