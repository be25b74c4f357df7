"""The curriculum, the DPO rounds and the run folder. Start reading at pipeline.py."""
