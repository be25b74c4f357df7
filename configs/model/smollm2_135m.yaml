name: HuggingFaceTB/SmolLM2-135M-Instruct
max_length: 4096
