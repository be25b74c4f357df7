"""Generating for evaluation and mining: shared out between the processes, and saved as it goes."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fctrain.chat.model import ChatModel, Reply, Request, reply_of
from fctrain.config.settings import Config
from fctrain.console import log, progress
from fctrain.errors import FctrainError
from fctrain.files import write_json
from fctrain.models.local.base import BaseLM
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.remote.vllm import served_models, serving_adapter, vllm_service
from fctrain.training.distributed import DistributedContext


def saved_replies(
    title: str,
    requests: Sequence[Request],
    folder: Path,
    base: BaseLM,
    adapter: Path | None,
    config: Config,
    distributed: DistributedContext,
    server: str | None = None,
) -> list[Reply]:
    """The replies to `requests`. Only those that `folder` lacks are generated."""

    def read() -> dict[int, tuple[str, bool]]:
        saved = (entry for path in folder.glob("*.json") for entry in json.loads(path.read_bytes()))
        return {entry["request"]: (entry["text"], entry["cut_off"]) for entry in saved}

    saved = distributed.on_main(read)
    if missing := [index for index in range(len(requests)) if index not in saved]:
        workers = 1 if server else distributed.world_size
        size = min(config.runtime.save_replies, math.ceil(len(missing) / workers))
        chunks = [missing[start : start + size] for start in range(0, len(missing), size)]
        if own := [chunk for number, chunk in enumerate(chunks) if number % workers == distributed.rank]:
            with (
                progress(title, sum(map(len, own))) as advance,
                _policy(base, adapter, config, server, advance) as model,
            ):
                for indices in own:
                    replies = zip(indices, model.reply([requests[index] for index in indices]), strict=True)
                    entries = [{"request": at, "text": reply.text, "cut_off": reply.cut_off} for at, reply in replies]
                    write_json(folder / f"{indices[0]:06}.json", entries)
                    advance(len(indices) if server else 0)
        distributed.gather(None)
        saved = distributed.on_main(read)
    return [reply_of(*saved[index], base.encoder.dialect) for index in range(len(requests))]


@contextmanager
def _policy(
    base: BaseLM, adapter: Path | None, config: Config, server: str | None, advance: Callable[[int], None]
) -> Iterator[ChatModel]:
    limit = config.eval.max_new_tokens
    if server:
        with serving_adapter(vllm_service(server), adapter, base.encoder, base.window, limit) as model:
            yield model
    else:
        yield LocalModel(base, load_for_generation(base, adapter), limit, config.runtime.generation_tokens, advance)


def check_mining_server(server: str, base: BaseLM, config: Config) -> None:
    """Before any training, so that a wrong address is not found hours later."""
    if config.adapter.train_markers or base.added_tokens:
        raise FctrainError("This run trains token rows, which vLLM cannot load. Leave runtime.mining_server out.")
    models = served_models(vllm_service(server))
    if not any(Path(str(model.get(key))).name == Path(base.name).name for model in models for key in ("id", "root")):
        log.warning("The mining server does not list %s. Its samples are of use only from that model.", base.name)
    needed = base.window + config.eval.max_new_tokens
    if short := [length for model in models if (length := model.get("max_model_len")) and length < needed]:
        log.warning(
            "The mining server reads %d tokens, and will refuse more. Give it --max-model-len %d.", short[0], needed
        )
