# accelerate launch -m fctrain train recipe=qwen2_5_7b_base run_dir=runs/qwen-base data.train=YOUR_FILE.jsonl
#
# The Qwen2.5-7B base model. Its ChatML and tool-call tokens were never trained, so this recipe trains their
# embeddings together with the LoRA adapter.
defaults: [qwen2_5_7b, _self_]

model:
  name: Qwen/Qwen2.5-7B
adapter:
  train_markers: true
general_chat: {rows: 0} # A base model has no answers of its own to keep.
