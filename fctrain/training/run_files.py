"""Writes what a run folder keeps of its data: the dropped rows, the prompt, the tools and the held-out splits.

With these files, the run can be evaluated, exported and served without the original data.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fctrain.chat.conversation import Conversation
from fctrain.chat.wire import row_json
from fctrain.config.settings import Config
from fctrain.data.rows import Row
from fctrain.evaluation.cases import Case, offers_a_decision
from fctrain.files import atomically, write_json_lines
from fctrain.runs.folder import RunFolder
from fctrain.runs.metrics import HeldOutSplit
from fctrain.runs.prompt import TrainedPrompt, write_prompt
from fctrain.runs.tools import write_loaded_tools
from fctrain.training.corpus import Corpus


def write_run_files(
    corpus: Corpus, held_out: Mapping[HeldOutSplit, Sequence[Case]], config: Config, folder: RunFolder
) -> None:
    write_json_lines(folder.dropped, (problem.as_dict() for problem in corpus.dropped))
    write_prompt(trained_prompt(corpus, config), folder.path)
    write_loaded_tools(corpus.tools_by_source, folder)
    for split, cases in held_out.items():
        if corpus.tasks:
            write_json_lines(
                folder.held_out(split), (case.task.row.value | {"id": case.id} for case in cases if case.task)
            )
            _write_rows(folder.solutions(split), [row.item for row in corpus.parts()[split]])
        else:
            _write_held_out(corpus.parts()[split], cases, split, folder)


def trained_prompt(corpus: Corpus, config: Config) -> TrainedPrompt:
    """Returns the system prompt and tool list that the model is trained with, so that the agent can use the same.

    The system prompt is None unless at least half the rows have it. The tool list is empty unless all rows have the
    same tools and augmentation leaves them unchanged.
    """
    rows = [row.item for row in corpus.train + corpus.mining] + [row.item.prompt for row in corpus.preferences]
    rows = [row for row in rows if row.tools] or rows  # rows of plain chat say nothing about the agent's prompt
    systems = Counter("\n\n".join(message.content for message in row.preamble) for row in rows)
    system = next((text for text, count in systems.most_common(1) if 2 * count >= len(rows)), None)
    if config.augment.changes_tool_lists or len({frozenset(row.tools) for row in rows}) != 1:
        return TrainedPrompt(system)
    [(commonest_order, _)] = Counter(row.tools for row in rows).most_common(1)
    return TrainedPrompt(system, commonest_order)


def _write_held_out(
    rows: Sequence[Row[Conversation]], cases: Sequence[Case], split: HeldOutSplit, folder: RunFolder
) -> None:
    """Saves a held-out split in the run folder, so that `fctrain eval` on that file scores the same cases as the run.

    A turn that the run does not score, because it is beyond `eval.max_cases` or the context window, gets weight 0.
    A conversation with no scored turn goes to a separate file.
    """
    scored = {(case.prompt, case.expected) for case in cases}
    with_cases, without = [], []
    for row in rows:
        messages = list(row.item.messages)
        for index, turn in row.item.trained_turns():
            prompt = row.item.before(index)
            if offers_a_decision(prompt) and (prompt, turn) not in scored:
                messages[index] = replace(turn, trained=False)
        masked = Conversation(tuple(messages), row.item.tools)
        if masked.trained_turns():
            with_cases.append(masked)
        else:
            without.append(row.item)
    _write_rows(folder.held_out(split), with_cases)
    if without:
        _write_rows(folder.unscored(split), without)
    else:
        folder.unscored(split).unlink(missing_ok=True)


def _write_rows(path: Path, rows: Sequence[Conversation]) -> None:
    """Writes JSON Lines one row at a time, so that a large split's whole text is never in memory."""
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(row_json(row) + "\n" for row in rows)
