defaults: [qwen2_5_7b, _self_]

name: HuggingFaceTB/SmolLM2-135M-Instruct
max_length: 4096
