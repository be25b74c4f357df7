"""Checks that an export behaves as its adapter does: the same prompt tokens, and nearly the same predictions.

Rounding can tip a choice between two tokens that were about equally likely, so identical replies cannot be required.
The measure is the KL divergence between the two models' predictions along the adapter's own reply.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import kl_div
from transformers import GenerationConfig, PreTrainedModel

from fctrain.chat.conversation import Conversation
from fctrain.console import progress
from fctrain.data.rows import Row, read_rows
from fctrain.demo.conversations import demo_conversations
from fctrain.evaluation.cases import cases_of
from fctrain.exporting.result import ExportCheck, ExportMismatchError
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import load_tokenizer
from fctrain.runs.metrics import HELD_OUT_SPLITS
from fctrain.runs.run import Run

MAX_DIVERGENCE = 0.02  # in nats per token, averaged over any one reply
MAX_NEW_TOKENS = 128
CANDIDATES_PER_PROMPT = 16  # More cases are read than are needed, so that the rarer kinds of turn are among them.


@dataclass(frozen=True)
class AdapterReply:
    """The adapter's greedy reply to one prompt, which the export is compared with."""

    template_arguments: dict[str, Any]  # those with which `apply_chat_template` renders the prompt
    prompt_ids: list[int]
    reply_ids: list[int]
    log_probs: Tensor  # [reply tokens, vocabulary]


def choose_prompts(run: Run, base: BaseLM, count: int) -> list[Conversation]:
    """Returns `count` prompts on which to compare an exported model with the adapter that it was made from.

    They come from the held-out conversations in the run folder, so this needs neither the run's data nor its tool
    files. If there are too few, the built-in demo conversations fill the gap.
    """
    file_of = run.folder.solutions if run.record.config.environment.name else run.folder.held_out
    files = [path for path in map(file_of, HELD_OUT_SPLITS) if path.is_file() and path.stat().st_size]
    held_out: list[Row[Any]] = [row for path in files for row in read_rows(str(path)) if isinstance(row, Row)]
    prompts = _varied_prompts(held_out, base, count)
    if missing := count - len(prompts):
        demo = demo_conversations(4 * missing, "validation", 0, parallel=False)
        prompts += _varied_prompts([Row("demo", number, item) for number, item in enumerate(demo, 1)], base, missing)
    return prompts


def _varied_prompts(rows: Sequence[Row[Conversation]], base: BaseLM, count: int) -> list[Conversation]:
    """Returns up to `count` prompts from the conversations, mixed so that even a few test different behaviour.

    It takes from four groups in turn: a call or words are expected, with or without an earlier call in the prompt.
    """

    def fits(prompt: Conversation) -> bool:
        return len(base.encoder.encode_prompt(prompt)) <= base.window

    cases, _ = cases_of(rows, fits, CANDIDATES_PER_PROMPT * count)
    by_kind: defaultdict[tuple[bool, bool], list[Conversation]] = defaultdict(list)
    for case in cases:
        expects_words, follows_a_call = not case.expected.calls, bool(case.prompt.calls())
        by_kind[expects_words, follows_a_call].append(case.prompt)
    rotations = zip_longest(*(by_kind[kind] for kind in sorted(by_kind)))
    return [prompt for rotation in rotations for prompt in rotation if prompt is not None][:count]


@torch.no_grad()
def adapter_replies(
    base: BaseLM, adapter: Path, prompts: Sequence[Conversation], max_new_tokens: int
) -> list[AdapterReply]:
    """Returns the adapter's greedy reply to each prompt, with the log-probabilities of all tokens at each position.

    These are the reference that the exported model is compared with.
    """
    if not prompts:
        return []
    model = load_with_adapter(base, adapter).eval()
    settings = GenerationConfig(
        max_new_tokens=min(max_new_tokens, MAX_NEW_TOKENS),
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=base.encoder.stop_ids,
        pad_token_id=base.encoder.end_of_turn_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    replies, dialect = [], base.encoder.dialect
    with progress("The adapter's replies", len(prompts)) as advance:
        for prompt in prompts:
            prompt_ids = base.encoder.encode_prompt(prompt).tolist()
            input_ids = torch.tensor([prompt_ids], device=base.device)
            output = model.generate(
                input_ids=input_ids, attention_mask=torch.ones_like(input_ids), generation_config=settings
            )
            reply_ids = output.sequences[0, len(prompt_ids) :].tolist()
            log_probs = torch.cat(output.logits).float().log_softmax(-1).cpu()
            arguments = dialect.template_input(prompt) | dialect.template_options
            replies.append(AdapterReply(arguments, prompt_ids, reply_ids, log_probs))
            advance()
    return replies


def check_tokenizer(folder: Path, replies: Sequence[AdapterReply]) -> None:
    """Raises ExportMismatchError unless the tokenizer and chat template in `folder` encode prompts as training did."""
    tokenizer = load_tokenizer(folder)
    for reply in replies:
        ids = tokenizer.apply_chat_template(**reply.template_arguments, add_generation_prompt=True)["input_ids"]
        if ids != reply.prompt_ids:
            raise ExportMismatchError(
                "The exported tokenizer and template do not give the tokens that were trained. Nothing was written."
            )


@torch.no_grad()
def check_weights(model: PreTrainedModel, replies: Sequence[AdapterReply]) -> ExportCheck:
    """Compares the exported `model`'s next-token predictions with the adapter's, along the adapter's own `replies`.

    Returns how many replies it would reproduce exactly, and the largest mean KL divergence of any reply. Raises
    ExportMismatchError if that is above MAX_DIVERGENCE.
    """
    same_replies, divergences = 0, []
    for reply in replies:
        input_ids = torch.tensor([reply.prompt_ids + reply.reply_ids[:-1]], device=model.device)
        output = model(input_ids=input_ids, logits_to_keep=len(reply.reply_ids), use_cache=False)
        logits = output.logits[0].float().cpu()
        if logits.argmax(-1).tolist() == reply.reply_ids:
            same_replies += 1
        divergences.append(kl_div(logits.log_softmax(-1), reply.log_probs, reduction="batchmean", log_target=True))
    largest = torch.stack(divergences).max().clamp(min=0).item()
    if not largest <= MAX_DIVERGENCE:  # written this way so that NaN fails too
        raise ExportMismatchError(
            f"The export does not reply as the adapter does: {same_replies} of {len(replies)} replies are the same, "
            f"and the divergence is {largest:.2g}, above {MAX_DIVERGENCE}. Try a higher --precision. "
            "Nothing was written."
        )
    return ExportCheck(prompts=len(replies), same_replies=same_replies, divergence=largest)
