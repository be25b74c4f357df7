"""A dialect's marker tokens, whose embedding and head rows LoRA does not reach.

A model cannot emit a token whose head row was never trained. That is so for a token that was just added, and for the
ChatML tokens of a base model such as Qwen2.5-7B, which then never stops.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import PeftModel
from safetensors import safe_open
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from fctrain.chat.dialect import Dialect
from fctrain.tree.head import trained_rows

# As a share of a usual row's length. Special tokens that chat tuning did train can have short rows, so it is strict.
INDISTINCT = 1e-4
USUAL_ROWS = 1024


def marker_ids(tokenizer: PreTrainedTokenizerBase, dialect: Dialect) -> dict[str, int]:
    """The markers that are one token for this model."""
    added = tokenizer.get_added_vocab()
    return {token: added[token] for token in dialect.tokens + dialect.call_tags if token in added}


def table_names(model: PreTrainedModel) -> list[str]:
    """The names of the embedding and, unless it shares its weights, of the head."""
    tables = [model.get_input_embeddings()]
    tables += [] if model.config.tie_word_embeddings else [model.get_output_embeddings()]
    return [name for table in tables for name, module in model.named_modules() if module is table]


def untrained_markers(folder: Path, tables: Sequence[str], markers: dict[str, int]) -> list[str]:
    """Those with a row that is zero, or a head row that is no different from another's. Only a few rows are read."""
    found: set[str] = set()
    for path in folder.glob("*.safetensors") if markers else ():
        with safe_open(path, "pt") as file:
            for name in (name for name in tables if f"{name}.weight" in set(file.keys())):
                table = file.get_slice(f"{name}.weight")
                least = INDISTINCT * table[:USUAL_ROWS].float().norm(dim=1).median()
                # The last row is usually one of the unused ones that pad the table.
                rows = {
                    index: table[index : index + 1].float() for index in {*markers.values(), table.get_shape()[0] - 1}
                }
                for token, index in markers.items():
                    others = [row for other, row in rows.items() if other != index and name == tables[-1]]
                    if any((rows[index] - other).norm() <= least for other in [0, *others]):
                        found.add(token)
    return [token for token in markers if token in found]


@torch.no_grad()
def grow_tables(model: PreTrainedModel, size: int) -> None:
    """Make room for added tokens. Their rows are the average row, so the untuned model does not emit them."""
    if (before := len(model.get_input_embeddings().weight)) < size:
        with torch.random.fork_rng(devices=[]):
            model.resize_token_embeddings(size, mean_resizing=False)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight[before:] = table.weight[:before].mean(0)


@torch.no_grad()
def start_rows(model: PeftModel, tokenizer: PreTrainedTokenizerBase, tokens: Sequence[str]) -> None:
    """Start each token's rows at the average of the pieces that spell it, at their usual length."""
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        weight, ids, rows = trained_rows(table)
        for token in tokens:
            pieces = weight[[piece.id for piece in tokenizer.backend_tokenizer.model.tokenize(token[1:-1])]].float()
            row = torch.nn.functional.normalize(pieces.mean(0), dim=0) * pieces.norm(dim=1).mean()
            rows[ids.index(tokenizer.convert_tokens_to_ids(token))] = row
