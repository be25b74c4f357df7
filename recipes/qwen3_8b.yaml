# accelerate launch -m fctrain train recipe=qwen3_8b run_dir=runs/qwen3 data.train=YOUR_FILE.jsonl
#
# Qwen3-8B in its own chat template, with bf16 LoRA, for a 40 GB GPU. It has the data and the settings of qwen2_5_7b,
# which have not been tuned for it. Those rows have no reasoning, so it is trained and scored with thinking off. If your
# rows have reasoning, add data.reasoning=native and eval.max_new_tokens=4096.
defaults: [qwen2_5_7b, _self_]

model:
  name: Qwen/Qwen3-8B
  dialect: native
runtime:
  generation_tokens: 65536 # A token's keys and values take 147 KB, against 57 KB in Qwen2.5-7B.
