"""A run from start to end: evaluate the base model, then the SFT stages, then rounds of mining and DPO.

Each piece of work first looks in the run folder for its own result. So running again is how a run resumes: what is
finished is read back, and what is not goes on from its last checkpoint.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peft import PeftModel

from fctrain.chat.model import Reply, Request
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.data.token_cache import cached_encoder
from fctrain.evaluation.report.page import percent
from fctrain.files import atomically, read_json, write_json, write_json_lines
from fctrain.models.local.adapters import load_with_adapter, load_with_new_adapter
from fctrain.models.local.memory import explain_out_of_memory, free_memory
from fctrain.runs.folder import RunFolder
from fctrain.runs.record import FORMAT_VERSION
from fctrain.training import mining
from fctrain.training.curriculum import SftStage, encode_steps, plan_steps
from fctrain.training.distributed import DistributedContext
from fctrain.training.memory import generation_advice, training_advice
from fctrain.training.preflight import Prepared, prepare
from fctrain.training.prompt import PROMPT_FILE
from fctrain.training.report import write_report
from fctrain.training.sampling import saved_replies
from fctrain.training.scores import results_of, score
from fctrain.training.stage import chosen_fall, fit
from fctrain.training.trainers import DpoTrainer, SftTrainer, TrainingJob
from fctrain.tree.packing import packing_of

Metrics = dict[str, Any]


def train(config: Config, distributed: DistributedContext) -> Metrics:
    """Run or continue the pipeline, and return what metrics.json holds."""
    folder = RunFolder(Path(config.run_dir).expanduser())
    with folder.locked() if distributed.is_main else nullcontext():
        run = Run(config, folder, distributed, prepare(config, folder, distributed))
        run.promote(run.evaluate("base", run.prepared.start), run.prepared.start)
        for stage in run.prepared.stages:
            run.sft(stage)
        for number in range(1, config.dpo.rounds + 1):
            if not run.dpo_round(f"dpo:{number}", number):
                break
        return run.finish()


@dataclass
class Run:
    config: Config
    folder: RunFolder
    distributed: DistributedContext
    prepared: Prepared
    stages: list[Metrics] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The last promoted stage, which the next one starts from.
    best: Metrics = field(default_factory=dict)
    adapter: Path | None = None
    has_trained: bool = False

    def sft(self, stage: SftStage) -> None:
        base, adapter = self.prepared.base, self.folder.stage(stage.name).adapter
        if not self.distributed.on_main(adapter.exists):
            with cached_encoder(base.encoder) as encoder:
                rows, steps = encode_steps(stage, encoder, base.window, self.config, self.prepared.distractors)
            log.info("%s: %d rows in %d steps.", stage.name, len(stage.windows), len(steps))
            self.fit(stage.name, steps, lambda model, job: SftTrainer(model, rows, job, stage.settings))
        self.promote(self.evaluate(stage.name, adapter, rows=len(stage.windows), replayed=stage.replayed), adapter)

    def dpo_round(self, name: str, number: int) -> bool:
        """Whether there were pairs to train on."""
        settings, stage, seed = self.config.dpo, self.folder.stage(name), f"{self.config.seed} {name}"
        cases = mining.prompts_of_round(self.prepared.mining, number, settings.mining)
        requests = mining.requests_for(cases, settings.mining, seed)
        server = self.config.runtime.mining_server
        replies = self.generate(f"{name} mining", requests, stage.path / "samples", self.adapter, server)
        mined = mining.mine(cases, replies, self.prepared.base, settings.mining, seed)
        mined.pairs += self.prepared.preferences
        if not mined.pairs:
            log.info("%s has no pairs, so the rounds end here.", name)
            return False
        summary = mined.summary()
        log.info(
            "%s: %d sampled pairs, %d by rule, %d from files.", name, *map(summary.get, ("sampled", "rule", "file"))
        )
        self.distributed.on_main(
            lambda: write_json_lines(stage.path / "pairs.jsonl", (p.as_dict() for p in mined.pairs))
        )

        pairs = [pair.encoded for pair in mined.pairs]
        if not self.distributed.on_main(stage.adapter.exists):
            self.fit(
                name, plan_steps(len(pairs), settings, seed), lambda model, job: DpoTrainer(model, pairs, job, settings)
            )
        history = read_json(stage.history)
        if fall := chosen_fall(history, settings.beta):
            self.warn(f"In {name}, {fall}")

        result = self.evaluate(name, stage.adapter, pairs=summary, first_sigmoid_loss=history[0]["sigmoid_loss"])
        before, after = self.best["validation"]["accuracy"], result["validation"]["accuracy"]
        if None not in (before, after) and after < before:
            log.info("%s is not promoted: validation fell from %s to %s.", name, percent(before), percent(after))
        else:
            self.promote(result, stage.adapter)
        return True

    def fit(
        self, name: str, steps: list[list[int]], make: Callable[[PeftModel, TrainingJob], SftTrainer | DpoTrainer]
    ) -> None:
        config, base, stage = self.config, self.prepared.base, self.folder.stage(name)
        packing = packing_of(base.tree)
        job = TrainingJob(
            name, stage.checkpoints, steps, base.tokenizer, packing, self.distributed, config.runtime, config.seed,
        )  # fmt: skip
        free_memory()
        model = (
            load_with_adapter(base, self.adapter)
            if self.adapter
            else load_with_new_adapter(base, config.adapter, config.seed)
        )
        trainer = make(model, job)
        longest = max(packing.added_tokens([], row) for row in trainer.rows)
        with explain_out_of_memory(name, training_advice(config.runtime, longest)):
            fit(trainer, stage, None if self.has_trained else config.resume_from)
        self.has_trained = True

    def generate(
        self, title: str, requests: Sequence[Request], folder: Path, adapter: Path | None, server: str | None = None
    ) -> list[Reply]:
        config, base = self.config, self.prepared.base
        free_memory()
        with explain_out_of_memory(title, generation_advice(config.runtime)):
            return saved_replies(title, requests, folder, base, adapter, config, self.distributed, server)

    def evaluate(self, name: str, adapter: Path | None, **facts: Any) -> Metrics:
        """Score an adapter on the held-out cases, and add the stage to the metrics."""
        stage, held_out = self.folder.stage(name), self.prepared.held_out
        requests = [Request(case.prompt) for cases in held_out.values() for case in cases]
        replies = iter(self.generate(f"{name} evaluation", requests, stage.path / "replies", adapter))
        results = {split: results_of(cases, [next(replies) for _ in cases]) for split, cases in held_out.items()}
        lines = [{"split": split, **result.as_dict()} for split in results for result in results[split]]
        self.distributed.on_main(lambda: write_json_lines(stage.path / "results.jsonl", lines))

        scores = {split: score(found) for split, found in results.items()}
        headline = scores[self.scored_on]
        self.stages.append(
            {
                "name": name,
                "accuracy": headline["accuracy"],
                "call_accuracy": headline["calls"]["accuracy"],
                "decline_accuracy": headline["declines"]["accuracy"],
                "promoted": False,
                **facts,
                **scores,
            }
        )
        log.info("%s: %s.", name, ", ".join(f"{split} {percent(scores[split]['accuracy'])}" for split in scores))
        return self.stages[-1]

    @property
    def scored_on(self) -> str:
        return "test" if self.prepared.held_out["test"] else "validation"

    def promote(self, stage: Metrics, adapter: Path | None) -> None:
        stage["promoted"] = True
        self.best, self.adapter = stage, adapter

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        self.warnings.append(message)

    def finish(self) -> Metrics:
        base, final = self.stages[0]["accuracy"], self.best["accuracy"]
        if None not in (base, final) and final < base:
            self.warn(f"The final model ({percent(final)}) is below the base model ({percent(base)}).")
        if self.adapter is None:
            self.warn("No stage was promoted, so there is no final adapter.")
        metrics = {
            "format_version": FORMAT_VERSION,
            "model": self.config.model.name,
            "final": self.best["name"],
            "scored_on": self.scored_on,
            "warnings": self.warnings,
            "data": self.prepared.data,
            "stages": self.stages,
        }

        def write() -> None:
            if self.adapter and not self.folder.final.exists():
                with atomically(self.folder.final) as scratch:
                    shutil.copytree(self.adapter, scratch)
                    self.prepared.base.tokenizer.save_pretrained(scratch)
                    shutil.copy(self.folder.path / PROMPT_FILE, scratch)
            write_report(metrics, self.folder)
            write_json(self.folder.path / "metrics.json", metrics)

        self.distributed.on_main(write)
        return metrics
