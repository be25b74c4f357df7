"""Time what generation shares: the cache across the turns of a chat, and the rows of one prompt's samples.

    python scripts/generation_benchmark.py HuggingFaceTB/SmolLM2-135M-Instruct

The chat is an `Agent` with the demo tools. A turn's time runs from `ask` until the model has the logits of its reply's
first token. The samples are drawn on demo requests, 2 and then 8 for each. How alike they are depends on the model and
the temperature, so the number of distinct texts is printed too. A fine-tuned run's folder shows the case of mining,
and `--temperature 0.001` the case in which nearly all samples are the same.

Everything runs in fp32 on the CPU, and loading is not timed. To compare two versions of fctrain, run this file with
PYTHONPATH set to each: equal digests mean equal texts.
"""

import argparse
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from fctrain import Agent
from fctrain.chat.model import Reply, Request
from fctrain.demo.conversations import demo_conversations
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.models.local.generation import LocalModel
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local

QUESTIONS = (
    "What is the weather in Oslo?",
    "And in Lisbon?",
    "What is 17 times 23?",
    "Thank you. What else can you do?",
)
MAX_NEW_TOKENS = 32

Clock = Callable[[], float]


def digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(repr(list(texts)).encode()).hexdigest()[:12]


def time_chat(model: LocalModel, clock: Clock) -> None:
    passes_ended: list[float] = []
    replies: list[Reply] = []

    class Recorder:
        folder = model.folder

        def reply(self, requests: Sequence[Request]) -> list[Reply]:
            replies.extend(model.reply(requests))
            return replies[-len(requests) :]

    agent = Agent(Recorder(), DEMO_TOOLBOX)
    waits = []
    with model.module.register_forward_hook(lambda *_: passes_ended.append(clock())):
        for number, question in enumerate(QUESTIONS, 1):
            passes_ended.clear()
            started = clock()
            agent.ask(question)
            waits.append(passes_ended[0] - started)
            tokens = replies[-1].usage.tokens
            print(f"turn {number}: first token after {waits[-1]:.3f} s, all {tokens} after {clock() - started:.2f} s")
    texts = [reply.text for reply in replies]
    print(f"a later turn's first token: {median(waits[1:]):.3f} s (median), digest {digest(texts)}", flush=True)


def time_samples(model: LocalModel, clock: Clock, prompt_count: int, temperature: float) -> None:
    prompts = [row.before(row.exchanges()[0].start + 1) for row in demo_conversations(prompt_count, "test", 0)]
    seconds = {}
    for samples in (2, 8):
        requests = [
            Request(prompt, temperature, f"{index} {sample}")
            for index, prompt in enumerate(prompts)
            for sample in range(samples)
        ]
        started = clock()
        texts = [reply.text for reply in replace(model).reply(requests)]  # The copy starts with an empty cache.
        seconds[samples] = clock() - started
        distinct = len({(request.prompt, text) for request, text in zip(requests, texts, strict=True)})
        print(
            f"{samples} samples: {seconds[samples]:.2f} s, {distinct} distinct of {len(texts)}, digest {digest(texts)}"
        )
    print(f"8 samples cost {seconds[8] / seconds[2]:.2f} times as much as 2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a Hub name, a model folder or a run folder")
    parser.add_argument("--only", choices=("chat", "samples"))
    parser.add_argument("--prompts", type=int, default=8, help="how many requests are sampled")
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a machine that is busy")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    model = find_local(ModelSpec(options.model), ModelSettings(MAX_NEW_TOKENS, dtype="float32", device="cpu")).load()
    if options.only != "samples":
        time_chat(model, clock)
    if options.only != "chat":
        time_samples(model, clock, options.prompts, options.temperature)


if __name__ == "__main__":
    main()
