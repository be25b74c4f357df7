# accelerate launch -m fctrain train recipe=qwen2_5_7b_generalist run_dir=runs/qwen-generalist
#
# Qwen2.5-7B-Instruct for tools that it was not trained on, in English and Chinese. scripts/bfcl_7b.sh trains it and
# scores it on BFCL, so no test rows are held out. xLAM is gated: accept its terms on the Hub, and run `hf auth login`.
# The numbers of rows are starting points.
defaults:
  - qwen2_5_7b
  - override /augment: generalist
  - override /augment/extra_requests: generalist
  - _self_

augment: {restyle_names: 0.6}
data:
  train:
    - {path: Salesforce/xlam-function-calling-60k, rows: 20000} # CC-BY-4.0
    - {path: MadeAgents/xlam-irrelevance-7.5k, rows: 2500} # CC-BY-4.0
    - {path: Team-ACE/ToolACE} # Apache-2.0
    - {path: hiyouga/glaive-function-calling-v2-sharegpt, rows: 3000, with_tools: true} # Apache-2.0
    - {path: llamafactory/glaive_toolcall_zh, weight: 2} # Apache-2.0
    - {path: nvidia/Nemotron-Agentic-v1, split: interactive_agent, rows: 6000} # CC-BY-4.0
    # Whole episodes with a user, in stateful environments that were generated apart from BFCL's.
    - path: hf://datasets/XXHStudyHard/EnvScaler-SFT-Traj-9K/envscaler_sft_traj_9k_metadata.json # MIT
      where: {traj_type: conversation}
      rows: 3000
    - {path: demo, rows: 1000}
  repair: true
  hold_out: tools
  test_size: 0
