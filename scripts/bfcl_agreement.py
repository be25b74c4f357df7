"""Compare `fctrain eval --rules bfcl` with the leaderboard's checker, and list each disagreement.

    python scripts/bfcl_agreement.py BFCL_v4_*.json --python ENV/bin/python [--real results.json ...]

ENV has `bfcl-eval`. Each case gets correct predictions, and a mutated one for each mutation that applies. Not every
mutation makes a prediction wrong: what matters is that both judges agree. `--real` checks the verdicts of
earlier evaluations on the same files instead.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

Calls = list[dict[str, Any]]

# Each takes an argument's value and returns its replacement, or None if it does not apply to that value.
VALUE_MUTATIONS: dict[str, Callable[[Any], Any]] = {
    "another number": lambda v: v + 1 if type(v) in (int, float) else None,
    "a number as text": lambda v: str(v) if type(v) in (int, float) else None,
    "an integer as a float": lambda v: float(v) if type(v) is int else None,
    "a float as an integer": lambda v: int(v) if type(v) is float else None,
    "the other boolean": lambda v: not v if type(v) is bool else None,
    "a boolean as a number": lambda v: int(v) if type(v) is bool else None,
    "a boolean as text": lambda v: str(v) if type(v) is bool else None,
    "other text": lambda v: f"{v}x" if type(v) is str else None,
    "text in capitals": lambda v: v.upper() if type(v) is str else None,
    "text with punctuation": lambda v: f" {v.replace(' ', '_')}." if type(v) is str else None,
    "empty text": lambda v: "",
    "an empty list": lambda v: [],
    "a value in a list": lambda v: [v],
    "a list reversed": lambda v: v[::-1] if type(v) is list else None,
    "a list cut short": lambda v: v[:-1] if type(v) is list else None,
    "an object with another key": lambda v: v | {"extra": 1} if type(v) is dict else None,
    "an object less a key": lambda v: dict(list(v.items())[1:]) if type(v) is dict else None,
}
CALL_MUTATIONS: dict[str, Callable[[Calls, list[str]], Calls]] = {
    "calls reversed": lambda calls, _: calls[::-1],
    "a call dropped": lambda calls, _: calls[1:],
    "a call repeated": lambda calls, _: [*calls, calls[0]],
    "the first call throughout": lambda calls, _: calls[:1] * len(calls),
    "an unknown tool": lambda calls, _: [calls[0] | {"name": "nothing"}, *calls[1:]],
    "another tool": lambda calls, names: [
        calls[0] | {"name": max(names, key=lambda n: n != calls[0]["name"])},
        *calls[1:],
    ],
    "an extra argument": lambda calls, _: [*calls[1:], calls[0] | {"arguments": calls[0]["arguments"] | {"extra": 1}}],
    "arguments as text": lambda calls, _: [call | {"arguments": json.dumps(call["arguments"])} for call in calls],
}
TEXT_MUTATIONS: dict[str, Callable[[str], str]] = {
    "words alone": lambda text: "I cannot help with that.",
    "nothing": lambda text: "",
    "words before": lambda text: f"Let me see.\n{text}",
    "words after": lambda text: f"{text}\nDone.",
    "cut off": lambda text: text[:-16],
    "single quotes": lambda text: text.replace('"', "'"),
    "a broken call beside": lambda text: f"<tool_call>\n{{oops\n</tool_call>\n{text}",
}


def pick(allowed: Any, rng: random.Random) -> Any:
    """Picks at random one of the values that an answer allows."""
    if isinstance(allowed, list):
        return [pick(item, rng) for item in allowed]
    if not isinstance(allowed, dict) or not all(isinstance(options, list) for options in allowed.values()):
        return allowed
    chosen = {key: rng.choice(options or [""]) for key, options in allowed.items()}
    return {key: pick(value, rng) for key, value in chosen.items() if value != ""}


def locations(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yields every (container, key) pair inside `value`, at any depth."""
    if not isinstance(value, dict | list):
        return
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from locations(value[key])


def text_of(calls: Calls) -> str:
    return "\n".join(f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls)


