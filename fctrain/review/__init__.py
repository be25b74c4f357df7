"""`fctrain review`: people choose the better worded of two correct replies, and their choices become DPO pairs."""
