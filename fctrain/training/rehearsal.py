"""Rehearsal: a DPO round also trains on the reference turns of the prompts or tasks that it sampled on.

A round's pairs hold only mistakes. Alone, they move the model's readiness to call, and do not hold what it does right.
"""

import random
from collections.abc import Mapping, Sequence

from fctrain.chat.conversation import Conversation, untrained
from fctrain.chat.encoder import Encoded
from fctrain.chat.truncation import split_into_windows
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM
from fctrain.training.pairs import DpoPair


def rehearsal_rows(
    cases: Sequence[Case], solutions: Mapping[str, Conversation], base: BaseLM
) -> list[tuple[str, Encoded]]:
    """Returns the tokenized reference of each case, with the case's id. `solutions` has the tasks', by id."""
    rows = []
    for case in cases:
        if not case.task:
            reference = Conversation(untrained(case.prompt.messages), case.prompt.tools).then(case.expected)
        elif case.id in solutions:
            reference = solutions[case.id]
        else:
            continue
        windows, _ = split_into_windows(reference, base.encoder, base.window)
        rows += [(case.id, window.encoded) for window in windows]
    return rows


def steps_with_rehearsal(
    steps: Sequence[Sequence[int]], pairs: Sequence[DpoPair], case_ids: Sequence[str], seed: str
) -> list[list[int]]:
    """Adds each rehearsal row to one step. `steps` index `pairs`, and the rows are numbered on after the last pair.

    `case_ids` has each row's case. A row joins a step that has a pair from the same case, with which it shares most of
    its tokens. The other rows are shuffled and dealt out evenly.
    """
    step_of_case = {pairs[index].id: number for number, step in enumerate(steps) for index in step}
    filled = [list(step) for step in steps]
    unpaired = []
    for index, case_id in enumerate(case_ids, len(pairs)):
        if case_id in step_of_case:
            filled[step_of_case[case_id]].append(index)
        else:
            unpaired.append(index)
    random.Random(seed).shuffle(unpaired)
    for position, index in enumerate(unpaired):
        filled[position % len(filled)].append(index)
    return filled
