"""Time `fctrain eval` on shop tasks against a plain loop over transformers' `generate`, and compare their transcripts.

    python scripts/rollout_benchmark.py MODEL [--tasks 500] [--plain-tasks 20]

The plain loop plays one task at a time, and gives `generate` the whole conversation in each turn. Its time for a task
does not depend on the other tasks, so `--plain-tasks` may limit it to an evenly spaced sample. The time for all is
then estimated from that sample's time for each turn. Both are greedy, in fp32 on the CPU. Only fctrain's time includes
loading the model and checking the tasks. It exits with 1 if any transcript differs.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import GenerationConfig

import fctrain
from fctrain.chat.encoder import Encoder
from fctrain.chat.model import Reply, Request, reply_of
from fctrain.console import show_log
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.loading import load_environment

MAX_NEW_TOKENS = 96


@dataclass(frozen=True)
class PlainModel:
    """A `ChatModel` that calls `generate` once for each request, and keeps nothing between calls."""

    module: Any
    encoder: Encoder

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        stops = self.encoder.stop_ids
        settings = GenerationConfig(
            max_new_tokens=MAX_NEW_TOKENS, do_sample=False, eos_token_id=stops, pad_token_id=stops[0], use_cache=True
        )
        replies = []
        for request in requests:
            ids = torch.tensor(self.encoder.encode_prompt(request.prompt), dtype=torch.long)[None]
            generated = self.module.generate(ids, attention_mask=torch.ones_like(ids), generation_config=settings)
            output = generated[0, ids.size(1) :].tolist()
            cut_off = output[-1] not in stops
            replies.append(
                reply_of(self.encoder.decode(output if cut_off else output[:-1]), cut_off, self.encoder.dialect)
            )
        return replies


def load_plain_model(name: str) -> PlainModel:
    """Loads the model with transformers' own attention, and merges its adapter if it has one."""
    saved = find_local(ModelSpec(name), ModelSettings(dtype="float32", device="cpu"))
    base = replace(saved.base, tree=False)
    module = load_with_adapter(base, saved.adapter, writable=True).merge_and_unload() if saved.adapter else base.load()
    return PlainModel(module.eval(), base.encoder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a Hub name, a model folder or a run folder")
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--plain-tasks", type=int, help="how many of them the plain loop plays (default: all)")
    parser.add_argument("--out", help="a folder for fctrain's report")
    options = parser.parse_args()
    show_log()

    started = time.perf_counter()
    [scored] = fctrain.evaluate(
        f"test:{options.tasks}",
        options.model,
        env="shop",
        by=["language", "requests"],
        out=options.out,
        resume="never",
        max_new_tokens=MAX_NEW_TOKENS,
        dtype="float32",
        device="cpu",
    ).models
    our_seconds = time.perf_counter() - started
    all_turns = sum(len(result.shown_attempt.answer.replies) for result in scored.results)
    print(
        f"fctrain: {scored.cases} tasks and {all_turns} turns in {our_seconds:.0f} s; {scored.passed} passed",
        flush=True,
    )

    sample = scored.results[:: options.tasks // (options.plain_tasks or options.tasks)]
    model, settings = load_plain_model(options.model), AttemptSettings(load_environment("shop"))
    turns = same = 0
    started = time.perf_counter()
    for result in sample:
        assert result.case.task
        attempt = Attempt(result.case.task, model, settings)
        run_attempts([attempt])
        turns += len(attempt.replies)
        same += attempt.outcome == result.shown_attempt.answer.outcome
    seconds = time.perf_counter() - started
    estimate = seconds * all_turns / turns
    print(f"plain: {len(sample)} tasks and {turns} turns in {seconds:.0f} s, which is {estimate:.0f} s for all")
    print(
        f"fctrain is {estimate / our_seconds:.1f} times as fast, and {same} of {len(sample)} transcripts are the same"
    )
    return 0 if same == len(sample) else 1


if __name__ == "__main__":
    sys.exit(main())
