#!/usr/bin/env bash
# sbatch --nodes 2 scripts/train.sbatch recipe=qwen2_5_7b_multi_gpu run_dir=/shared/runs/qwen data.train=rows.jsonl
#
# Submit it from the checkout, with its environment active. Every node must see the checkout, the data and run_dir.
# LAUNCH_CONFIG=scripts/fsdp2.yaml shards the model. Five minutes before its time is up, the job saves and ends;
# submitting it again continues the run.
#SBATCH --job-name=fctrain
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --signal=TERM@300
#SBATCH --requeue
set -euo pipefail

# The launcher would kill its processes 30 s after the signal, and they must finish a step and save. torch 2.11 has no
# such setting, so there keep runtime.save_steps low.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT="${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-290}"

hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
launch=(
    --config_file "${LAUNCH_CONFIG:-scripts/ddp.yaml}"
    --num_machines "$SLURM_JOB_NUM_NODES"
    --num_processes "$((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))"
    --main_process_ip "${hosts%%$'\n'*}"
    --main_process_port "${MAIN_PORT:-$((20000 + SLURM_JOB_ID % 10000))}"
    -m fctrain train
)
# Each node fills in its own rank. If one fails, srun ends the others.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' node "${launch[@]}" "$@"
