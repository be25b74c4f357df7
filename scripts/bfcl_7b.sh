#!/usr/bin/env bash
# python3 scripts/run.py scripts/bfcl_7b.sh FOLDER [SETTING=VALUE …]
#
# Trains recipe=qwen2_5_7b_generalist, and scores it and Qwen2.5-7B-Instruct with the official BFCL v3 harness, behind
# vLLM. The settings go to `fctrain train`. It needs a GPU of 40 GB, curl, and Python 3.11 or 3.12, which the harness's
# NumPy has wheels for. The same command goes on from where it stopped.
set -euo pipefail
shopt -s nullglob

fail() { echo "$*" >&2 && exit 2; }
[[ ${1:-} && $1 != -* && $1 != *=* ]] || fail "Name a folder first: $0 FOLDER [SETTING=VALUE …]"
mkdir -p "$1"
out=$(realpath "$1")
settings=(recipe=qwen2_5_7b_generalist "${@:2}" "data.exclude='$out/questions.jsonl'" "run_dir=$out/run")

# The harness lists no Qwen2.5. This name picks its handler for Qwen's <tool_call> format, and no weights.
handler=Qwen/Qwen3-8B-FC
# It records a failed request as a wrong answer, and never asks again. Only a 400, for too long a prompt, is one.
unanswered='"result": "Error during inference: (Connection error|Request timed out|Error code: (40[1-9]|4[1-9]|5))'

make_venv() {
  local venv=$out/venvs/$1
  [[ -e $venv/installed ]] && return
  python -m venv "$venv"
  "$venv/bin/pip" install --quiet "${@:2}"
  touch "$venv/installed"
}

server=
stop_server() {
  [[ $server ]] || return 0
  kill "$server" 2>/dev/null || true
  wait "$server" || true
  server=
}
trap stop_server EXIT

score() {
  local root=$out/$1 model=$2 port results
  [[ -e $root/scored ]] && return
  mkdir -p "$root"
  port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  # With its own generation config, the base model alone would get a repetition penalty. The harness sends no key.
  # FlashInfer's sampler is compiled at start, which fails with a CUDA toolkit that does not suit vLLM's torch.
  PATH=$out/venvs/vllm/bin:$PATH VLLM_USE_FLASHINFER_SAMPLER=0 env -u VLLM_API_KEY vllm serve "$model" \
    --host 127.0.0.1 --port "$port" --dtype bfloat16 --generation-config vllm >"$root/vllm.log" 2>&1 &
  server=$!
  until curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/health" >/dev/null; do
    kill -0 "$server" 2>/dev/null || fail "vLLM ended before it was ready. See $root/vllm.log."
    sleep 0.5
  done

  for results in "$root"/result/*/*.json; do sed -Ei "/$unanswered/d" "$results"; done
  BFCL_PROJECT_ROOT=$root VLLM_ENDPOINT=127.0.0.1 VLLM_PORT=$port "$out/venvs/bfcl/bin/bfcl" generate \
    --model "$handler" --test-category all --skip-server-setup --local-model-path "$model"
  stop_server
  if grep -Erq "$unanswered" "$root/result"; then
    fail "vLLM left requests unanswered. See $root/vllm.log, and run this again to repeat them."
  fi
  BFCL_PROJECT_ROOT=$root "$out/venvs/bfcl/bin/bfcl" evaluate --model "$handler" --test-category all
  touch "$root/scored"
}

# This is the last release of v3. It imports transformers, and qwen-agent imports soundfile, without requiring them.
make_venv bfcl bfcl-eval==2025.8.6.2 transformers==4.57.6 qwen-agent==0.0.34 soundfile
make_venv vllm vllm==0.36.0
awk 1 "$out"/venvs/bfcl/lib/python*/site-packages/bfcl_eval/data/BFCL_v3_*.json </dev/null >"$out/questions.jsonl"
fctrain plan "${settings[@]}" # a fault in the data shows before any model is fetched

# The base model goes first, so that a fault in serving or scoring shows before the hours of training.
base=$(hf download Qwen/Qwen2.5-7B-Instruct --quiet)
score base "$base"
accelerate launch -m fctrain train "${settings[@]}"
[[ -e $out/merged/export.json ]] || fctrain export "$out/run" --to merged --out "$out/merged"
score tuned "$out/merged"

for name in base tuned; do
  echo "$name: $(sed -n 2p "$out/$name/score/data_overall.csv" | cut -d, -f2) overall; see $out/$name/score"
done
