import pytest

from fctrain.errors import FctrainError
from fctrain.train.corpus import load_corpus
from tests.samples import GOATS_OVER_HENS, ONE_CALL, call, feeds, row, says, user, write_rows
from tests.training import smoke

ROWS = [row(user(f"Feed pen {n}."), feeds(f"{n}"), meta={"task": n // 2}) for n in range(40)]


def test_an_unusable_row_stops_the_run_or_is_dropped(tmp_path):
    bad = row(user("Feed."), says("", tool_calls=[call({"pen": "a", "kilos": "12"})]))
    train = f"data.train={write_rows(tmp_path / 'rows.jsonl', [ONE_CALL, bad, GOATS_OVER_HENS])}"
    with pytest.raises(FctrainError, match=r"(?s)rows.jsonl:2: feed\(.*kilos must be a number.*data.on_error=drop"):
        load_corpus(smoke(train))
    corpus = load_corpus(smoke(train, "data.on_error=drop"))
    assert [(problem.row, problem.code) for problem in corpus.dropped] == [(2, "invalid_arguments"), (3, "wrong_kind")]
    assert len(corpus.train) == 1


def test_groups_stay_in_one_part_and_no_row_is_lost(tmp_path):
    train = f"data.train={write_rows(tmp_path / 'rows.jsonl', ROWS)}"
    parts = load_corpus(
        smoke(train, "data.group_key=meta.task", "data.test_size=10", "data.validation_size=0.1")
    ).parts()
    assert {name: len(rows) for name, rows in parts.items()} == {
        "train": 22,
        "mining": 4,
        "validation": 4,
        "test": 10,
        "preferences": 0,
    }
    assert sum(len({row.group for row in rows}) for rows in parts.values()) == 20
    with pytest.raises(FctrainError, match="group_key=task"):
        load_corpus(smoke(train, "data.group_key=task"))


def test_training_rows_and_pairs_that_repeat_a_test_row_are_left_out(tmp_path):
    files = {"train": [*ROWS, ONE_CALL], "test": [ONE_CALL], "preferences": [GOATS_OVER_HENS]}
    corpus = load_corpus(smoke(*(f"data.{key}={write_rows(tmp_path / key, rows)}" for key, rows in files.items())))
    assert [(problem.row, problem.code) for problem in corpus.dropped] == [(41, "overlap"), (1, "overlap")]
    assert (len(corpus.test), corpus.preferences) == (1, [])


def test_without_dpo_no_row_is_kept_from_sft():
    corpus = load_corpus(smoke("dpo.rounds=0"))
    assert (len(corpus.train), corpus.mining) == (80, [])
