"""The benchmark's workloads. The `own_tools` files must not change, so that its figures stay comparable."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fctrain.chat.conversation import Preference
from fctrain.chat.encoder import Encoded, Encoder
from fctrain.chat.truncation import fit_preference, split_into_windows
from fctrain.data.rows import ReadOptions, Row, read_rows
from fctrain.data.sources.tools import load_tools
from fctrain.tree.schedule import SequenceGroup

HERE = Path(__file__).parent
WINDOW = 8192
UNSHARED_LENGTH = 4096

Step = list[SequenceGroup]


@dataclass(frozen=True)
class Workload:
    """A data set, with how many of its rows make one optimizer step."""

    name: str
    file: str | None  # None stands for random tokens, all of which are trained.
    rows_per_step: int = 16
    tools: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)  # Further arguments of ReadOptions.
    public: bool = False  # Its files are under --data, and not in this folder.
    long: bool = False  # Its rows are so long that a CPU needs a smaller model.
    first_turn_only: bool = False  # Each conversation is cut after the assistant's first turn.
    tokens_per_pass: int | None = None  # A token budget to use in place of the recipes'.
    gpu_only: bool = False  # A CPU runs it only if --only names it.

    def steps(self, count: int, encoder: Encoder, data: Path | None) -> list[Step]:
        """Draws the rows of `count` steps. They are the same every time."""
        wanted = count * self.rows_per_step
        folder = data if self.public and data else HERE
        rows = self._read(folder / self.file, folder, encoder) if self.file else _random_rows(wanted, encoder)
        rng = random.Random(0)
        return [rng.sample(rows, self.rows_per_step) for _ in range(count)]

    def _read(self, path: Path, folder: Path, encoder: Encoder) -> list[SequenceGroup]:
        reading = ReadOptions(tools=load_tools(str(folder / self.tools)) if self.tools else (), **self.reading)
        rows: list[SequenceGroup] = []
        for item in (row.item for row in read_rows(str(path), reading, encoder.dialect) if isinstance(row, Row)):
            if isinstance(item, Preference):
                rows.append(fit_preference(item, encoder, WINDOW))
            elif self.first_turn_only:
                index, turn = item.trained_turns()[0]
                rows.append((encoder.encode(item.before(index).then(turn)),))
            else:
                rows += [(window.encoded,) for window in split_into_windows(item, encoder, WINDOW)[0]]
        return rows


def _random_rows(count: int, encoder: Encoder) -> list[SequenceGroup]:
    ids = np.random.default_rng(0).integers(encoder.tokenizer.get_vocab_size(), size=(count, UNSHARED_LENGTH))
    return [(Encoded(row.astype(np.int32), np.arange(UNSHARED_LENGTH) > 0),) for row in ids]


def shrink_vocabulary(steps: list[Step]) -> tuple[list[Step], int]:
    """Renumbers the rows' tokens into a vocabulary of only those in use. Returns the new steps, and its size."""
    used = np.unique(np.concatenate([sequence.ids for step in steps for row in step for sequence in row]))

    def renumber(sequence: Encoded) -> Encoded:
        return Encoded(used.searchsorted(sequence.ids).astype(np.int32), sequence.loss_mask)

    return [[tuple(map(renumber, row)) for row in step] for step in steps], len(used)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("own_tools_sft", "own_tools_sft.jsonl", tools="own_tools.json"),
        Workload("own_tools_dpo", "own_tools_dpo.jsonl", 8, tools="own_tools.json"),
        Workload("stock_sft", "openai/stock_toolcall_training.jsonl", public=True),
        Workload("glaive_sft", "glaive/glaive_toolcall_en_demo.json", public=True),
        Workload(
            "tau_sft",
            "tau-bench/gpt-4o-airline.json",
            tools="tau-bench/airline_tools.json",
            reading={"fields": {"messages": "traj"}, "where": {"reward": 1}},
            public=True,
            long=True,
        ),
        Workload(
            "long_prefix_sft",
            "tau-bench/gpt-4o-airline.json",
            32,
            tools="tau-bench/airline_tools.json",
            reading={"fields": {"messages": "traj"}, "where": {"reward": 1}},
            public=True,
            long=True,
            first_turn_only=True,
            tokens_per_pass=2048,  # This is about half of the prefix.
        ),
        Workload("unshared_sft", None, 4, long=True, gpu_only=True),
        Workload("own_tools_sft_64", "own_tools_sft.jsonl", 64, tools="own_tools.json", gpu_only=True),
    )
}
