defaults: [qwen2_5_7b, _self_]

data:
  train:
    - {path: llamafactory/glaive_toolcall_zh, weight: 3}
    - {path: hiyouga/glaive-function-calling-v2-sharegpt, rows: 4000}
    - {path: demo, rows: 1000}
