"""A review's first half: from a run to the page."""

import random
from collections.abc import Sequence

from fctrain.chat.conversation import Conversation, Preference, ToolSpec
from fctrain.chat.truncation import fit_preference, fit_prompt
from fctrain.data.audit.checks import check_content
from fctrain.data.rows import Row
from fctrain.errors import FctrainError
from fctrain.models.local.memory import explain_out_of_memory
from fctrain.models.local.saved import GENERATION_ADVICE, find_saved
from fctrain.models.settings import ModelSettings
from fctrain.review.folder import ReviewFolder
from fctrain.review.pairs import Sampled, Sampling, prose_cases, sample_pairs
from fctrain.review.run_data import reload_corpus
from fctrain.runs.run import Run

PROMPTS_A_PAIR = 5  # that are tried, at most


def own_rows(run: Run, seed: int, tools: tuple[ToolSpec, ...] = ()) -> list[Row[Conversation]]:
    """Never held-out rows, since the ratings are trained on. Those that SFT did not see come first: they vary more."""
    try:
        corpus = reload_corpus(run, tools)
    except FctrainError as error:
        raise FctrainError(f"{error}\nRun this where it was trained, or name conversations with --data.") from error
    return [*shuffled(corpus.mining, seed), *shuffled(corpus.train, seed)]


def shuffled(rows: Sequence[Row[Conversation]], seed: int) -> list[Row[Conversation]]:
    return random.Random(f"{seed} review").sample(rows, len(rows))


def make_page(
    run: Run,
    rows: Sequence[Row[Conversation]],
    sampling: Sampling,
    settings: ModelSettings,
    folder: ReviewFolder,
) -> Sampled:
    """Nothing is written if there is no pair."""
    saved = find_saved(str(run.path), settings)
    encoder, window = saved.base.encoder, saved.base.window

    def require_trainable(pair: Preference) -> None:
        check_content(pair, encoder.dialect)
        fit_preference(pair, encoder, window)

    cases = prose_cases(
        rows, lambda prompt: fit_prompt(prompt, encoder, window) is not None, PROMPTS_A_PAIR * sampling.pairs
    )
    if not cases:
        raise FctrainError("No conversation has tools and a turn in words to review. Name some that do with --data.")
    with explain_out_of_memory("Sampling", GENERATION_ADVICE):
        sampled = sample_pairs(saved.load(), cases, sampling, require_trainable)
    if sampled.pairs:
        folder.begin(sampled.pairs, run)
    return sampled
