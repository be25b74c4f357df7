"""Compare `fctrain eval --env bfcl` with the leaderboard's multi-turn checker, and list each disagreement.

    python scripts/bfcl_multi_turn_agreement.py [CATEGORY ...] [--seed N] [--limit N]

Each question gives its published solution, and one altered episode for each kind of change that applies to it. A
scripted model plays the episode through fctrain's rollout loop, and the checker is given the same calls. Not every
change makes an episode wrong: what matters is that both judges agree.
"""

import argparse
import json
import multiprocessing
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, ToolCall, User
from fctrain.chat.dialect import Malformed
from fctrain.chat.model import Reply, Request
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.bfcl.package import load_package
from fctrain.rollout.loading import load_environment
from fctrain.rollout.reference import CheckedTask, load_tasks
from fctrain.verify.verdict import Verdict

PUBLISHED = "the published solution"
DONE = Assistant("Done.")
MAX_CALLS_ONE_BY_ONE = 19  # more would run into the limit on a turn's replies, here and on the leaderboard


@dataclass
class ScriptedEpisode:
    """The calls of each user turn, and a `ChatModel` that makes them and then ends the turn with `last_reply`."""

    turns: list[list[ToolCall]]
    parallel: bool = False
    last_reply: Assistant | Malformed = DONE

    def steps(self, turn: int) -> list[list[ToolCall]]:
        """Returns a user turn's calls, grouped by the reply that makes them."""
        calls = self.turns[turn]
        is_parallel = self.parallel or len(calls) > MAX_CALLS_ONE_BY_ONE
        return [calls] if is_parallel and calls else [[call] for call in calls]

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        return [Reply("", self._next_action(request.prompt)) for request in requests]

    def _next_action(self, prompt: Conversation) -> Assistant | Malformed:
        starts = [index for index, message in enumerate(prompt.messages) if isinstance(message, User)]
        done = sum(isinstance(message, Assistant) for message in prompt.messages[starts[-1] :])
        steps = self.steps(len(starts) - 1)
        return Assistant("", tuple(steps[done])) if done < len(steps) else self.last_reply


@dataclass
class Editor:
    """Changes an episode at random places. A change that does not apply to it raises IndexError."""

    episode: ScriptedEpisode
    rng: random.Random
    reads: Sequence[ToolCall]  # other solutions' calls to the tools of this question
    writes: Sequence[ToolCall]
    turns: list[list[ToolCall]] = field(init=False)

    def __post_init__(self) -> None:
        self.turns = self.episode.turns

    def any_turn(self, min_calls: int = 1) -> list[ToolCall]:
        return self.rng.choice([calls for calls in self.turns if len(calls) >= min_calls])

    def any_call(self) -> tuple[list[ToolCall], int]:
        calls = self.any_turn()
        return calls, self.rng.randrange(len(calls))

    def drop_call(self) -> None:
        calls, index = self.any_call()
        del calls[index]

    def repeat_call(self, times: int) -> None:
        calls, index = self.any_call()
        calls[index : index + 1] = [calls[index]] * times

    def insert_call(self, choices: Sequence[ToolCall]) -> None:
        calls = self.any_turn(min_calls=0)
        calls.insert(self.rng.randint(0, len(calls)), self.rng.choice(choices))

    def fill_turn_without_calls(self, choices: Sequence[ToolCall]) -> None:
        self.rng.choice([calls for calls in self.turns if not calls]).append(self.rng.choice(choices))

    def replace_call(self, change: Callable[[ToolCall], ToolCall]) -> None:
        calls, index = self.any_call()
        calls[index] = change(calls[index])

    def swap_calls(self) -> None:
        calls = self.any_turn(min_calls=2)
        first, second = self.rng.sample(range(len(calls)), 2)
        calls[first], calls[second] = calls[second], calls[first]

    def move_call_earlier(self) -> None:
        index = self.rng.choice([index for index in range(1, len(self.turns)) if self.turns[index]])
        self.turns[index - 1].append(self.turns[index].pop(0))

    def move_call_later(self) -> None:
        index = self.rng.choice([index for index in range(len(self.turns) - 1) if self.turns[index]])
        self.turns[index + 1].insert(0, self.turns[index].pop())

    def change_argument(self, types: tuple[type, ...], change: Callable[[Any], Any] | None) -> None:
        """Changes one argument of one of these types. Without `change`, the argument is left out."""
        places = [
            (calls, index, key)
            for calls in self.turns
            for index, call in enumerate(calls)
            for key, value in call.arguments.items()
            if type(value) in types
        ]
        calls, index, key = self.rng.choice(places)
        arguments = calls[index].arguments
        if change:
            arguments[key] = change(arguments[key])
        else:
            del arguments[key]
        calls[index] = ToolCall.of(calls[index].name, arguments)

    def make_parallel(self) -> None:
        self.any_turn(min_calls=2)
        self.episode.parallel = True

    def shuffle_in_parallel(self) -> None:
        self.make_parallel()
        for calls in self.turns:
            self.rng.shuffle(calls)

    def end_turns_with(self, last_reply: Assistant | Malformed) -> None:
        self.episode.last_reply = last_reply


