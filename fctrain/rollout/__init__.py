"""Letting a model act: it calls tools, sees their results, and answers, for one request or for a whole task.

`loop` advances many rollouts together. A rollout is an `episode` (one request) or an `attempt` (a task of several user
turns, in an `environment`). `reference` replays a task's own solution, and `judging` compares an attempt with that.
"""
