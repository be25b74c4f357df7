"""Counts the tokens that the prefix tree saves when each turn is trained after its own prompt in Qwen3's template.

    python scripts/native_tokens.py tau-bench/gpt-4o-airline.json --tools tau-bench/airline_tools.json --field traj

It uses the template that TRL stores and Qwen's vocabulary, and loads no model.
"""

import argparse
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from speed.qwen import qwen_tokenizer

from fctrain.chat.conversation import Conversation
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.config.settings import ModelConfig
from fctrain.data.rows import Row, read_options, read_rows
from fctrain.models.local.dialects import choose_dialect
from fctrain.tree.packing import TREE

ROWS_PER_STEP = 16


def qwen3_encoder() -> Encoder:
    tokenizer = qwen_tokenizer()
    tokenizer.add_tokens(["<tool_response>", "</tool_response>", "<think>", "</think>"])
    tokenizer.chat_template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(Path(folder))
        return Encoder(choose_dialect(ModelConfig(name=folder), reasoning="drop"), tokenizer.backend_tokenizer)


def tree_tokens(sequences: Sequence[Encoded]) -> int:
    rows = sorted(((sequence,) for sequence in sequences), key=TREE.order)
    return sum(TREE.added_tokens(rows[:index], row) for index, row in enumerate(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--tools")
    parser.add_argument("--field", default="messages", help="the key under which a row has its messages")
    options = parser.parse_args()

    encoder = qwen3_encoder()
    reading = read_options(tools=options.tools, fields={"messages": options.field})
    rows = [row.item for row in read_rows(options.file, reading, encoder.dialect) if isinstance(row, Row)]
    encoded = [encoder.sequences(row) for row in rows if isinstance(row, Conversation)]
    steps = [encoded[start : start + ROWS_PER_STEP] for start in range(0, len(encoded), ROWS_PER_STEP)]
    counts = {
        "each turn alone": sum(len(sequence) for row in encoded for sequence in row),
        "a tree for each row": sum(map(tree_tokens, encoded)),
        f"a tree for each step of {ROWS_PER_STEP} rows": sum(
            tree_tokens([sequence for row in step for sequence in row]) for step in steps
        ),
        "each row's last sequence, with no sharing": sum(len(row[-1]) for row in encoded),
        "trained": sum(int(sequence.loss_mask.sum()) for row in encoded for sequence in row),
    }
    print(f"{len(encoded)} rows give {sum(map(len, encoded))} sequences.")
    for name, tokens in counts.items():
        print(f"{tokens:>12,}  {name}")


if __name__ == "__main__":
    main()
