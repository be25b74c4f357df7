"""A run from start to end: score the base model, train the SFT stages, then run rounds of mining and DPO.

Each piece of work first looks in the run folder for its own result. So a run resumes by being run again: what is
finished is read back, and what is not goes on from its last checkpoint.
"""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from peft import PeftModel

from fctrain.augment.step import StepAugmenter
from fctrain.config.settings import Config
from fctrain.console import log
from fctrain.evaluation.metrics import ModelMetrics
from fctrain.evaluation.report.page import percent
from fctrain.models.local.adapters import load_with_adapter, load_with_new_adapter
from fctrain.models.local.memory import explain_out_of_memory
from fctrain.runs.digests import adapter_digest
from fctrain.runs.final import publish
from fctrain.runs.folder import BASE_STAGE, RunFolder, dpo_stage_name
from fctrain.runs.metrics import GeneralChatScores, HeldOutSplit, RunMetrics, StageMetrics
from fctrain.runs.prompt import PROMPT_FILE
from fctrain.runs.run import Run, finished_run_to_keep, open_run
from fctrain.runs.stage_files import read_history
from fctrain.runs.stage_store import StageStore
from fctrain.training import mining, scoring
from fctrain.training.curriculum import SftStage, StepEncoder, plan_curriculum, report_unreached_rows
from fctrain.training.distributed import DistributedContext
from fctrain.training.general_chat import (
    adds_rows,
    chat_penalty,
    general_chat_rows,
    is_checked,
    loss_warning,
    score_general_chat,
    with_general_chat,
)
from fctrain.training.generation import AnswerGenerator
from fctrain.training.given_data import GivenData
from fctrain.training.memory import training_advice
from fctrain.training.pairs import DpoPair, count_pairs, encode_pair, read_pairs, write_pairs
from fctrain.training.preflight import PreparedRun, prepare
from fctrain.training.promotion import reason_to_refuse
from fctrain.training.rehearsal import rehearsal_rows, steps_with_rehearsal
from fctrain.training.report import run_report
from fctrain.training.schedules import SharedSchedule, round_schedule
from fctrain.training.stage import chosen_drop_warning, train_stage
from fctrain.training.task_mining import mine_attempts
from fctrain.training.tracking import Tracker, tracking
from fctrain.training.trainers import DpoTrainer, LazySftTrainer, SftTrainer, TrainingJob
from fctrain.tree.packing import packing_of


def run_pipeline(config: Config, distributed: DistributedContext, given: GivenData) -> Run:
    """Run or continue the pipeline that `config` describes. Every process must call it."""
    folder = RunFolder(Path(config.run_dir).expanduser())
    with ExitStack() as lock:
        distributed.on_main(lambda: lock.enter_context(folder.locked()))
        prepared = prepare(config, folder, distributed, given)
        if prepared is None:
            return distributed.on_main(lambda: open_run(folder.path))
        if finished := distributed.on_main(lambda: finished_run_to_keep(folder)):
            return finished
        with tracking(config.report_to, folder, distributed) as tracker, prepared.base.keeping_weights() as base:
            pipeline = Pipeline(replace(prepared, base=base), folder, distributed, tracker)
            pipeline.score_base_model()
            sft_stages = pipeline.sft_stages()
            report_unreached_rows(sft_stages, config)
            for stage in sft_stages:
                pipeline.run_sft_stage(stage)
            for number in range(1, config.dpo.rounds + 1):
                if not pipeline.run_dpo_round(number):
                    break
            chat_scores = pipeline.check_general_chat()
            distributed.on_main(lambda: pipeline.finish(chat_scores))
        return distributed.on_main(lambda: open_run(folder.path))


@dataclass(frozen=True)
class ScoredStage:
    metrics: StageMetrics
    results: ModelMetrics  # case by case, on the split that the run reports
    validation: ModelMetrics
    adapter: Path | None


