# @package augment
# Adds requests to each step, for a model that will meet tools that it was not trained on. recipe=generalist_small
# was measured with these values.
merge_tool_lists: 4
new_values: 0.2
list_values: 0.15
parallel_calls: 0.5
irrelevant_requests: 1.0
held_out: true
