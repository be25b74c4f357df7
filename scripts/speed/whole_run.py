"""The `whole_run` workload: fctrain's own pipeline against the same work written plainly with TRL and `generate`.

Both load the model, evaluate it, train SFT, evaluate, sample, train a DPO round and evaluate again. The plain run is
handed its tokens and fctrain's pairs, so it pays for no tokenizing, judging or reporting.
"""

import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, GenerationConfig, PrinterCallback
from trl import DPOConfig, SFTConfig, SFTTrainer

import fctrain
from fctrain.chat.truncation import fit_preference
from fctrain.config.compose import config_from
from fctrain.config.recipes import EARLIER_RECIPES
from fctrain.config.settings import Config, TrainingConfig
from fctrain.evaluation.answers import read_answer_folder
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM, open_model
from fctrain.runs.folder import BASE_STAGE, RunFolder
from fctrain.runs.stage_files import History, read_history, read_verdicts
from fctrain.training.corpus import load_corpus
from fctrain.training.curriculum import plan_steps
from fctrain.training.pairs import read_pairs
from fctrain.training.preflight import select_cases
from speed.comparison import fastest_trl_settings
from speed.model import BenchmarkModel
from speed.trainers import TokenizedDpoTrainer, TrlSettings, trl_arguments, trl_columns
from speed.workloads import HERE, Step

WHOLE_RUN = "whole_run"
SFT_STAGE, DPO_STAGE = "sft:mixed", "dpo:1"
RECIPE = EARLIER_RECIPES["quickstart"]  # This file never changes, so the figures stay comparable.
# These change that recipe: 24 rows for SFT, 8 test cases, and 4 samples of 4 prompts, which give 4 pairs.
SETTINGS = {
    "data.train": [{"path": str(HERE / "own_tools_sft.jsonl"), "rows": 36}],
    "data.tools": str(HERE / "own_tools.json"),
    "data.test_size": 8,
    "data.validation_size": 0,
    "adapter.rank": 16,
    "adapter.alpha": 32,
    "curriculum": "mixed",
    "dpo.rounds": 1,
    "dpo.rows_per_step": 4,
    "dpo.nll_weight": 0,  # TRL averages this term by micro-batch, so it would depend on their size.
    "dpo.mining.share": 0.15,
    "dpo.mining.max_prompts": 4,
    "dpo.mining.samples": 4,
    "dpo.mining.pairs_per_prompt": 1,
    "dpo.mining.min_pairs": 4,
    "eval.max_new_tokens": 48,
    "general_chat.check": False,  # The plain run has no such step.
    "general_chat.rows": 0,
    "runtime.device": "cpu",
}
# The two runs' weights drift apart by rounding, which can also turn a greedy reply at a close choice.
TOLERANCE = 1e-2
MIN_SAME_REPLIES = 0.75


@dataclass
class Work:
    """What one run did, for the check that both did the same."""

    steps: History = field(default_factory=list)  # What the trainer logged at each SFT step, and then each DPO step.
    replies: list[str] = field(default_factory=list)  # The greedy replies of all three evaluations.
    samples: list[str] = field(default_factory=list)