Change = Callable[[Editor], object]
ANY_TYPE = (str, int, float, bool, list, dict)

CALL_CHANGES: dict[str, Change] = {
    PUBLISHED: lambda editor: None,
    "a call dropped": Editor.drop_call,
    "a call made twice": partial(Editor.repeat_call, times=2),
    "a turn without its calls": lambda editor: editor.any_turn().clear(),
    "an extra read": lambda editor: editor.insert_call(editor.reads),
    "an extra write": lambda editor: editor.insert_call(editor.writes),
    "a read where no call is due": lambda editor: editor.fill_turn_without_calls(editor.reads),
    "a write where no call is due": lambda editor: editor.fill_turn_without_calls(editor.writes),
    "an extra call to an unknown tool": lambda editor: editor.insert_call([ToolCall.of("no_such_tool", {})]),
    "a call to an unknown tool instead": partial(
        Editor.replace_call, change=lambda call: ToolCall.of("no_such_tool", call.arguments)
    ),
    "a call to another tool instead": lambda editor: editor.replace_call(
        lambda call: editor.rng.choice([*editor.reads, *editor.writes])
    ),
    "two calls swapped": Editor.swap_calls,
    "a call moved to the turn before": Editor.move_call_earlier,
    "a call moved to the turn after": Editor.move_call_later,
    "calls made in parallel": Editor.make_parallel,
    "calls made in parallel, shuffled": Editor.shuffle_in_parallel,
    "another text": lambda editor: editor.change_argument((str,), lambda value: f"{value}x"),
    "a text in the other case": lambda editor: editor.change_argument((str,), str.swapcase),
    "another number": lambda editor: editor.change_argument((int, float), lambda value: value + 1),
    "a number off by 1e-10": lambda editor: editor.change_argument((float,), lambda value: value + 1e-10),
    "the other boolean": lambda editor: editor.change_argument((bool,), lambda value: not value),
    "a list reversed": lambda editor: editor.change_argument((list,), lambda value: value[::-1]),
    "a number or boolean as text": lambda editor: editor.change_argument((int, float, bool), str),
    "an integer as a float": lambda editor: editor.change_argument((int,), float),
    "a float as an integer": lambda editor: editor.change_argument((float,), int),
    "a value in a list": lambda editor: editor.change_argument(ANY_TYPE, lambda value: [value]),
    "a value as null": lambda editor: editor.change_argument(ANY_TYPE, lambda value: None),
    "an argument left out": lambda editor: editor.change_argument(ANY_TYPE, None),
    "an unknown argument": partial(
        Editor.replace_call, change=lambda call: ToolCall.of(call.name, call.arguments | {"extra": 1})
    ),
}
# The leaderboard's runner ends a turn at a reply without a readable call, and gives the checker the calls before it.
ENDING_CHANGES: dict[str, Change] = {
    "turns end with an empty reply": lambda editor: editor.end_turns_with(Assistant("")),
    "turns end with a malformed call": lambda editor: editor.end_turns_with(Malformed("it is not JSON")),
    "a call made four times in a row": partial(Editor.repeat_call, times=4),
}


