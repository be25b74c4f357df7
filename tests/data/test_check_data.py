"""`fctrain.check_data`. What the audit finds is tested through the command, in cli/test_check.py."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from fctrain import FctrainError, check_data
from tests.samples import FEED, ONE_CALL, PARALLEL, feeds, row, says, user, write_rows

ROWS = [ONE_CALL, row(user("Feed them."), feeds(7)), row(user("Sing me a song of the goats."), says("No."))]


def test_the_report_is_the_commands_json(fctrain, tmp_path, tiny_folder):
    path = write_rows(tmp_path / "rows.jsonl", ROWS)
    report = check_data(path, model=tiny_folder, max_length=4096)
    _, out, _ = fctrain("data", "check", path, "--model", tiny_folder, "--max-length", 4096, "--json")
    assert report.as_dict() == json.loads(out)
    assert (report.rows, report.usable, report.stages["single_turn"], report.ok) == (3, 2, 2, False)
    assert 0 < report.tokens.trained_share < 1


def test_rows_tools_and_a_benchmark_may_be_in_memory_and_nothing_is_printed(capsys):
    rows = [{"traj": value["messages"], "reward": 1} for value in ROWS] + [{"reward": 0}]
    options = {"tools": [FEED], "fields": {"messages": "traj"}, "where": {"reward": 1}, "against": ROWS[2:]}
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: check_data(rows, **options), range(2))
    errors = [(problem.place, problem.code) for problem in first.problems if problem.severity == "error"]
    assert errors == [("<rows>:2", "invalid_arguments"), ("<rows>:3", "overlap")]
    assert first == second and not capsys.readouterr().out


def test_problems_go_to_a_callback_in_place_of_the_report():
    seen = []
    report = check_data([[PARALLEL], [PARALLEL]], on_problem=seen.append)
    assert not report.problems
    assert "<rows 2>:1: <rows 1>:1 asks the same of the same tools" in map(str, seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "klingon"}, "no dialect named klingon"),
        ({"max_length": 0, "model": "tiny"}, "whole number above 0"),
        ({"max_length": 9}, "needs model"),
        ({"reasoning": "keep"}, "reasoning must be"),
        ({"fields": ["messages"]}, "fields must map"),
        ({"tools": "missing.yaml"}, "missing.yaml: No such file"),
    ],
)
def test_a_wrong_argument_is_a_fctrain_error(options, message):
    with pytest.raises(FctrainError, match=message):
        check_data(ROWS, **options)