def compare_whole_run(
    name: str, benchmark_model: BenchmarkModel, micro_batch: int | None, changes: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Times both runs on the model `name`. Without `micro_batch`, a trial first finds TRL's fastest."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        settings = SETTINGS | {"model.name": name, "run_dir": str(folder.path)} | dict(changes or {})
        config = config_from(RECIPE, settings)
        base = open_model(config.model, torch.device("cpu"), tree=False)
        corpus = load_corpus(config)
        rows: Step = [(base.encoder.encode(row.item),) for row in corpus.train]
        trl = TrlSettings(micro_batch) if micro_batch else fastest_trl_settings(benchmark_model, rows[:4], untimed=0)

        start = time.perf_counter()
        fctrain.train(RECIPE, settings=settings)
        our_seconds = time.perf_counter() - start
        ours = _work_in(folder)

        preferences = [pair.preference for pair in read_pairs(folder.stage(DPO_STAGE).pairs)]
        pairs: Step = [fit_preference(preference, base.encoder, base.window) for preference in preferences]
        test_cases, _ = select_cases(corpus.test, "test", config, base)
        mining_cases, _ = select_cases(corpus.mining, "mining", config, base)
        plain = PlainRun(config, base, trl, Path(scratch, "plain"))
        plain.run(rows, pairs, test_cases, mining_cases)

    theirs, plain_seconds = plain.work, sum(plain.seconds.values())
    same_replies = sum(a == b for a, b in zip(ours.replies, theirs.replies, strict=True)) / len(ours.replies)
    same_steps = len(ours.steps) == len(theirs.steps) and all(
        math.isclose(a[key], b[key], rel_tol=TOLERANCE)
        for a, b in zip(ours.steps, theirs.steps, strict=True)
        for key in ("loss", "grad_norm")
    )
    return {
        "model": benchmark_model.name,
        "speedup": plain_seconds / our_seconds,
        "agrees": same_steps and same_replies >= MIN_SAME_REPLIES and len(ours.samples) == len(theirs.samples),
        "same_replies": same_replies,
        "fctrain": {"seconds": our_seconds} | _summary(ours, base),
        "trl": {"seconds": plain_seconds, "parts": plain.seconds, "settings": str(trl)} | _summary(theirs, base),
    }


@dataclass
class PlainRun:
    """The run as a careful user of TRL would write it. It loads the model once, and merges the adapter to generate."""

    config: Config
    base: BaseLM
    trl: TrlSettings
    folder: Path
    work: Work = field(default_factory=Work)
    seconds: dict[str, float] = field(default_factory=dict)  # For each part of the run.

    def run(self, rows: Step, pairs: Step, test_cases: Sequence[Case], mining_cases: Sequence[Case]) -> None:
        config = self.config
        with self._timed("loading"):
            model = AutoModelForCausalLM.from_pretrained(self.base.folder, dtype=self.base.dtype)
        with self._timed("evaluation"):
            self.work.replies += self._generate(model, test_cases)
        with self._timed("sft"):
            torch.manual_seed(config.seed)  # The adapter then starts as fctrain's does.
            rank, alpha = config.adapter.rank, config.adapter.alpha
            lora = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear")
            model = get_peft_model(model, lora)
            self._train(model, SFT_STAGE, rows, config.sft, self.trl)
        with self._timed("evaluation"):
            model.merge_adapter()
            self.work.replies += self._generate(model, test_cases)
        with self._timed("sampling"):
            self.work.samples += self._generate(model, mining_cases, config.dpo.mining.samples)
            model.unmerge_adapter()
        with self._timed("dpo"):  # A pair is two sequences, so half as many make a micro-batch of the same size.
            self._train(model, DPO_STAGE, pairs, config.dpo, TrlSettings(max(1, self.trl.micro_batch // 2)))
        with self._timed("evaluation"):
            self.work.replies += self._generate(model.merge_and_unload(), test_cases)

    def _train(self, model: Any, stage: str, rows: Step, settings: TrainingConfig, trl: TrlSettings) -> None:
        order = plan_steps(len(rows), settings, f"{self.config.seed} {stage}")
        steps = [[rows[index] for index in step] for step in order]
        arguments = trl_arguments(model, steps, trl, str(self.folder)) | {
            "learning_rate": settings.learning_rate,
            "lr_scheduler_type": settings.scheduler,
            "max_grad_norm": settings.max_grad_norm,
        }
        columns = [trl_columns(row) for step in steps for batch in trl.batches(step) for row in batch]
        inputs = {"train_dataset": Dataset.from_list(columns), "processing_class": self.base.tokenizer}
        if stage == SFT_STAGE:
            trainer = SFTTrainer(model, SFTConfig(**arguments), **inputs)
        else:
            trainer = TokenizedDpoTrainer(model, args=DPOConfig(**arguments, beta=self.config.dpo.beta), **inputs)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        model.save_pretrained(self.folder, save_embedding_layers=False)
        self.work.steps += [entry for entry in trainer.state.log_history if "loss" in entry]

    def _generate(self, model: Any, cases: Sequence[Case], samples: int = 0) -> list[str]:
        """Answers all the cases in one batch: greedily, or with `samples` sampled replies for each."""
        encoder = self.base.encoder
        prompts = [{"input_ids": encoder.encode_prompt(case.prompt).tolist()} for case in cases]
        batch = self.base.tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
        sampling: dict[str, Any] = {"do_sample": False}
        if samples:
            temperature = self.config.dpo.mining.temperature
            sampling = {"do_sample": True, "temperature": temperature, "top_k": 0, "num_return_sequences": samples}
        settings = GenerationConfig(
            max_new_tokens=self.config.eval.max_new_tokens,
            eos_token_id=encoder.stop_ids,
            pad_token_id=encoder.end_of_turn_id,
            use_cache=True,
            **sampling,
        )
        outputs = model.eval().generate(**batch, generation_config=settings)[:, batch["input_ids"].size(1) :]
        stop_ids = encoder.stop_ids
        return [encoder.decode([token for token in output if token not in stop_ids]) for output in outputs.tolist()]

    @contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[part] = self.seconds.get(part, 0.0) + time.perf_counter() - start


def _work_in(folder: RunFolder) -> Work:
    """Reads what fctrain's run did from its folder."""
    stages = [folder.stage(name) for name in (BASE_STAGE, SFT_STAGE, DPO_STAGE)]
    return Work(
        steps=[step for stage in stages[1:] for step in read_history(stage.history)],
        replies=[verdict.output for stage in stages for verdict in read_verdicts(stage.results)],
        samples=[answer.replies[0].text for answer in read_answer_folder(stages[-1].samples).values()],
    )


def _summary(work: Work, base: BaseLM) -> dict[str, Any]:
    def count_tokens(texts: list[str]) -> int:
        return sum(len(base.encoder.tokenizer.encode(text, add_special_tokens=False)) for text in texts)

    return {
        "losses": [step["loss"] for step in work.steps],
        "gradient_norms": [step["grad_norm"] for step in work.steps],
        "replies": len(work.replies),
        "reply_tokens": count_tokens(work.replies),
        "samples": len(work.samples),
        "sample_tokens": count_tokens(work.samples),
    }