def altered_episodes(
    checked: CheckedTask, writes_by_call: dict[ToolCall, bool], changes: dict[str, Change], seed: int
) -> Iterator[tuple[str, ScriptedEpisode]]:
    """Yields each kind of change that applies to the task's solution, with the episode that results."""
    offered = {tool.name for tool in checked.tools[-1]}
    reads = [call for call, writes in writes_by_call.items() if call.name in offered and not writes]
    writes = [call for call, writes in writes_by_call.items() if call.name in offered and writes]
    solution = [list(turn.calls) for turn in checked.task.turns]
    for kind, change in changes.items():
        episode = ScriptedEpisode([list(calls) for calls in solution])
        try:
            change(Editor(episode, random.Random(f"{seed} {checked.task.id} {kind}"), reads, writes))
        except IndexError:
            continue
        if kind == PUBLISHED or episode != ScriptedEpisode(solution):
            yield kind, episode


def our_verdict(checked: CheckedTask, episode: ScriptedEpisode, settings: AttemptSettings) -> Verdict:
    attempt = Attempt(checked, episode, settings)
    run_attempts([attempt])
    if attempt.error:
        raise attempt.error
    assert attempt.outcome
    return attempt.outcome.verdict


def official_failure(question: dict[str, Any], ground_truth: list[list[str]], episode: ScriptedEpisode) -> str:
    """Returns the kind of failure that the leaderboard's checker finds, or "" if it passes the episode."""
    from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

    def python_text(call: ToolCall) -> str:
        return f"{call.name}({', '.join(f'{key}={value!r}' for key, value in call.arguments.items())})"

    turns = [[list(map(python_text, step)) for step in episode.steps(turn)] for turn in range(len(episode.turns))]
    result = multi_turn_checker(turns, ground_truth, question, question["id"].rpartition("_")[0], "scripted")
    return "" if result["valid"] else result["error_type"]


def compare(category: str, changes: dict[str, Change], seed: int, limit: int | None) -> None:
    """Judges a category's episodes both ways, and prints each disagreement and a table of the counts."""
    settings = AttemptSettings(load_environment("bfcl"))
    tasks, problems = load_tasks([category], settings.environment)
    if problems:
        raise SystemExit("\n".join(map(str, problems)))
    path = load_package().question_files[category]
    questions, answers = (
        {row["id"]: row for row in map(json.loads, file.read_bytes().splitlines())}
        for file in (path, path.parent / "possible_answer" / path.name)
    )
    records = [record for checked in tasks for turn in checked.reference for record in turn]
    writes_by_call = {record.call: record.changed_state for record in records}
    episodes = [
        (checked, kind, episode)
        for checked in tasks[:limit]
        for kind, episode in altered_episodes(checked, writes_by_call, changes, seed)
    ]
    jobs = [(questions[c.task.id], answers[c.task.id]["ground_truth"], episode) for c, _, episode in episodes]
    # The checker keeps instances and their data in global variables, so each episode gets a process of its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        failures = pool.starmap(official_failure, jobs, chunksize=1)

    counts: dict[str, Counter[str]] = {kind: Counter() for kind in [*changes, "all"]}
    for (checked, kind, episode), failure in zip(episodes, failures, strict=True):
        verdict = our_verdict(checked, episode, settings)
        disagrees = verdict.passed == bool(failure)
        for name in (kind, "all"):
            counts[name].update(episodes=1, passed=int(not failure), failed=int(bool(failure)), disagree=int(disagrees))
        if disagrees:
            print(f"{checked.task.id}, {kind}: official {failure or 'passes'}; fctrain {verdict.message or 'passes'}")
    print(f"\n| {category} | Episodes | Official passes | Official fails | Disagreements |\n|---|---|---|---|---|")
    for kind, count in counts.items():
        print(f"| {kind} | {count['episodes']} | {count['passed']} | {count['failed']} | {count['disagree']} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("categories", nargs="*", default=["multi_turn_base"], metavar="CATEGORY")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=int, help="use only this many questions of each category")
    parser.add_argument("--endings", action="store_true", help="change how turns end, in place of their calls")
    arguments = parser.parse_args()
    for category in arguments.categories:
        compare(category, ENDING_CHANGES if arguments.endings else CALL_CHANGES, arguments.seed, arguments.limit)


if __name__ == "__main__":
    main()
