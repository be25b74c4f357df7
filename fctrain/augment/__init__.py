"""Data augmentation: rule-based changes to the training rows, set by `augment.*`.

`step.StepAugmenter` is the entry point for a step's rows. It adds requests (extra_requests.py) and then varies the
tool lists (tool_lists.py). before_training.py has the few changes that are made once, to a whole split.
"""
