"""Time evaluation: against a slow server, and on a local model against plain batched `generate`.

    python scripts/eval_benchmark.py served
    python scripts/eval_benchmark.py local HuggingFaceTB/SmolLM2-135M-Instruct

`served` runs the whole command on 300 cases, against a stand-in that takes a second for each reply. `local` answers
the example cases both ways, greedily, in fp32 on the CPU, and compares the replies. Loading is not timed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fctrain.chat.encoder import Encoder
from fctrain.chat.model import Request
from fctrain.data.rows import ReadOptions
from fctrain.data.sources.tools import load_tools
from fctrain.evaluation.readers.suite import read_suite
from fctrain.models.local.loading import load_weights
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local

EXAMPLES = Path(__file__).parents[1] / "examples" / "cases.yaml"
TOOLS = "fctrain.tools.demo"
CASES, CONCURRENCY = 300, 32
MAX_NEW_TOKENS = 48


class SlowHandler(BaseHTTPRequestHandler):
    """Stands in for a chat API that takes one second for each reply."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(1)
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(b'{"choices": [{"message": {"content": "Hello."}}]}')


class Server(ThreadingHTTPServer):
    request_queue_size = CONCURRENCY


def served() -> None:
    cases = [{"test_id": n, "input": f"Hello, number {n}.", "expected_tool": None} for n in range(CASES)]
    with Server(("127.0.0.1", 0), SlowHandler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (file := Path(folder, "cases.json")).write_text(json.dumps(cases))
        model = f"openai:slow@http://127.0.0.1:{server.server_port}/v1"
        flags = ["--tools", TOOLS, "--model", model, "--concurrency", str(CONCURRENCY), "--out", folder]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fctrain", "eval", file, *flags], check=True)
        print(f"{CASES} cases at concurrency {CONCURRENCY}: {time.perf_counter() - started:.1f} s")


def plain_generate(model: Any, encoder: Encoder, requests: Sequence[Request]) -> list[str]:
    """Answers the requests as one left-padded batch, with transformers' own greedy `generate`."""
    import torch

    prompts = [list(encoder.encode_prompt(request.prompt)) for request in requests]
    stop = encoder.end_of_turn_id
    longest = max(map(len, prompts))
    ids = torch.tensor([[-1] * (longest - len(prompt)) + prompt for prompt in prompts])
    settings = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": stop, "pad_token_id": stop}
    rows = model.generate(ids.clamp(min=0), attention_mask=ids >= 0, max_new_tokens=MAX_NEW_TOKENS, **settings)
    return [encoder.decode([token for token in row if token != stop]) for row in rows[:, longest:].tolist()]


def timed(name: str, work: Callable[[], list[str]]) -> tuple[list[str], float]:
    wall, processor = time.perf_counter(), time.process_time()
    texts = work()
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"{name}: {wall:.1f} s, and {processor:.1f} s of processor time", flush=True)
    return texts, wall


def local(name: str) -> None:
    from transformers import AutoModelForCausalLM

    suite = read_suite([str(EXAMPLES)], ReadOptions(tools=load_tools(TOOLS)), None, episodes=False)
    requests = [Request(case.prompt) for case in suite.cases]
    saved = find_local(ModelSpec(name), ModelSettings(MAX_NEW_TOKENS, dtype="float32", device="cpu"))
    base, model = saved.base, saved.load()
    stock = load_weights(AutoModelForCausalLM, base.folder, dtype=base.dtype)
    ours, our_seconds = timed("fctrain", lambda: [reply.text for reply in model.reply(requests)])
    theirs, their_seconds = timed("generate", partial(plain_generate, stock, base.encoder, requests))
    same = sum(first == second for first, second in zip(ours, theirs, strict=True))
    print(f"{their_seconds / our_seconds:.1f} times as fast, and {same} of {len(requests)} replies are the same")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("served")
    modes.add_parser("local").add_argument("model")
    options = parser.parse_args()
    if options.mode == "served":
        served()
    else:
        local(options.model)
