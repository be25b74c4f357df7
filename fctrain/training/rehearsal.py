"""Rehearsal: a DPO round also trains on the reference turns of the prompts or tasks that it sampled on.

A round's pairs hold only mistakes. Alone, they move the model's readiness to call, and do not hold what it does right.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fctrain.chat.conversation import Conversation, untrained
from fctrain.chat.encoder import Encoded
from fctrain.chat.truncation import split_into_windows
from fctrain.config.settings import DpoConfig
from fctrain.evaluation.cases import Case
from fctrain.models.local.base import BaseLM
from fctrain.training.curriculum import plan_steps
from fctrain.training.pairs import DpoPair


def rehearsal_rows(
    cases: Sequence[Case], solutions: Mapping[str, Conversation], base: BaseLM
) -> list[tuple[str, Encoded]]:
    """Returns the sequences of each case's reference, with the case's id. `solutions` has the tasks', by id."""
    rows = []
    for case in cases:
        if not case.task:
            reference = Conversation(untrained(case.prompt.messages), case.prompt.tools).then(case.expected)
        elif case.id in solutions:
            reference = solutions[case.id]
        else:
            continue
        windows, _ = split_into_windows(reference, base.encoder, base.window)
        rows += [(case.id, sequence) for window in windows for sequence in window.sequences]
    return rows


def steps_with_rehearsal(
    pairs: Sequence[DpoPair], case_ids: Sequence[str], settings: DpoConfig, seed: str
) -> list[list[int]]:
    """Returns the indices of each step's pairs and rehearsal rows. The rows are numbered on after the last pair.

    `case_ids` has each row's case. A row joins a step that has a pair from the same case, with which it shares most of
    its tokens. The other rows are shuffled and dealt out evenly. If there are more rows than pairs, a step gets fewer
    pairs, so that it has about `rows_per_step` rows.
    """
    settings = settings.model_copy(update={"rows_per_step": _pairs_per_step(len(pairs), len(case_ids), settings)})
    steps = plan_steps(len(pairs), settings, seed)
    paired_cases = {pair.id for pair in pairs}
    rows_of_case = defaultdict(list)
    unpaired = []
    for index, case_id in enumerate(case_ids, len(pairs)):
        if case_id in paired_cases:
            rows_of_case[case_id].append(index)
        else:
            unpaired.append(index)

    # A case's rows follow its first pair, so they too are trained once in each epoch.
    first_pair_of_case = {pair.id: index for index, pair in reversed(list(enumerate(pairs)))}
    rows_of_pair = {index: rows_of_case[case_id] for case_id, index in first_pair_of_case.items()}
    filled = [step + [row for index in step for row in rows_of_pair.get(index, ())] for step in steps]
    if unpaired:
        order = [unpaired[index] for step in plan_steps(len(unpaired), settings, seed) for index in step]
        for position, row in enumerate(order):
            filled[position * len(filled) // len(order)].append(row)
    return filled


def most_steps(most_pairs: int, rows: int, settings: DpoConfig) -> int:
    """Returns the most steps that a round can have, with `rows` rehearsal rows and any number of pairs up to a limit.

    Fewer pairs can take more steps, because a step then has fewer of them.
    """
    return max(
        math.ceil(max(1, round(settings.epochs * pairs)) / _pairs_per_step(pairs, rows, settings))
        for pairs in (*range(1, min(most_pairs, rows) + 1), most_pairs)
    )


def _pairs_per_step(pairs: int, rows: int, settings: DpoConfig) -> int:
    return math.ceil(settings.rows_per_step * pairs / rows) if rows > pairs else settings.rows_per_step
