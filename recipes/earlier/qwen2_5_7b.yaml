model:
  dtype: bfloat16
data:
  train:
    - {path: hiyouga/glaive-function-calling-v2-sharegpt, rows: 20000}
    - {path: demo, rows: 3000}
  on_error: drop
curriculum: mixed
sft:
  epochs: 1
runtime:
  device: cuda
