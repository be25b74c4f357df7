"""Lets people choose between two correct replies by their wording, and turns their choices into DPO pairs."""
