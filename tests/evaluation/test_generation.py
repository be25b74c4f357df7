"""The evaluator's steps as a training run uses them: its own model, its own requests and its own answer files."""

import json

import pytest

from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import Request, reply_of
from fctrain.data.rows import ReadOptions
from fctrain.data.sources import sources_of
from fctrain.errors import FctrainError, RequestError
from fctrain.evaluation import answers as answer_files
from fctrain.evaluation.answers import open_answers, read_answer_folder
from fctrain.evaluation.generation import generate_answers
from fctrain.evaluation.grading import grade_answers
from fctrain.evaluation.metrics import compare_models, summarize
from fctrain.evaluation.models import from_chat_model
from fctrain.evaluation.queries import Query, queries_for
from fctrain.evaluation.readers.suite import read_suite
from tests.samples import FEED, TWO_REQUESTS, call_text, case_of


def cases_in(rows):
    return read_suite(sources_of(rows), ReadOptions(), None, episodes=False).cases


CASES = cases_in([case_of(name) for name in "abc"])


class FakeModel:
    def __init__(self, text_for=lambda request: call_text("goats")):
        self.text_for, self.requests, self.loads = text_for, [], 0

    def load(self):
        self.loads += 1
        return self

    def reply(self, requests):
        self.requests += requests
        return [reply_of(self.text_for(request), False, QWEN) for request in requests]

    def under_test(self):
        return from_chat_model("fake", self.load, QWEN, batch_size=2)


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(answer_files.log, "warning", lambda message, *values: logged.append(message % values))
    return logged


def test_processes_share_a_folder_and_a_model_with_nothing_to_answer_is_not_loaded(tmp_path):
    queries = [Query(case, Request(case.prompt, 1.0, f"{case.id} {sample}")) for case in CASES for sample in range(2)]
    model = FakeModel(lambda request: request.seed)
    for rank in range(2):
        generate_answers(queries[rank::2], model.under_test(), open_answers(tmp_path / f"{rank}.jsonl", "fake"))
    saved = read_answer_folder(tmp_path)
    assert [saved[query.key].replies[0].text for query in queries] == ["a 0", "a 1", "b 0", "b 1", "c 0", "c 1"]

    idle = FakeModel()
    answers = generate_answers(queries[::2], idle.under_test(), open_answers(tmp_path / "0.jsonl", "fake"))
    assert (answers, idle.loads) == ([saved[query.key] for query in queries[::2]], 0)


def test_queries_are_grouped_by_their_tools_unless_the_order_is_kept():
    other_tools = [{"function": {"name": "another"}}, FEED]
    queries = queries_for(cases_in([case_of("a"), case_of("b", tools=other_tools), case_of("c")]))
    for keep_order, orders in ((True, ["abc"]), (False, ["acb", "bac"])):
        model = FakeModel()
        generate_answers(queries, model.under_test(), keep_order=keep_order)
        assert "".join(request.prompt.requests()[0] for request in model.requests) in orders


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda data: b"", 3),
        (lambda data: data[:-20], 1),
        (lambda data: b"\xff\x00" * 50, 3),
        (lambda data: b"x" + data, 0),
        (lambda data: data.replace(b"goats", b"goatr", 1), 1),
        (lambda data: data.replace(b"goats", b"go\xffts", 1), 1),
        (lambda data: data + b'\n[1]\n{"key": "k", "replies": [7]}\n' + b"[" * 100_000, 0),
    ],
    ids=["empty", "truncated", "binary", "header", "flipped bit", "not UTF-8", "stray lines"],
)
def test_damaged_answers_are_generated_again_with_one_warning(tmp_path, warnings, damage, lost):
    path, queries = tmp_path / "answers.jsonl", queries_for(CASES)
    intact = generate_answers(queries, FakeModel().under_test(), open_answers(path, "fake"))
    path.write_bytes(damage(path.read_bytes()))
    model = FakeModel()
    assert generate_answers(queries, model.under_test(), open_answers(path, "fake")) == intact
    assert (len(model.requests), len(read_answer_folder(tmp_path))) == (lost, 3)
    assert len(warnings) == 1 and str(path) in warnings[0]


def test_answers_from_a_later_release_are_refused_and_left_alone(tmp_path):
    path = tmp_path / "answers.jsonl"
    path.write_text('{"format_version": 2}')
    with pytest.raises(FctrainError, match="Upgrade fctrain"):
        open_answers(path, "fake")
    assert json.loads(path.read_text()) == {"format_version": 2}


def test_a_failed_request_leaves_its_case_unanswered_or_stops_generation(tmp_path):
    def refuse_c(request):
        if request.prompt.requests() == ["c"]:
            raise RequestError("too long")
        return "No."

    queries, model = queries_for(CASES), FakeModel(refuse_c).under_test()
    assert [bool(answer.error) for answer in generate_answers(queries, model)] == [False, False, True]
    with pytest.raises(RequestError, match="too long"):
        generate_answers(queries, model, open_answers(tmp_path / "0.jsonl", "fake"), stop_on_error=True)
    assert len(read_answer_folder(tmp_path)) == 2


@pytest.mark.parametrize(("after_the_result", "accuracy"), [("Fed.", 2 / 3), (call_text("goats"), 1 / 3)])
def test_no_denominator_depends_on_the_model(after_the_result, accuracy):
    cases, texts = cases_in([TWO_REQUESTS]), iter([call_text("goats"), after_the_result, "No."])
    answers = generate_answers(queries_for(cases), FakeModel(lambda _: next(texts)).under_test())
    metrics = summarize("fake", grade_answers(cases, answers, QWEN))
    assert (metrics.cases, metrics.accuracy, metrics.decision_accuracy) == (3, pytest.approx(accuracy), 0.5)
    assert {kind: score.cases for kind, score in metrics.by_kind.items()} == {"call": 2, "reply": 1}


def test_stored_verdicts_are_compared_on_the_cases_that_both_have():
    before = {("row", number): number < 2 for number in range(10)}
    after = {("row", number): number > 0 for number in range(12)}
    comparison = compare_models("sft", before, "dpo", after)
    assert (comparison.cases, len(comparison.fixed), comparison.broken) == (10, 8, (("row", 0),))
    assert (comparison.difference, comparison.p_value, comparison.significant) == (0.7, 20 / 512, True)