@dataclass
class Pipeline:
    prepared: PreparedRun
    folder: RunFolder
    distributed: DistributedContext
    tracker: Tracker
    stages: list[ScoredStage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_trained: bool = False  # in this call; `resume_from` applies only to the first stage that trains

    @property
    def config(self) -> Config:
        return self.prepared.config

    @property
    def best(self) -> ScoredStage:
        """The last promoted stage. The next stage starts from its adapter, and is compared with it."""
        return next(stage for stage in reversed(self.stages) if stage.metrics.promoted)

    @property
    def steps_done(self) -> int:
        return sum(stage.metrics.steps or 0 for stage in self.stages)

    @property
    def generator(self) -> AnswerGenerator:
        return AnswerGenerator(self.prepared.base, self.config, self.distributed, self.prepared.attempts)

    @property
    def scored_on(self) -> HeldOutSplit:
        return "test" if self.prepared.data.held_out["test"] else "validation"

    def score_base_model(self) -> None:
        start = self.prepared.data.starting_adapter
        self.stages.append(self.score(BASE_STAGE, self.open_stage(BASE_STAGE, start), start))

    def sft_stages(self) -> list[SftStage]:
        """Return the curriculum's stages. Any rows of general chat are generated now, and join the single turns."""
        data = self.prepared.data
        if not data.sft_stages or not adds_rows(self.config):
            return data.sft_stages
        make_rows = partial(general_chat_rows, generator=self.generator, folder=self.folder)
        return plan_curriculum(with_general_chat(data.windows, make_rows, self.prepared.base), self.config)

    def run_sft_stage(self, stage: SftStage) -> None:
        """Train on the stage's rows, and score the result. An SFT stage is always promoted."""
        base, store = self.prepared.base, self.open_stage(stage.name, self.best.adapter)
        if not self.distributed.on_main(store.has_adapter):
            augmenter = self.distributed.broadcast(
                lambda: StepAugmenter(self.config.augment, stage.windows, self.prepared.data.distractors)
            )
            encoder = StepEncoder(stage, base.encoder, base.window, self.config, augmenter)
            steps = encoder.steps
            log.info("%s: %d rows in %d steps.", stage.name, len(stage.windows), len(steps))
            # On a CPU, a thread that works ahead would only take its time from training.
            with encoder.encoding_ahead() if base.device.type == "cuda" else nullcontext(encoder.encode) as encode:
                self.train(
                    stage.name,
                    store,
                    steps,
                    lambda model, job: LazySftTrainer(model, encode, job, stage.settings),
                    stage.shared_schedule,
                )
        scored = self.score(stage.name, store, store.folder.adapter)
        metrics = replace(scored.metrics, rows=len(stage.windows), replayed=stage.replayed)
        self.stages.append(replace(scored, metrics=metrics))

    def run_dpo_round(self, number: int) -> bool:
        """Mine pairs, train on them, and promote the result unless it did harm. False if there are no pairs."""
        name, settings = dpo_stage_name(number), self.config.dpo
        seed, store = f"{self.config.seed} {name}", self.open_stage(name, self.best.adapter)
        pairs = self.pairs_of_round(name, number, seed, store)
        if not pairs:
            log.info("%s has no pairs, so the rounds end here.", name)
            return False
        counts = count_pairs(pairs, self.distributed.on_main(lambda: store.record.samples))
        log.info("%s: %d sampled pairs, %d by rule, %d from files.", name, counts.sampled, counts.rule, counts.file)

        if not self.distributed.on_main(store.has_adapter):
            self.train_round(number, pairs, seed, store)
        history = read_history(store.folder.history)
        if warning := chosen_drop_warning(history, settings.beta):
            self.warn(f"In {name}, {warning}")

        scored = self.score(name, store, store.folder.adapter)
        refusal = reason_to_refuse(self.best.validation, scored.validation, settings)
        promoted = self.distributed.on_main(lambda: store.decide(promoted=not refusal))
        if not promoted:
            log.info("%s is not promoted: %s.", name, refusal or "that was decided before the run was continued")
        first_loss = history[0]["sigmoid_loss"]
        metrics = replace(scored.metrics, promoted=promoted, pairs=counts, first_sigmoid_loss=first_loss)
        self.stages.append(replace(scored, metrics=metrics))
        return True

    def train_round(self, number: int, pairs: list[DpoPair], seed: str, store: StageStore) -> None:
        """Train a DPO round on its pairs, and with rehearsal also on the references of the cases that it sampled on."""
        base, data, settings = self.prepared.base, self.prepared.data, self.config.dpo
        encoded = [encode_pair(pair.preference, base) for pair in pairs]
        cases = mining.prompts_of_round(data.mining_cases, number, settings.mining) if settings.rehearsal_weight else []
        rehearsal = rehearsal_rows(cases, data.mining_solutions, base)
        case_ids, rows = [case_id for case_id, _ in rehearsal], [row for _, row in rehearsal]
        steps = steps_with_rehearsal(pairs, case_ids, settings, seed)
        schedule = None
        if settings.shared_schedule:
            promoted_rounds = [stage.metrics for stage in self.stages if stage.metrics.pairs and stage.metrics.promoted]
            schedule = round_schedule(number, len(steps), sum(done.steps or 0 for done in promoted_rounds), settings)
        name = dpo_stage_name(number)
        self.train(name, store, steps, lambda model, job: DpoTrainer(model, encoded, job, settings, rows), schedule)

    def pairs_of_round(self, name: str, number: int, seed: str, store: StageStore) -> list[DpoPair]:
        """Read the round's pairs back, after mining them if that has not been done yet."""
        if not self.distributed.on_main(store.has_pairs):
            settings, server = self.config.dpo.mining, self.config.runtime.mining_server
            cases = mining.prompts_of_round(self.prepared.data.mining_cases, number, settings)
            queries = mining.sampling_queries(cases, settings, seed)
            answers = self.generator.answers(f"{name} mining", queries, self.best.adapter, store.folder.samples, server)

            def mine_and_save() -> None:
                if self.prepared.attempts:
                    mined = mine_attempts(cases, answers, self.prepared.base, settings)
                else:
                    replies = [answer.replies[0] for answer in answers]
                    mined = mining.mine(cases, replies, self.prepared.base, settings, seed)
                write_pairs(store.folder.pairs, mined.pairs + self.prepared.data.preferences)
                store.finish_pairs(dict(mined.samples.most_common()))

            self.distributed.on_main(mine_and_save)
        return read_pairs(store.folder.pairs)

    def open_stage(self, name: str, start: Path | None) -> StageStore:
        return self.distributed.on_main(lambda: StageStore.open(self.folder, name, adapter_digest(start)))

    def train(
        self,
        name: str,
        store: StageStore,
        steps: list[list[int]],
        make_trainer: Callable[[PeftModel, TrainingJob], SftTrainer | DpoTrainer],
        schedule: SharedSchedule | None,
    ) -> None:
        """Train the best adapter so far, or a new one, for the given steps."""
        config, base, packing = self.config, self.prepared.base, packing_of(self.prepared.base.tree)
        optimizer = self.folder.stage(self.best.metrics.name).optimizer
        job = TrainingJob(
            name=name,
            checkpoints=store.folder.checkpoints,
            steps=steps,
            tokenizer=base.tokenizer,
            packing=packing,
            distributed=self.distributed,
            runtime=config.runtime,
            seed=config.seed,
            shared_schedule=schedule,
            optimizer_from=optimizer if schedule and schedule.steps_before and optimizer.exists() else None,
            chat_penalty=chat_penalty(self.generator, self.folder),
        )
        if self.best.adapter:
            model = load_with_adapter(base, self.best.adapter)
        else:
            model = load_with_new_adapter(base, config.adapter, config.seed)
        if self.distributed.shards_base_model(config.runtime):
            base.release_weights()  # or each process would hold the whole layers beside its shards
        trainer = make_trainer(model, job)
        resume_from = None if self.has_trained else config.resume_from
        with explain_out_of_memory(name, training_advice(config.runtime, tree=base.tree)):
            train_stage(
                trainer, store, resume_from, lambda step, logs: self.tracker.log_step(self.steps_done + step, logs)
            )
        self.has_trained = True

    def score(self, name: str, store: StageStore, adapter: Path | None) -> ScoredStage:
        """Score an adapter on the held-out cases, or read its verdicts back, and compare it with the best so far."""
        held_out = self.prepared.data.held_out
        is_new = not self.distributed.on_main(lambda: scoring.has_verdicts(store, held_out))
        if is_new:
            scoring.evaluate_stage(name, adapter, store, held_out, self.generator)
        results = scoring.stage_results(name, store, held_out, self.generator.model_for(adapter).encoder.dialect)
        scores = {split: scoring.split_scores(results[split]) for split in results}
        reported = scores[self.scored_on]
        metrics = StageMetrics(
            name=name,
            accuracy=reported.accuracy,
            call_accuracy=reported.calls.accuracy,
            decline_accuracy=reported.declines.accuracy,
            promoted=True,
            validation=scores["validation"],
            test=scores["test"],
        )
        if name != BASE_STAGE:
            change = scoring.stage_change(scoring.compare_stages(self.best.results, results[self.scored_on]))
            metrics = replace(metrics, change=change, steps=len(read_history(store.folder.history)))
        log.info(
            "%s: validation %s, test %s.", name, percent(metrics.validation.accuracy), percent(metrics.test.accuracy)
        )
        if is_new:
            self.tracker.log_scores(self.steps_done + (metrics.steps or 0), metrics)
        return ScoredStage(metrics, results[self.scored_on], results["validation"], adapter)

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        self.warnings.append(message)

    def check_general_chat(self) -> GeneralChatScores | None:
        """Compare the final model with the base model on plain questions."""
        if not is_checked(self.config) or not self.best.adapter:
            return None
        scores = score_general_chat(self.best.adapter, self.generator, self.folder)
        log.info("Plain questions answered: %d of %d, and %d before.", scores.final, scores.questions, scores.base)
        if warning := loss_warning(scores):
            self.warn(warning)
        return scores

    def finish(self, general_chat: GeneralChatScores | None) -> None:
        """Publish the best adapter as final/, with the report and the metrics. Only the main process calls it."""
        best = self.best
        base_accuracy, final_accuracy = self.stages[0].metrics.accuracy, best.metrics.accuracy
        if base_accuracy is not None and final_accuracy is not None and final_accuracy < base_accuracy:
            comparison = scoring.compare_stages(self.stages[0].results, best.results)
            doubt = "" if comparison.significant else " On these cases, the difference could be noise."
            final, base = percent(final_accuracy), percent(base_accuracy)
            self.warn(f"The final model ({final}) is below the base model ({base}).{doubt}")
        if best.adapter is None:
            self.warn("No stage was promoted, so there is no final adapter.")
        metrics = RunMetrics(
            model=self.config.model.name,
            final=best.metrics.name,
            scored_on=self.scored_on,
            warnings=tuple(self.warnings),
            data=self.prepared.data.data_counts,
            stages=tuple(stage.metrics for stage in self.stages),
            adapter_sha256=adapter_digest(best.adapter),
            general_chat=general_chat,
        )

        def write_model(folder: Path) -> None:
            assert best.adapter
            shutil.copytree(best.adapter, folder)
            self.prepared.base.tokenizer.save_pretrained(folder)
            shutil.copy(self.folder.path / PROMPT_FILE, folder)

        report = run_report(metrics, [stage.results for stage in self.stages], self.folder)
        publish(self.folder, metrics, report, write_model if best.adapter else None)
