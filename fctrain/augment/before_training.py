"""The augmentations that are applied once, to a whole split, before training starts."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fctrain.augment.example_pool import ExamplePool
from fctrain.augment.examples import calls_again, examples_in, is_request_and_calls
from fctrain.augment.extra_requests import with_extra_requests
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolSpec, User
from fctrain.chat.dialect import Dialect
from fctrain.config.settings import AugmentConfig
from fctrain.console import log
from fctrain.data.language import SENTENCES, joined, language_of
from fctrain.data.rows import Problem, Row
from fctrain.errors import FctrainError
from fctrain.tools.schema import schema_error

# Held-out rows always get these settings, so that runs with different augmentation are scored on the same cases.
HELD_OUT_SETTINGS = AugmentConfig(merge_tool_lists=3, parallel_calls=0.4, irrelevant_requests=0.7)


def check_dialect(settings: AugmentConfig, dialect: Dialect) -> None:
    """Raises FctrainError if the augmentation settings would create parallel calls that the chat template lacks."""
    fixes = [f"augment.{key}=0" for key in ("join_requests", "parallel_calls") if getattr(settings, key)]
    if fixes and not dialect.parallel_calls:
        raise FctrainError(f"The {dialect.name} dialect has no parallel calls. Set {' '.join(fixes)}.")


def split_requests(rows: Sequence[Row[Conversation]]) -> tuple[list[Row[Conversation]], list[Problem]]:
    """Implements `augment.split_requests`: splits a request for several calls into one single-call row for each.

    Each new row has the sentences that ask for its call, and offers only that tool. Rows with tool results or further
    turns stay as they are. Also returns a problem for each row in which a call could not be separated and was dropped.
    """
    split, problems = [], []
    for row in rows:
        if not is_request_and_calls(row.item):
            split.append(row)
            continue
        examples, calls = examples_in(row.item), len(row.item.calls())
        split += [replace(row, item=example.as_row(row.item)) for example in examples]
        if lost := calls - len(examples):
            message = f"{lost} of its {calls} calls share a sentence, or have a value that is not asked for"
            problems.append(row.problem("not_split", message))
    return split, problems


def augment_held_out(
    rows: Sequence[Row[Conversation]], split: str, *, seed: int, parallel_calls: bool
) -> list[Row[Conversation]]:
    """Implements `augment.held_out`: returns a held-out split with added rows that test declining and parallel calls.

    They are built from the split's own tools and requests, so nothing leaks from training. `split` is its name, and
    `parallel_calls` says whether the chat template can express those.
    """
    # Runs store what these two strings decide: the rows by the seed, and the cases' ids by the name.
    rng, name = random.Random(f"{seed} {split} drills"), f"{split}-drills"
    settings = HELD_OUT_SETTINGS if parallel_calls else HELD_OUT_SETTINGS.model_copy(update={"parallel_calls": 0.0})
    items = [row.item for row in rows]
    augmented = with_extra_requests(rng.sample(items, len(items)), settings, ExamplePool.from_rows(items), rng)
    return [Row(name, number, item) for number, item in enumerate(augmented, 1)]


def join_requests(rows: Sequence[Conversation], share: float, rng: random.Random) -> list[Conversation]:
    """Implements `augment.join_requests`: returns new rows that each ask for two parallel calls to one tool.

    Each joins the first requests of two rows that have the same system prompt and tools, and call the same tool with
    different arguments. `share` is the fraction of such rows from which a new row is made.
    """
    # For each system prompt, tool list and tool, this has the distinct calls and a request for each.
    requests: dict[Any, dict[ToolCall, str]] = defaultdict(dict)
    for row in rows:
        match row.messages[len(row.preamble) :]:
            case (User(request), Assistant("", (call,), True), *rest) if not calls_again(rest):
                requests[row.preamble, row.tools, call.name].setdefault(call, request)
    calls = {group: list(by_call) for group, by_call in requests.items()}
    joinable = [(group, call) for group in calls if len(calls[group]) > 1 for call in calls[group]]

    made = []
    for group, first_call in rng.sample(joinable, round(share * len(joinable))):
        second_call = next(call for call in rng.sample(calls[group], 2) if call != first_call)
        first, second = requests[group][first_call], requests[group][second_call]
        if first != second:
            preamble, tools, _ = group
            both = User(joined(first, rng.choice(SENTENCES[language_of(second)].joiners), second))
            made.append(Conversation((*preamble, both, Assistant("", (first_call, second_call))), tools))
    return made


def distractor_candidates(
    settings: AugmentConfig, rows: Sequence[Conversation], load_tools: Callable[[str], Sequence[ToolSpec]]
) -> list[ToolSpec]:
    """Returns the pool of tools from which augmentation draws distractors, the irrelevant tools that it adds to a row.

    These are the tools in `augment.distractor_tools`, or else all those in `rows`. It is empty if no setting needs it.
    """
    if not settings.distractors and not settings.remove_tools:
        return []
    if settings.distractor_tools:
        tools = list(load_tools(settings.distractor_tools))
        for tool in tools:
            if error := schema_error(tool):
                raise FctrainError(f"{settings.distractor_tools}: {error}.")
        return tools
    if settings.distractors and len({row.tools for row in rows}) == 1:
        log.warning("All rows have the same tools, so augment.distractors needs augment.distractor_tools.")
    return list(dict.fromkeys(tool for row in rows for tool in row.tools))
