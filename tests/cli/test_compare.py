"""`fctrain compare`, on run folders whose verdicts are written here."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from fctrain.files import write_json
from fctrain.runs.digests import adapter_digest
from fctrain.runs.folder import ADAPTER_WEIGHTS
from fctrain.runs.metrics import DataCounts, RunMetrics, Score, SplitScores, StageMetrics
from fctrain.runs.stage_files import StoredVerdict, write_verdicts
from tests.trainers import read

RECORD = read(Path(__file__).parents[1] / "release/format_1/run.json")


def write_run(folder, final, file="rows.jsonl", request="Feed", digests=(), **verdicts):
    stages = []
    for key, own in {"base": [False] * 10, **verdicts}.items():
        lines = [
            StoredVerdict("test", f"{file}:{number}#2", "single_turn", "call", passed, None, "", request, "feed()", "")
            for number, passed in enumerate(own)
        ]
        if digests and key != "base":
            lines = [replace(line, case_digest=digest) for line, digest in zip(lines, digests, strict=True)]
        write_verdicts(folder / "stages" / key.replace("_", "-") / "results.jsonl", lines)
        score, empty = Score.of(sum(own), len(own)), Score.of(0, 0)
        scores = SplitScores(*vars(score).values(), score, empty, empty, 0, None, {}, 0, {})
        steps = None if key == "base" else 7
        stages.append(
            StageMetrics(key.replace("_", ":"), score.accuracy, None, None, True, scores, scores, steps=steps)
        )
    write_json(folder / "run.json", RECORD)
    write_json(folder / "final" / ADAPTER_WEIGHTS, "Only its digest is read.")
    metrics = RunMetrics("m", final, "test", (), DataCounts({}, 0, (), {}), stages, adapter_digest(folder / "final"))
    write_json(folder / "metrics.json", metrics.as_dict())


def first(count):
    return [True] * count + [False] * (10 - count)


def test_a_multiruns_folder_is_one_table(fctrain, tmp_path):
    write_run(tmp_path / "a", "sft:mixed", sft_mixed=first(2), dpo_1=first(1))
    write_run(tmp_path / "b", "dpo:1", "moved.jsonl", sft_mixed=first(5), dpo_1=first(8))
    write_run(tmp_path / "c", "sft:mixed", request="Other", sft_mixed=first(8))
    a, b, c = json.loads(fctrain("compare", tmp_path, "--json")[1])["runs"]
    assert (a["stage"], a["sft_steps"], a["accuracy"], b["stage"]) == ("sft:mixed", 7, 0.2, "dpo:1")
    assert b["interval"] == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert b["against_first"] == {"cases": 10, "difference": 0.6, "fixed": 6, "broken": 0, "p_value": 2 / 64}
    assert c["against_first"] is None
    out = fctrain("compare", tmp_path)[1]
    assert "80.0% (49 to 94)" in out and "10 shared: 6 fixed, 0 broken, p = 0.031" in out and "no shared cases" in out


@pytest.mark.parametrize(
    ("digests_of_first", "digests_of_second", "shared_fixed_broken"),
    [
        ("", "", (3, 1, 1)),  # by their rows, in runs that stored no digests
        ("", "xabc", (3, 1, 1)),
        ("abc", "xabc", (3, 0, 0)),  # a new first row has moved the others
        ("aab", "xayz", (1, 0, 1)),  # of two equal cases, the one in the same row
    ],
)
def test_runs_are_paired_on_the_cases_that_they_share(
    fctrain, tmp_path, digests_of_first, digests_of_second, shared_fixed_broken
):
    write_run(tmp_path / "a", "sft:mixed", digests=digests_of_first, sft_mixed=[False, True, True])
    write_run(tmp_path / "b", "sft:mixed", digests=digests_of_second, sft_mixed=[True, False, True, True])
    change = json.loads(fctrain("compare", tmp_path, "--json")[1])["runs"][1]["against_first"]
    assert (change["cases"], change["fixed"], change["broken"]) == shared_fixed_broken


def test_rounds_are_set_against_the_last_sft_stage(fctrain, tmp_path):
    write_run(tmp_path, "dpo:2", sft_a=first(1), sft_b=first(5), dpo_1=first(4), dpo_2=first(7))
    found = json.loads(fctrain("compare", tmp_path, "--rounds", "--json")[1])["runs"]
    assert [(entry["stage"], entry["sft_steps"]) for entry in found] == [("sft:b", 14), ("dpo:1", 14), ("dpo:2", 14)]
    assert [(e["against_first"]["fixed"], e["against_first"]["broken"]) for e in found[1:]] == [(0, 1), (2, 0)]


def test_what_is_no_finished_run_is_named(fctrain, tmp_path):
    code, _, err = fctrain("compare", tmp_path)
    assert code == 2 and "is not a run, and holds none" in err
    write_json(tmp_path / "a" / "run.json", {})
    code, _, err = fctrain("compare", tmp_path)
    assert code == 2 and "a is not finished" in err
