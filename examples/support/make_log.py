"""Writes a made-up gateway log for docs/tutorial.md: customers of the built-in shop, in English and Chinese.

    python examples/support/make_log.py data/support/requests.jsonl.gz

The records have the main keys of LiteLLM's standard logging payload. As in a real log, there is one for each request to
the model, conversations are interleaved, a few requests failed, and customers give personal data.
"""

import gzip
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import fctrain


def as_sent(message: dict) -> dict:
    """Returns the message as it goes over the wire, where a call's arguments are a JSON string."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}


def records_of(row: dict, rng: random.Random) -> Iterator[dict]:
    """Yields a record for each of the assistant's turns, and now and then one for an attempt that failed."""
    messages = [as_sent(message) for message in row["messages"]]
    if rng.random() < 0.3:
        request = next(message for message in messages if message["role"] == "user")
        request["content"] += f" (+1 202 555 01{rng.randrange(100):02})"
    time = 1_750_000_000 + rng.uniform(0, 3600)
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        time += rng.uniform(1, 60)
        record = {
            "call_type": "acompletion",
            "model": "support-agent",
            "startTime": time,
            "messages": messages[:index],
            "model_parameters": {"tools": row["tools"]},
        }
        if rng.random() < 0.02:
            yield record | {"status": "failure", "error_str": "RateLimitError", "response": None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        yield record | {"status": "success", "response": {"object": "chat.completion", "choices": [choice]}}


def main(path: Path, conversations: int = 60) -> None:
    rng = random.Random(0)
    rows = fctrain.synthesize(env="shop", rows=conversations).rows
    records = sorted((record for row in rows for record in records_of(row, rng)), key=lambda r: r["startTime"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wt", encoding="utf-8") as log:
        log.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    print(f"Wrote {len(records)} requests from {len(rows)} conversations to {path}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
