defaults: [qwen2_5_7b, _self_]

name: tiny-random # a two-layer Qwen2 with random weights, made in the run folder
dtype: float32
max_length: 4096
