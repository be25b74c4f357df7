"""Measures how long a large augmented run takes to reach its first step, and how much memory it needs.

    python scripts/startup_benchmark.py --rows 200000
    python scripts/startup_benchmark.py --rows 200000 --like chats.json --like dev.jsonl,tool.jsonl

It writes that many distinct rows, as variations of the rows in the `--like` files or else of the demo's conversations.
A run on them is stopped after its first step, and then continued for one more. Each figure covers a whole process,
from Python's start to the end of that step. The model is the tiny one, so that nearly all the time goes to the data.
Other arguments are overrides for `fctrain train`.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, ToolSpec, User
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.wire import row_dict
from fctrain.data.rows import Row, read_options, read_rows
from fctrain.demo.conversations import demo_conversations

ROWS_PER_TOOL_VARIANT = 20_000  # after this many rows, every tool gets a new description
OVERRIDES = (
    "model=tiny",
    "model.max_length=8192",
    "sft.rows_per_step=4",
    "augment=generalist",
    "augment/extra_requests=generalist",
    "curriculum=mixed",
    "dpo.rounds=0",
    "general_chat.rows=0",
    "eval.max_cases=4",
    "eval.max_new_tokens=4",
    "runtime.device=cpu",
)


def read_originals(sources: Sequence[str]) -> list[Conversation]:
    """The usable conversations of each source, which is FILE or FILE,TOOLS."""
    if not sources:
        return list(demo_conversations(1000, "train", 0, parallel=True))
    originals = []
    for source in sources:
        path, _, tools = source.partition(",")
        rows = read_rows(path, read_options(tools=tools or None), QWEN)
        originals += [row.item for row in rows if isinstance(row, Row) and isinstance(row.item, Conversation)]
    return originals


def varied_rows(originals: Sequence[Conversation], count: int) -> Iterator[Conversation]:
    """Yields rows whose texts all differ, and most of which have a tool list of their own."""
    rng = random.Random(0)
    all_tools = list(dict.fromkeys(tool for row in originals for tool in row.tools))
    for number in range(count):
        row = rng.choice(originals)
        offered = {tool.name: tool for tool in [*rng.sample(all_tools, min(len(all_tools), 2)), *row.tools]}
        tools = tuple(_tool_variant(tool, number // ROWS_PER_TOOL_VARIANT) for tool in offered.values())
        yield Conversation(tuple(_message_variant(message, number) for message in row.messages), tools)


def _tool_variant(tool: ToolSpec, version: int) -> ToolSpec:
    definition = tool.definition
    definition["function"]["description"] = f"{tool.description.rstrip('.')}. This is version {version}."
    return ToolSpec.of(definition)


def _message_variant(message: Message, number: int) -> Message:
    if isinstance(message, User | Assistant) and message.content:
        return replace(message, content=f"{message.content} (#{number})")
    return message


def train_one_step(overrides: Sequence[str]) -> int:
    """Runs `fctrain train` in this process, and sends it SIGTERM in its first step so that it saves and stops."""
    from fctrain.cli.main import main
    from fctrain.training.trainers import SftTrainer

    training_step = SftTrainer.training_step

    def step_and_stop(*arguments: Any) -> Any:
        signal.raise_signal(signal.SIGTERM)
        return training_step(*arguments)

    SftTrainer.training_step = step_and_stop  # type: ignore[assignment]
    return main(["train", *overrides])


def measure(title: str, overrides: Sequence[str], log: Path) -> None:
    started = time.monotonic()
    with log.open("w", encoding="utf-8") as file:
        child = subprocess.Popen([sys.executable, __file__, "--child", *overrides], stderr=file)
        _, _, usage = os.wait4(child.pid, 0)
    seconds, output = time.monotonic() - started, log.read_text(encoding="utf-8")
    if not (saved := re.search(r"is saved after step (\d+)", output)):
        sys.exit(f"The run did not stop after a step:\n{output}")
    print(
        f"{title}: step {saved[1]} done after {seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU time), "
        f"with a peak of {usage.ru_maxrss / 2**20:.2f} GiB.",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--like", action="append", default=[], metavar="FILE[,TOOLS]", help="the rows to vary")
    parser.add_argument("--write", type=Path, metavar="FILE", help="only write the rows, to this file")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options, overrides = parser.parse_known_args()
    if options.child:
        return train_one_step(overrides)
    with tempfile.TemporaryDirectory() as scratch:
        data = options.write or Path(scratch, "rows.jsonl")
        with data.open("w", encoding="utf-8") as file:
            for row in varied_rows(read_originals(options.like), options.rows):
                file.write(strict_json.dumps(row_dict(row)) + "\n")
        print(f"{options.rows:,} rows, {data.stat().st_size / 1e6:.0f} MB.", flush=True)
        if not options.write:
            overrides = [*OVERRIDES, f"data.train={data}", f"run_dir={scratch}/run", *overrides]
            measure("Start", overrides, Path(scratch, "log"))
            measure("Resume", overrides, Path(scratch, "log"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
