# Varies the tool lists, for a model that will meet tools that it was not trained on. The values have not been tuned.
distractors: 3
shuffle_tools: true
remove_tools: 0.1
join_requests: 0.1
