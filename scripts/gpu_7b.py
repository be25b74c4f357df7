"""Measure QLoRA's peak memory and the speed of generation on a GPU, with Qwen2.5-7B's shape and random weights.

    python scripts/gpu_7b.py qlora --data DIR   # runs the qwen2_5_7b_qlora recipe within a 24 GB card's memory
    python scripts/gpu_7b.py generation

`qlora` trains on the airline trajectories, whose rows fill every pass and the whole KV cache. It needs 16 GB of disk
for the model. docs/speed.md has the files for --data.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from speed.measure import now
from speed.model import RANDOM_7B, load_benchmark_model
from speed.qwen import qwen_7b_config, qwen_tokenizer
from speed.workloads import WORKLOADS
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

import fctrain
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.encoder import Encoder
from fctrain.console import log
from fctrain.models.local.memory import free_memory
from fctrain.tree import decoding
from fctrain.tree.decoding_graphs import DecodingGraphs
from fctrain.tree.layers import use_tree
from fctrain.tree.prefix_cache import PrefixCache

CUDA = torch.device("cuda", 0)
CARD_BYTES = 22.5 * 2**30  # What a 24 GB card leaves to torch, after the driver and the CUDA context.
NEW_TOKENS = 48


class PeakReporter(logging.Handler):
    """Prints each of a run's messages with the peak memory since the message before."""

    def emit(self, record: logging.LogRecord) -> None:
        allocated, reserved = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
        print(f"{allocated:5.1f} GB allocated, {reserved:5.1f} reserved, until: {record.getMessage()}", flush=True)
        torch.cuda.reset_peak_memory_stats()


def measure_qlora(data: Path) -> None:
    workload = WORKLOADS["tau_sft"]
    source = {"path": data / str(workload.file), "tools": data / str(workload.tools), **workload.reading}
    with tempfile.TemporaryDirectory() as folder:
        with CUDA:
            AutoModelForCausalLM.from_config(qwen_7b_config(), dtype=torch.bfloat16).save_pretrained(folder)
        qwen_tokenizer().save_pretrained(folder)
        free_memory()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_per_process_memory_fraction(CARD_BYTES / torch.cuda.get_device_properties(CUDA).total_memory)
        log.addHandler(PeakReporter())
        log.setLevel(logging.INFO)
        settings = {
            "model.name": folder,
            "data": {"train": [source], "validation_size": 4, "test_size": 0},
            "curriculum": "mixed",
            "general_chat": {"check": False, "rows": 0},
            "sft": {"epochs": 0.2, "rows_per_step": 6},
            "dpo": {"rounds": 1, "rehearsal_weight": 0, "mining": {"max_prompts": 4, "samples": 2, "min_pairs": 8}},
            "eval": {"max_cases": 24, "max_new_tokens": 16},
        }
        fctrain.train("qwen2_5_7b_qlora", Path(folder, "run"), settings=settings)


def time_generation() -> None:
    """Times greedy replies of a fixed length to the `own_tools` requests, in bf16 with an unmerged adapter."""
    benchmark = load_benchmark_model(RANDOM_7B, CUDA)
    plain, model = benchmark.fresh().eval(), benchmark.fresh().eval()
    use_tree(model.get_base_model())
    [rows] = WORKLOADS["own_tools_sft_64"].steps(1, Encoder(QWEN, benchmark.tokenizer.backend_tokenizer), None)
    requests = [row.ids[: np.argmax(row.loss_mask)] for (row,) in rows]
    graphs = DecodingGraphs(model)

    def greedy(logits: Tensor, _indices: list[int], of_rows: list[int]) -> Tensor:
        return logits.argmax(-1)[of_rows]

    def generate_plainly(count: int) -> None:
        prompts = [torch.tensor(ids, dtype=torch.long) for ids in requests[:count]]
        ids = pad_sequence(prompts, batch_first=True, padding_value=-1, padding_side="left").to(CUDA)
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        plain.generate(input_ids=ids.clamp(min=0), attention_mask=ids >= 0, do_sample=False, pad_token_id=0, **lengths)

    def generate(count: int, replayed: DecodingGraphs | None) -> None:
        decoding.generate(model, requests[:count], greedy, -1, NEW_TOKENS, PrefixCache(131072), replayed)

    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN would make a new plan for every token.
    for count in (1, 64):
        ways = {
            "fctrain": partial(generate, count, graphs),
            "without graphs": partial(generate, count, None),
            "generate": partial(generate_plainly, count),
        }
        for name, way in ways.items():
            seconds = []
            for _ in range(2):  # The first run records the graphs.
                start = now(CUDA)
                way()
                seconds.append(now(CUDA) - start)
            print(f"{count} prompts, {name}: {seconds[1]:.2f} s, and {seconds[0]:.2f} s the first time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("qlora", "generation"))
    parser.add_argument("--data", type=Path, metavar="DIR", default=Path("data"))
    options = parser.parse_args()
    if options.what == "qlora":
        measure_qlora(options.data)
    else:
        time_generation()


if __name__ == "__main__":
    main()
