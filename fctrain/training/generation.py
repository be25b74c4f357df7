"""Generating a run's answers, for evaluation and for mining, with the evaluator that `fctrain eval` uses.

The queries are divided between the processes. Each saves its answers to a file of its own in the stage's folder, so a
continued run generates only those that are missing, with any number of processes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fctrain.chat.model import ChatModel, reply_of
from fctrain.chat.native.template import TemplateRefusal
from fctrain.config.settings import Config
from fctrain.console import log, progress
from fctrain.errors import FctrainError, PromptTooLong
from fctrain.evaluation.answers import Answer, open_answers, read_answer_folder
from fctrain.evaluation.generation import generate_answers
from fctrain.evaluation.models import from_chat_model
from fctrain.evaluation.queries import Query
from fctrain.models.local.base import BaseLM
from fctrain.models.local.generation import LocalModel, load_for_generation
from fctrain.models.local.memory import explain_out_of_memory
from fctrain.models.remote.vllm import served_models, serving_adapter, vllm_service
from fctrain.rollout.attempt import AttemptSettings
from fctrain.rollout.environment import EnvironmentFailure
from fctrain.runs import format_1
from fctrain.training.distributed import DistributedContext
from fctrain.training.memory import generation_advice


@dataclass(frozen=True)
class AnswerGenerator:
    base: BaseLM
    config: Config
    distributed: DistributedContext
    attempts: AttemptSettings | None = None  # for the queries whose cases are tasks

    def model_for(self, adapter: Path | None) -> BaseLM:
        """Returns the base model in the dialect that it answers in. It can write added tokens only with an adapter."""
        return self.base if adapter else self.base.untuned()

    def answers(
        self, title: str, queries: Sequence[Query], adapter: Path | None, folder: Path, server: str | None = None
    ) -> list[Answer]:
        """The answer of the base model with `adapter` to each query. Every process must call it, and gets them all.

        With a vLLM `server`, the main process sends it all the queries. An error stops the run, except in a sampled
        attempt at a task: an odd call may break the environment, and would do so again in a continued run.
        """
        queries = [
            replace(_without_file_name(query), tasks=self.attempts if query.case.task else None) for query in queries
        ]
        saved = self.distributed.on_main(lambda: self._saved_answers(queries, folder))
        missing = [query for query in queries if query.key not in saved]
        if missing:
            workers = 1 if server else self.distributed.world_size
            batch_size = min(self.config.runtime.save_replies, math.ceil(len(missing) / workers))
            own = [
                query for index, query in enumerate(missing) if index // batch_size % workers == self.distributed.rank
            ]
            generated = self._generate(title, own, adapter, folder, server, batch_size) if own else {}
            for share in self.distributed.gather(generated):
                saved |= share
        return [saved[query.key] for query in queries]

    def _saved_answers(self, queries: Sequence[Query], folder: Path) -> dict[str, Answer]:
        from_format_1 = {
            queries[index].key: Answer((reply_of(text, cut_off, self.base.encoder.dialect),))
            for index, (text, cut_off) in format_1.saved_texts(folder).items()
            if index < len(queries)
        }
        return from_format_1 | read_answer_folder(folder)

    def _generate(
        self, title: str, queries: list[Query], adapter: Path | None, folder: Path, server: str | None, batch_size: int
    ) -> dict[str, Answer]:
        file = open_answers(folder / f"rank-{self.distributed.rank}.jsonl", title)
        with (
            explain_out_of_memory(title, generation_advice(self.config.runtime)),
            progress(title, len(queries)) as advance,
            self._policy(adapter, server, None if self.attempts else advance) as policy,
        ):
            model = from_chat_model(
                title, lambda: policy, self.model_for(adapter).encoder.dialect, batch_size=batch_size
            )

            def on_batch(size: int) -> None:
                if isinstance(policy, LocalModel):
                    # A resumed run starts after a saved batch with an empty cache, and must round as this one does.
                    policy.cache.clear()
                # For single turns, a local model advances the bar itself, more often than once a batch.
                if self.attempts or server:
                    advance(size)

            are_sampled_tasks = bool(queries[0].tasks and queries[0].request.temperature)
            answers = generate_answers(
                queries, model, file, stop_on_error=not are_sampled_tasks, keep_order=True, on_progress=on_batch
            )
        for error in (answer.error for answer in answers):
            if error and not isinstance(error, EnvironmentFailure | PromptTooLong | TemplateRefusal):
                raise error
        return {query.key: answer for query, answer in zip(queries, answers, strict=True)}

    @contextmanager
    def _policy(
        self, adapter: Path | None, server: str | None, advance: Callable[[int], None] | None
    ) -> Iterator[ChatModel]:
        base, max_new_tokens = self.model_for(adapter), self.config.eval.max_new_tokens
        if server:
            with serving_adapter(vllm_service(server), adapter, base.encoder, base.window, max_new_tokens) as model:
                yield model
        else:
            module = load_for_generation(base, adapter)
            runtime, on_replies = self.config.runtime, advance or (lambda count: None)
            yield LocalModel(
                base, module, max_new_tokens, runtime.generation_tokens, on_replies, cuda_graphs=runtime.cuda_graphs
            )


def _without_file_name(query: Query) -> Query:
    """Drops the file's name from the case's id, so that the saved answer is still found after the data has moved."""
    return replace(query, case=replace(query.case, id=query.case.id.rpartition(":")[2]))


def check_mining_server(server: str, base: BaseLM, config: Config) -> None:
    """Check before any training that the server can sample for this run, so that a mistake is not found hours later."""
    if config.adapter.train_markers or base.added_tokens:
        raise FctrainError("This run trains token embeddings, which vLLM cannot load. Leave runtime.mining_server out.")
    models = served_models(vllm_service(server))
    served_names = {Path(str(model.get(key))).name for model in models for key in ("id", "root")}
    if Path(base.name).name not in served_names:
        log.warning("The mining server does not list %s. Its samples are of use only from that model.", base.name)
    needed = base.window + config.eval.max_new_tokens
    shortest = min((model.get("max_model_len") or needed for model in models), default=needed)
    if shortest < needed:
        log.warning(
            "The mining server reads %d tokens, and will refuse more. Give it --max-model-len %d.", shortest, needed
        )
