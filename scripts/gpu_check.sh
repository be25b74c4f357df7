#!/usr/bin/env bash
# python3 scripts/run.py scripts/gpu_check.sh [--data DIR] [--json]
#
# Checks the CUDA path against the plain one, and then runs the benchmark on a Qwen2.5-7B shape with random weights.
# It needs one 80 GB GPU, and no network. The options go to scripts/benchmark.py.
set -euo pipefail
root=$(dirname "$0")/..
export HF_HUB_OFFLINE=1

python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("This check needs a CUDA GPU, and torch finds none.")'
(cd "$root" && FCTRAIN_GPU_TESTS=1 python -m pytest -q -n 6 --maxprocesses 6 --dist load tests/gpu >&2)
python "$root/scripts/benchmark.py" --model random-7b "$@"
