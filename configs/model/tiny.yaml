# A two-layer Qwen2 with random weights. It is made in the run folder, so nothing is downloaded.
name: tiny-random
dtype: float32
max_length: 4096
