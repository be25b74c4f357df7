"""The whole road through the Python API: make data, check it, plan, train, evaluate and export.

    python examples/python_api.py runs/example [RECIPE]

With the default recipe, `smoke`, this runs offline in about a minute, and its tiny random model learns nothing of use.
With `quickstart` it trains SmolLM2-135M-Instruct.
"""

import sys
from pathlib import Path

import fctrain

LIBRARY = Path(__file__).parent / "library"


def make_rows(split: str, count: int) -> list[dict]:
    """Each split gets its own phrasings and values from the phrasebook."""
    made = fctrain.synthesize(LIBRARY / "tools.py", phrasebook=LIBRARY / "phrases.yaml", split=split, rows=count)
    return made.rows


def main(folder: Path, recipe: str = "smoke") -> None:
    rows, validation, test = make_rows("train", 60), make_rows("validation", 8), make_rows("test", 8)

    report = fctrain.check_data(rows)
    print(f"{report.usable} of {report.rows} rows are usable.")

    data = {"data": rows, "validation": validation, "test": test}
    settings = {"curriculum": "mixed", "dpo.rounds": 1}
    plan = fctrain.plan(recipe, **data, settings=settings)
    print(f"The SFT stage will take {plan.stages[0].steps} steps.")

    run = fctrain.train(recipe, folder / "run", **data, settings=settings)
    for stage in run.stages:
        print(f"{stage.name}: {stage.test.passed} of {stage.test.cases} test cases pass.")

    evaluation = fctrain.evaluate(run.path / "held_out" / "test.jsonl", [run])
    print(f"The run reports {run.accuracy:.1%}, and evaluate gives {evaluation.models[0].accuracy:.1%}.")

    fctrain.export(fctrain.load_run(folder / "run"), "adapter", folder / "export", overwrite=True)
    print(f"The adapter is in {folder / 'export'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
