# fctrain train recipe=generalist_small data.folder=data run_dir=runs/generalist
#
# SmolLM2-135M-Instruct learns to use tools that it was not trained on, and to decline when none fits, on two CPU
# cores. docs/results.md says where the files under data.folder come from.
defaults:
  - override /model: smollm2_135m
  - override /augment/extra_requests: generalist
  - _self_

model: {dtype: fastest, dialect: chatml}
adapter: {rank: 32, alpha: 64}
data:
  train:
    - {path: "${data.folder}/glaive/glaive_toolcall_en_demo.json", with_tools: true}
    - {path: "${data.folder}/seal-tools/dev.jsonl", tools: "${data.folder}/seal-tools/tool.jsonl"}
    - {path: "${data.folder}/xlam-layout/toolalpaca.json"}
  folder: data
  hold_out: tools
  validation_size: 70
  test_size: 0
  repair: true
  on_error: drop
augment: {split_requests: true, held_out: split, restyle_names: 0.6}
general_chat: {rows: 0} # Its data holds plain answers already.
curriculum: mixed
sft: {epochs: 1, rows_per_step: 6, optimizer: muon, learning_rate: 2.0e-3, scheduler: linear, max_grad_norm: 0.1}
dpo:
  rounds: 0 # Two rounds with these settings showed no gain.
  rows_per_step: 8
  learning_rate: 1.0e-4
  scheduler: linear
  max_grad_norm: 0.1
  mining: {share: 0.06, max_prompts: 100, samples: 3, min_pairs: 0}
eval: {max_new_tokens: 160, max_cases: 200}
runtime: {tokens_per_pass: 4096, activation_checkpointing: false, generation_tokens: 65536, save_steps: 10}
