# For a model that will meet tools it was not trained on. These values are starting points.
defaults: [none, _self_]

distractors: 3
shuffle_tools: true
mask_names: 0.3
refusals: 0.1
parallel: 0.1
