"""The agent loop, in which a model calls tools until it can answer, with its guards and tool routing."""
