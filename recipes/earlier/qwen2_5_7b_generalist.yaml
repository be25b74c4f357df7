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
    - {path: demo, rows: 1000}
  repair: true
  hold_out: tools
  test_size: 0
