"""The first half of `fctrain review`: samples a run's replies, and writes the HTML page on which people rate them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import Conversation, Preference
from fctrain.chat.truncation import fit_preference, fit_prompt
from fctrain.console import log
from fctrain.data.audit.checks import check_content
from fctrain.data.rows import ReadOptions, Row
from fctrain.errors import FctrainError
from fctrain.models.local.memory import explain_out_of_memory
from fctrain.models.local.quiet import quiet_libraries
from fctrain.models.local.saved import GENERATION_ADVICE, find_saved
from fctrain.models.settings import ModelSettings
from fctrain.review.folder import ReviewFolder
from fctrain.review.pairs import PairSettings, SampledPairs, prose_cases, sample_pairs
from fctrain.review.run_data import rows_from_files, training_rows
from fctrain.runs.run import Run

MAX_PROMPTS_PER_PAIR = 5  # Sampling gives up after this many prompts for each pair that was asked for.


@dataclass(frozen=True)
class PageResult:
    """What `fctrain review` made: the path of the rating page, its number of reply pairs, and the prompts tried."""

    page: Path | None  # None if no pair was found
    pairs: int
    prompts: int
    samples: Counter[str]  # how many samples were paired, failed, were repeated, and so on

    def as_dict(self) -> dict[str, Any]:
        page = str(self.page) if self.page else None
        return {"page": page, "pairs": self.pairs, "prompts": self.prompts, "samples": dict(self.samples)}


def make_page(
    run: Run,
    folder: ReviewFolder,
    settings: PairSettings,
    *,
    data: Sequence[str],
    reading: ReadOptions,
    max_new_tokens: int | None,
    generation_tokens: int | None,
    device: str,
    overwrite: bool,
) -> PageResult:
    """Samples pairs of replies from a run's final model, and writes the page on which people rate them into `folder`.

    The prompts come from the files in `data`, or else from the run's training rows. Nothing is written if no pair is
    found. If `max_new_tokens` or `generation_tokens` (the KV cache's size) is None, the run's own setting is used.
    """
    config = run.record.config
    model_settings = ModelSettings(
        max_new_tokens=max_new_tokens or config.eval.max_new_tokens,
        generation_tokens=generation_tokens or config.runtime.generation_tokens,
        device=device,
    )
    with folder.locked(), quiet_libraries():
        if not overwrite:
            folder.require_unused()
        if data:
            rows = rows_from_files(run, data, reading, settings.seed)
        else:
            rows = training_rows(run, settings.seed, reading.tools)
        sampled = _sample(run, rows, settings, model_settings)
        if sampled.pairs:
            folder.write_review(sampled.pairs, run)
    if len(sampled.pairs) < settings.max_pairs:
        log.warning(
            "%d of the %d pairs were found. More --samples or --data will find more. If many samples are repeated, so "
            "will a higher --temperature.",
            len(sampled.pairs),
            settings.max_pairs,
        )
    page = folder.page if sampled.pairs else None
    return PageResult(page, len(sampled.pairs), sampled.prompts, sampled.samples)


def _sample(
    run: Run, rows: Sequence[Row[Conversation]], settings: PairSettings, model_settings: ModelSettings
) -> SampledPairs:
    saved = find_saved(str(run.path), model_settings)
    encoder, window = saved.base.encoder, saved.base.window

    def fits(prompt: Conversation) -> bool:
        return fit_prompt(prompt, encoder, window) is not None

    def require_trainable(pair: Preference) -> None:
        check_content(pair, encoder.dialect)
        fit_preference(pair, encoder, window)

    cases = prose_cases(rows, fits, MAX_PROMPTS_PER_PAIR * settings.max_pairs)
    if not cases:
        raise FctrainError("No conversation has tools and a turn in words to review. Name some that do with --data.")
    with explain_out_of_memory("Sampling", GENERATION_ADVICE):
        return sample_pairs(saved.load(), cases, settings, require_trainable)
