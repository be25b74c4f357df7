"""Whether an export still is the adapter: its template must give the same tokens, and its weights the same replies.

Rounding can tip a choice between two tokens that were about as likely, so equal replies cannot be required. The
measure is the KL divergence of the two models' predictions along the adapter's own reply.
"""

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
from fctrain.chat.wire import row_dict
from fctrain.console import progress
from fctrain.data.rows import Row, read_rows
from fctrain.demo.conversations import demo_conversations
from fctrain.errors import FctrainError
from fctrain.evaluation.cases import Case, cases_of
from fctrain.models.local.adapters import load_with_adapter
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import load_tokenizer
from fctrain.runs.metrics import HELD_OUT_SPLITS
from fctrain.runs.run import Run

MOST_DIVERGENCE = 0.02  # nats a token, in any one reply
MOST_NEW_TOKENS = 128


class ExportMismatchError(FctrainError):
    """The export was made, and does not behave as the adapter does."""


@dataclass(frozen=True)
class Reference:
    """The adapter's greedy reply to a prompt."""

    prompt: Conversation
    prompt_ids: list[int]
    reply_ids: list[int]
    log_probs: Tensor  # [reply tokens, vocabulary]


def check_prompts(run: Run, base: BaseLM, count: int) -> list[Conversation]:
    """Prompts from the run's held-out conversations, or else the demo's. Each kind of turn gets its share."""
    files = [path for path in map(run.folder.held_out, HELD_OUT_SPLITS) if path.is_file() and path.stat().st_size]
    rows: list[Row[Any]] = [row for path in files for row in read_rows(str(path)) if isinstance(row, Row)]

    def cases(rows: Sequence[Row[Conversation]]) -> list[Case]:
        return cases_of(rows, lambda prompt: len(base.encoder.encode_prompt(prompt)) <= base.window, 16 * count)[0]

    demo = demo_conversations(4 * count, "validation", 0, parallel=False)
    found = cases(rows) or cases([Row("demo", number, row) for number, row in enumerate(demo, 1)])
    kinds: dict[tuple[bool, bool], list[Case]] = {}
    for case in found:
        kinds.setdefault((not case.expected.calls, bool(case.prompt.calls())), []).append(case)
    layers = zip_longest(*(kinds[kind] for kind in sorted(kinds)))
    return [case.prompt for layer in layers for case in layer if case][:count]


@torch.no_grad()
def references(base: BaseLM, adapter: Path, prompts: Sequence[Conversation], max_new_tokens: int) -> list[Reference]:
    model, found = load_with_adapter(base, adapter).eval(), []
    settings = GenerationConfig(
        max_new_tokens=min(max_new_tokens, MOST_NEW_TOKENS),
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=base.encoder.stop_ids,
        pad_token_id=base.encoder.end_of_turn_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    with progress("The adapter's replies", len(prompts)) as advance:
        for prompt in prompts:
            ids = base.encoder.encode_prompt(prompt).tolist()
            given = torch.tensor([ids], device=base.device)
            made = model.generate(input_ids=given, attention_mask=torch.ones_like(given), generation_config=settings)
            log_probs = torch.cat(made.logits).float().log_softmax(-1).cpu()
            found.append(Reference(prompt, ids, made.sequences[0, len(ids) :].tolist(), log_probs))
            advance()
    return found


def check_tokenizer(folder: Path, expected: Sequence[Reference]) -> None:
    tokenizer = load_tokenizer(folder)
    for reference in expected:
        row = row_dict(reference.prompt)
        ids = tokenizer.apply_chat_template(row["messages"], row["tools"], add_generation_prompt=True)["input_ids"]
        if ids != reference.prompt_ids:
            raise ExportMismatchError("The exported tokenizer and template do not give the tokens that were trained.")


@torch.no_grad()
def check_weights(model: PreTrainedModel, expected: Sequence[Reference]) -> dict[str, Any]:
    same, divergences = 0, []
    for reference in expected:
        ids = torch.tensor([reference.prompt_ids + reference.reply_ids[:-1]], device=model.device)
        logits = model(input_ids=ids, logits_to_keep=len(reference.reply_ids), use_cache=False).logits[0].float().cpu()
        same += logits.argmax(-1).tolist() == reference.reply_ids
        divergences.append(kl_div(logits.log_softmax(-1), reference.log_probs, reduction="batchmean", log_target=True))
    worst = torch.stack(divergences).max().clamp(min=0).item()
    if not worst <= MOST_DIVERGENCE:  # NaN fails too
        raise ExportMismatchError(
            f"The export does not reply as the adapter does: {same} of {len(expected)} replies are the same, and the "
            f"divergence is {worst:.2g}, above {MOST_DIVERGENCE}. Try a higher --precision."
        )
    return {"prompts": len(expected), "same_replies": same, "divergence": worst}
