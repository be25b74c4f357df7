"""What `Agent` adds to the rollout loop: its system prompt, and the choice of tools to show the model."""
