"""Compare `fctrain eval --rules bfcl` with the leaderboard's checker, and list each disagreement.

    python scripts/bfcl_agreement.py BFCL_v4_*.json --python ENV/bin/python [--real results.json ...]

ENV has `bfcl-eval`. Each case gets right predictions, and one for each way of spoiling them that applies. Not every
change makes a prediction wrong: what matters is that both judges say the same. `--real` checks the verdicts of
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

# Each gives a value in place of the one that it is given, or None where it does not apply.
NEW_VALUES: dict[str, Callable[[Any], Any]] = {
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
NEW_CALLS: dict[str, Callable[[Calls, list[str]], Calls]] = {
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
NEW_TEXTS: dict[str, Callable[[str], str]] = {
    "words alone": lambda text: "I cannot help with that.",
    "nothing": lambda text: "",
    "words before": lambda text: f"Let me see.\n{text}",
    "words after": lambda text: f"{text}\nDone.",
    "cut off": lambda text: text[:-16],
    "single quotes": lambda text: text.replace('"', "'"),
    "a broken call beside": lambda text: f"<tool_call>\n{{oops\n</tool_call>\n{text}",
}


def pick(allowed: Any, rng: random.Random) -> Any:
    """One of the values that an answer allows."""
    if isinstance(allowed, list):
        return [pick(item, rng) for item in allowed]
    if not isinstance(allowed, dict) or not all(isinstance(options, list) for options in allowed.values()):
        return allowed
    chosen = {key: rng.choice(options or [""]) for key, options in allowed.items()}
    return {key: pick(value, rng) for key, value in chosen.items() if value != ""}


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container and key inside `value`, at any depth."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def text_of(calls: Calls) -> str:
    return "\n".join(f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls)


def predictions(question: dict[str, Any], truth: Calls | None) -> dict[str, str]:
    rng, names = random.Random(question["id"]), [tool["name"] for tool in question["function"]] or ["nothing"]

    def right() -> Calls:
        answers = [entry for answer in truth or [{names[0]: {}}] for entry in answer.items()]
        return [{"name": name, "arguments": pick(allowed, rng)} for name, allowed in answers]

    calls = right()
    made = {"as answered": text_of(calls), "as answered, other choices": text_of(right())}
    made |= {kind: change(text_of(calls)) for kind, change in NEW_TEXTS.items()}
    made |= {kind: text_of(change(calls, names)) for kind, change in NEW_CALLS.items()}
    for kind in ("a value left out", "a null", *NEW_VALUES):
        copy, change = deepcopy(calls), NEW_VALUES.get(kind, lambda value: True)
        if found := [
            (at, key) for call in copy for at, key in places(call["arguments"]) if change(at[key]) is not None
        ]:
            at, key = rng.choice(found)
            at[key] = None if kind == "a null" else change(at[key])
            if kind == "a value left out":
                del at[key]
            made[kind] = text_of(copy)
    first_kind = {text: kind for kind, text in reversed(made.items())}
    return {kind: text for text, kind in first_kind.items()}


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def evaluate_made_predictions(files: list[Path], folder: Path) -> list[dict[str, Any]]:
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
    ours = [(m["name"], r) for m in models for r in m["results"] if not r["error"] and r["id"] in file_of]
    lines = []
    for name, result in ours:
        output = as_the_leaderboard_stores(result["output"], served := name.startswith("openai:"))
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
