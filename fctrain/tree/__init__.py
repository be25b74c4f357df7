"""The prefix tree: a shared prefix is computed once, in training and in generation."""
