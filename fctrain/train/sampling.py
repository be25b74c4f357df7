"""Generating for evaluation and mining: shared out between the processes, and saved as it goes."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from fctrain.chat.model import Reply, Request
from fctrain.config import Config
from fctrain.console import progress
from fctrain.files import write_json
from fctrain.models.base import BaseModel
from fctrain.models.local import LocalModel, reply_of
from fctrain.train.processes import Processes


def saved_replies(
    title: str,
    requests: Sequence[Request],
    folder: Path,
    base: BaseModel,
    adapter: Path | None,
    config: Config,
    processes: Processes,
) -> list[Reply]:
    """The replies to `requests`. Only those that `folder` lacks are generated."""

    def read() -> dict[int, tuple[str, bool]]:
        saved = (entry for path in folder.glob("*.json") for entry in json.loads(path.read_bytes()))
        return {entry["request"]: (entry["text"], entry["cut_off"]) for entry in saved}

    saved = processes.on_main(read)
    if missing := [index for index in range(len(requests)) if index not in saved]:
        size = min(config.runtime.save_replies, math.ceil(len(missing) / processes.count))
        own = [missing[start : start + size] for start in range(0, len(missing), size)][
            processes.rank :: processes.count
        ]
        with progress(title, sum(map(len, own))) as advance:
            module = base.for_generation(adapter)
            model = LocalModel(base, module, config.eval.max_new_tokens, config.runtime.generation_tokens, advance)
            for indices in own:
                replies = zip(indices, model.reply([requests[index] for index in indices]), strict=True)
                entries = [{"request": index, "text": reply.text, "cut_off": reply.cut_off} for index, reply in replies]
                write_json(folder / f"{indices[0]:06}.json", entries)
        processes.gather(None)
        saved = processes.on_main(read)
    return [reply_of(*saved[index], base.encoder.dialect) for index in range(len(requests))]