def predictions(question: dict[str, Any], truth: Calls | None) -> dict[str, str]:
    """Returns the distinct predictions for one question, by the name of the mutation that made each."""
    rng = random.Random(question["id"])
    names = [tool["name"] for tool in question["function"]] or ["nothing"]

    def right() -> Calls:
        answers = [entry for answer in truth or [{names[0]: {}}] for entry in answer.items()]
        return [{"name": name, "arguments": pick(allowed, rng)} for name, allowed in answers]

    calls = right()
    made = {"as answered": text_of(calls), "as answered, other choices": text_of(right())}
    made |= {kind: change(text_of(calls)) for kind, change in TEXT_MUTATIONS.items()}
    made |= {kind: text_of(change(calls, names)) for kind, change in CALL_MUTATIONS.items()}
    for kind in ("a value left out", "a null", *VALUE_MUTATIONS):
        copy, change = deepcopy(calls), VALUE_MUTATIONS.get(kind, lambda value: True)
        everywhere = [location for call in copy for location in locations(call["arguments"])]
        candidates = [(container, key) for container, key in everywhere if change(container[key]) is not None]
        if not candidates:
            continue
        container, key = rng.choice(candidates)
        if kind == "a value left out":
            del container[key]
        else:
            container[key] = None if kind == "a null" else change(container[key])
        made[kind] = text_of(copy)
    first_kind = {text: kind for kind, text in reversed(made.items())}
    return {kind: text for text, kind in first_kind.items()}


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def evaluate_made_predictions(files: list[Path], folder: Path) -> list[dict[str, Any]]:
    """Writes a file of predictions for each mutation, and returns the `models` of `fctrain eval` on those files."""
    for file in files:
        truths = {row["id"]: row["ground_truth"] for row in read_lines(file.parent / "possible_answer" / file.name)}
        for question in read_lines(file):
            for kind, text in predictions(question, truths.get(question["id"])).items():
                with (folder / kind).open("a", encoding="utf-8") as lines:
                    print(json.dumps({"id": question["id"], "output": text}), file=lines)
    kinds = sorted(path.name for path in folder.iterdir())
    command = [sys.executable, "-m", "fctrain", "eval", *map(str, files), "--rules", "bfcl", "--json"]
    done = subprocess.run([*command, "--predictions", *kinds], cwd=folder, capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)["models"]


def as_the_leaderboard_stores(output: str, served: bool) -> Any:
    """Converts a server's tool calls to the leaderboard's `[{name: arguments}]`. Raw text stays as it is."""
    if not served or '"tool_calls"' not in output:
        return output
    return [{call["function"]["name"]: call["function"]["arguments"]} for call in json.loads(output)["tool_calls"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--python", required=True)
    parser.add_argument("--real", nargs="+", type=Path, default=[])
    options = parser.parse_args()
    models = [model for path in options.real for model in json.loads(path.read_bytes())["models"]]
    with tempfile.TemporaryDirectory() as folder:
        models = models or evaluate_made_predictions(options.files, Path(folder))

    file_of = {row["id"]: str(file) for file in options.files for row in read_lines(file)}
    results = [(model["name"], result) for model in models for result in model["results"]]
    ours = [(name, result) for name, result in results if not result["error"] and result["id"] in file_of]
    lines = []
    for name, result in ours:
        served = name.startswith("openai:")
        output = as_the_leaderboard_stores(result["output"], served)
        lines.append(
            json.dumps({"file": file_of[result["id"]], "id": result["id"], "output": output, "served": served})
        )
    command = [options.python, str(Path(__file__).with_name("bfcl_official.py"))]
    theirs = map(json.loads, subprocess.check_output(command, input="\n".join(lines), text=True).splitlines())

    counts: Counter[tuple[str, str]] = Counter()
    for (name, result), official in zip(ours, theirs, strict=True):
        facts = {"judged": True, "passed": official is True, "agreed": official is result["passed"]}
        counts.update((group, key) for group in (name, "all") for key, holds in facts.items() if holds)
        if not facts["agreed"]:
            print(f"{result['id']} ({name}): fctrain {result['passed']}, official {official}: {result['output']!r}")
    for name in [*dict.fromkeys(name for name, _ in ours), "all"]:
        judged, passed, agreed = (counts[name, key] for key in ("judged", "passed", "agreed"))
        print(f"{name}: {agreed} of {judged} agree ({agreed / judged:.3%}); the official checker passes {passed}")


if __name__ == "__main__":
    main()
