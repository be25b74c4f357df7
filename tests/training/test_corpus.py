import gc

import pytest

from fctrain.errors import FctrainError
from fctrain.training.corpus import load_corpus
from tests.samples import GOATS_OVER_HENS, ONE_CALL, call, feeds, row, says, tool_of, user, write_rows
from tests.trainers import smoke

ROWS = [row(user(f"Feed pen {n}."), feeds(f"{n}"), meta={"task": n // 2}) for n in range(40)]


def test_an_unusable_row_stops_the_run_or_is_dropped(tmp_path):
    bad = row(user("Feed."), says("", tool_calls=[call({"pen": "a", "kilos": "12"})]))
    train = f"data.train={write_rows(tmp_path / 'rows.jsonl', [ONE_CALL, bad, GOATS_OVER_HENS])}"
    with pytest.raises(FctrainError, match=r"(?s)rows.jsonl:2: feed\(.*kilos must be a number.*data.on_error=drop"):
        load_corpus(smoke(train))
    corpus = load_corpus(smoke(train, "data.on_error=drop"))
    assert [(problem.row, problem.code) for problem in corpus.dropped] == [(2, "invalid_arguments"), (3, "wrong_kind")]
    assert len(corpus.train) == 1
    corpus = load_corpus(smoke(train, "data.on_error=drop", "data.repair=true"))
    assert corpus.train[-1].item.calls()[0].arguments == {"pen": "a", "kilos": 12}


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


def test_sources_mix_by_weight_and_only_in_training(tmp_path):
    often, rarely = write_rows(tmp_path / "a", ROWS[:20]), write_rows(tmp_path / "b", ROWS[20:])
    config = smoke(f"data.train=[{{path:{often},weight:3}},{{path:{rarely},weight:0.5}}]", "dpo.rounds=0")
    corpus = load_corpus(config)
    held = [row.file for row in corpus.test + corpus.validation]
    trained = [row.file for row in corpus.train]
    assert len(held) == 6 and trained.count(often) == 3 * (20 - held.count(often))
    assert trained.count(rarely) == round((20 - held.count(rarely)) / 2)


def test_a_source_has_its_own_mapping_filter_and_tools(tmp_path):
    rows = [{"traj": value["messages"], "reward": number % 2} for number, value in enumerate(ROWS)]
    tools = write_rows(tmp_path / "tools.json", [ONE_CALL["tools"]])
    source = f"{{path:{write_rows(tmp_path / 'a', rows)},fields:{{messages:traj}},where:{{reward:1}},tools:{tools}}}"
    parts = load_corpus(smoke(f"data.train=[{source}]")).parts().values()
    assert sorted(row.number for part in parts for row in part) == list(range(2, 41, 2))


def test_held_out_tools_are_neither_called_nor_offered_in_training(tmp_path):
    tools = [tool_of(f"tool_{letter}", {}) for letter in "abcdefghij"]
    calls = [says("", tool_calls=[call({}, tool["function"]["name"])]) for tool in tools]
    rows = [row(user(f"Job {n}."), [*calls, says("No.")][n % 11], tools=tools) for n in range(110)]
    train = f"data.train={write_rows(tmp_path / 'a', rows)}"
    corpus = load_corpus(smoke(train, "data.hold_out=tools", "data.test_size=0.2", "data.validation_size=0.1"))
    called = {name: {c.name for r in part for c in r.item.calls()} for name, part in corpus.parts().items()}
    offered = {tool.name for r in corpus.train + corpus.mining for tool in r.item.tools}
    assert (len(called["test"]), len(called["validation"]), len(offered)) == (2, 1, 7)
    assert called["test"] | called["validation"] == corpus.held_out_tools and not offered & corpus.held_out_tools
    assert (len(corpus.test), sum(map(len, corpus.parts().values()))) == (22, 110)


def test_reasoning_is_trained_only_when_asked(tmp_path):
    train = f"data.train={write_rows(tmp_path / 'a', [row(user('Go.'), feeds('goats', reasoning='Hungry.'))])}"
    assert load_corpus(smoke(train)).train[0].item.messages[1].content == ""
    assert load_corpus(smoke(train, "data.reasoning=text")).train[0].item.messages[1].content == "Hungry."


def test_rows_that_ask_an_excluded_question_are_in_no_part(tmp_path):
    asked = row(user("Feed all of the goats in the barn."), feeds("goats"))
    files = {"train": [*ROWS, asked], "exclude": [asked | {"tools": []}]}
    corpus = load_corpus(smoke(*(f"data.{key}={write_rows(tmp_path / key, rows)}" for key, rows in files.items())))
    assert [(problem.row, problem.code) for problem in corpus.dropped] == [(41, "overlap")]
    assert sum(map(len, corpus.parts().values())) == len(ROWS)


def test_with_tools_passes_over_plain_chat(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [*ROWS, row(user("Hello."), says("Hello."), tools=())])
    for wanted, count in (("true", 40), ("false", 41)):
        corpus = load_corpus(smoke(f"data.train=[{{path: {path}, with_tools: {wanted}}}]"))
        assert sum(map(len, corpus.parts().values())) == count


def test_the_loaded_tools_are_kept_and_can_replace_their_files(tmp_path):
    tools = write_rows(tmp_path / "tools.json", [ONE_CALL["tools"]])
    others = write_rows(tmp_path / "others.json", [[tool_of("mow", {})]])
    train = write_rows(tmp_path / "rows.jsonl", [{"messages": value["messages"]} for value in ROWS])
    config = smoke(
        f"data.train={train}", f"data.tools={tools}", "augment.distractors=1", f"augment.distractor_tools={others}"
    )
    corpus = load_corpus(config)
    names = {source: [tool.name for tool in loaded] for source, loaded in corpus.tools_by_source.items()}
    assert names == {tools: ["feed"], others: ["mow"]}
    for name in ("tools.json", "others.json"):
        (tmp_path / name).unlink()
    assert load_corpus(config, corpus.tools_by_source.__getitem__) == corpus


def test_loading_leaves_the_garbage_collector_as_it_was_even_if_it_fails(tmp_path):
    thresholds = gc.get_threshold()
    with pytest.raises(FctrainError, match="no such file"):
        load_corpus(smoke(f"data.train={tmp_path / 'missing.jsonl'}"))
    assert gc.get_threshold() == thresholds
