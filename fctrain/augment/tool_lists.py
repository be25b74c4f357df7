"""Varies the tool lists of a step's rows, so that the model learns to read its tools and does not memorise them.

A changed tool list is a new prefix to compute. So all the rows of a step that have the same tools get the same change.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

from fctrain.augment.refusals import can_remove, refuse_removed
from fctrain.augment.renaming import mask_names, restyle_names
from fctrain.chat.conversation import Conversation, ToolSpec
from fctrain.config.settings import AugmentConfig
from fctrain.data.language import language_of
from fctrain.tools.similarity import distractors, purpose


def vary_tool_lists(
    rows: Sequence[Conversation], settings: AugmentConfig, candidates: Sequence[ToolSpec], rng: random.Random
) -> list[Conversation]:
    """Returns one step's rows in the same order, with tools removed, added, shuffled and renamed as `settings` says.

    The added tools are distractors, which are drawn from `candidates`.
    """
    by_tool_list: dict[tuple[ToolSpec, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.tools:
            by_tool_list[row.tools].append(index)
    varied = list(rows)
    for indices in by_tool_list.values():
        changed = _vary_one_list([rows[index] for index in indices], settings, candidates, rng)
        for index, row in zip(indices, changed, strict=True):
            varied[index] = row
    return varied


def _vary_one_list(
    rows: list[Conversation], settings: AugmentConfig, candidates: Sequence[ToolSpec], rng: random.Random
) -> list[Conversation]:
    """Removes, adds, shuffles and renames the tools of rows that share one tool list."""
    own = rows[0].tools
    removed = [tool for tool in own if rng.random() < settings.remove_tools and can_remove(tool, rows)]
    all_removed = len(removed) == len(own)
    count = rng.randint(0, settings.distractors)
    if all_removed:  # A refusal teaches nothing unless some tool is offered.
        count = max(count, 1)
    added = distractors(own, [request for row in rows for request in row.requests()], candidates, count, rng)

    # A distractor must not be the very tool that a refused request needs. Only their words can show that, so it must
    # be described in the language of every request that may be refused.
    may_refuse = [row for row in rows if removed or not row.calls()]
    languages = {language_of(request) for row in may_refuse for request in row.requests()}
    added = [tool for tool in added if languages <= {language_of(purpose(tool) or tool.name)}]
    if all_removed and not added:
        removed.pop(rng.randrange(len(removed)))

    tools = [tool for tool in own if tool not in removed]
    for tool in added:
        tools.insert(rng.randint(0, len(tools)), tool)
    if settings.shuffle_tools:
        rng.shuffle(tools)
    removed_names = {tool.name for tool in removed}
    rows = [Conversation(refuse_removed(row, removed_names, rng), tuple(tools)) for row in rows]
    if rng.random() < settings.mask_names:
        return mask_names(rows, rng)
    if settings.restyle_names and rng.random() < settings.restyle_names:
        return restyle_names(rows, rng)
    return rows
