"""BFCL's multi-turn categories through the rollout loop. All but the first test need `bfcl-eval`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from fctrain import evaluate
from fctrain.chat.conversation import Assistant, ToolCall, ToolResult
from fctrain.chat.dialect import Malformed
from fctrain.errors import FctrainError
from fctrain.rollout.attempt import Attempt, AttemptSettings, run_attempts
from fctrain.rollout.loading import load_environment
from fctrain.rollout.reference import load_tasks
from fctrain.rollout.solution import ReferencePlayer
from fctrain.tools.schema import schema_error
from fctrain.verify.verdict import Failure
from scripts.bfcl_multi_turn_agreement import ScriptedEpisode
from tests.servers import completion, serving

ROOT = Path(__file__).parents[2]
CATEGORIES = ["multi_turn_base", "multi_turn_miss_func", "multi_turn_miss_param", "multi_turn_long_context"]
HOME = {"notes.txt": {"type": "file", "content": "b\na"}, "old": {"type": "directory", "contents": {}}}
CONFIG = {
    "GorillaFileSystem": {"root": {"home": {"type": "directory", "contents": HOME}}},
    "TwitterAPI": {"authenticated": True},
    "TradingBot": {"authenticated": True, "account_info": {"balance": 0.0}},
    "TravelAPI": {"access_token": "key"},
    "MathAPI": {},
}


def call(name, **arguments):
    return ToolCall.of(name, arguments)


CAT, LS, MKDIR = call("cat", file_name="notes.txt"), call("ls"), call("mkdir", dir_name="new")


@pytest.fixture(scope="module")
def environment():
    pytest.importorskip("bfcl_eval", reason="pip install --no-deps bfcl-eval==2026.3.23 mpmath")
    return load_environment("bfcl")


@pytest.fixture
def write_question(tmp_path):
    """Writes one question and its answer as BFCL stores them, and gives the question's path."""

    def write(ground_truth, **changes):
        turns = [[{"role": "user", "content": f"Request {index}"}] for index in range(len(ground_truth))]
        question = {"id": "multi_turn_base_0", "question": turns, "initial_config": CONFIG}
        question |= {"involved_classes": list(CONFIG)} | changes
        (tmp_path / "possible_answer").mkdir(exist_ok=True)
        answer = {"id": question["id"], "ground_truth": ground_truth}
        (tmp_path / "possible_answer" / "questions.json").write_text(json.dumps(answer))
        (tmp_path / "questions.json").write_text(json.dumps(question))
        return str(tmp_path / "questions.json")

    return write


@pytest.fixture
def load(environment, write_question):
    def load_(ground_truth, **changes):
        tasks, problems = load_tasks([write_question(ground_truth, **changes)], environment)
        assert problems == []
        return tasks[0]

    return load_


@pytest.fixture
def play(environment):
    def play_(checked, *turns, **options):
        attempt = Attempt(checked, ScriptedEpisode(list(turns), **options), AttemptSettings(environment))
        run_attempts([attempt])
        assert attempt.error is None
        return attempt.outcome

    return play_


def results_of(outcome):
    return [message.content for message in outcome.messages if isinstance(message, ToolResult)]


def test_without_the_package_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants", None)
    with pytest.raises(FctrainError, match=r"pip install --no-deps bfcl-eval==2026\.3\.23 mpmath"):
        load_environment("bfcl")


def test_loading_writes_nothing_and_imports_no_dependency_but_mpmath(environment):
    code = """
import sys
import fctrain.rollout.bfcl, mpmath

def refuse_writes(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and set(arguments[1] or "") & set("wax+"))
    assert not is_write, arguments

before = set(sys.modules)
sys.addaudithook(refuse_writes)
fctrain.rollout.bfcl.bfcl_environment()
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.stdout.split(), done.stderr) == (["bfcl_eval"], "")


@pytest.mark.parametrize("category", CATEGORIES)
def test_every_published_solution_passes(environment, category):
    tasks, problems = load_tasks([category], environment)
    assert (len(tasks), problems) == (200, [])
    assert {checked.task.category for checked in tasks} == {category}
    settings = AttemptSettings(environment, max_turns=35)  # one for each of up to 34 calls, and one for the answer
    attempts = [Attempt(checked, ReferencePlayer(checked), settings) for checked in tasks]
    run_attempts(attempts)
    assert [attempt.outcome.verdict.message for attempt in attempts if not attempt.outcome.verdict.passed] == []
    tools = {tool for checked in tasks for tool in checked.tools[-1]}
    assert len(tools) == 128
    assert [message for tool in tools if (message := schema_error(tool))] == []


def test_multi_turn_names_all_four_categories(environment):
    assert [row.value["category"] for row in environment.task_rows("multi_turn", 0)][::200] == CATEGORIES


def test_a_served_model_is_scored_on_a_file(environment, write_question):
    def answer(body):
        is_request = body["messages"][-1]["role"] == "user"
        return completion(None, ("ls", "{}")) if is_request else completion("Done.")

    with serving(answer) as (url, seen):
        right = evaluate(write_question([["ls()"], ["ls()"]]), "openai:m", env="bfcl", base_url=url)
        wrong = evaluate(write_question([["ls()"], ["mkdir('new')"]]), "openai:m", env="bfcl", base_url=url)
    assert (right.models[0].accuracy, wrong.models[0].accuracy) == (1, 0)
    assert wrong.models[0].results[0].message.startswith("GorillaFileSystem.root.contents.new should be")
    assert seen[0].body["messages"] == [{"role": "user", "content": "Request 0"}]


def test_positional_arguments_get_their_names(load):
    checked = load([["tail('notes.txt', 1)", "echo('f(x)', file_name='notes.txt')", "add(-1, b=2.0)"]])
    assert checked.task.calls == (
        call("tail", file_name="notes.txt", lines=1),
        call("echo", content="f(x)", file_name="notes.txt"),
        call("add", a=-1, b=2.0),
    )


def test_a_held_out_tool_is_offered_from_its_turn_on(load, play):
    from bfcl_eval.constants.default_prompts import DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC

    said = [{"role": "user", "content": "Show my notes."}]
    changes = {"question": [said, [], said], "missed_function": {"1": ["cat"]}, "excluded_function": ["ls"]}
    checked = load([[], ["cat('notes.txt')"], ["ls()"]], **changes)
    first, second, third = ([tool.name for tool in tools] for tools in checked.tools)
    assert "cat" not in first and "ls" in first
    assert second == third == [*first, "cat"]
    assert checked.task.turns[1].user == DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    assert play(checked, [CAT], [LS], [LS]).verdict.passed  # it can be called before it is offered


def test_only_the_long_context_category_is_padded(load):
    short, long = (load([["cat('notes.txt')"]], id=f"multi_turn_{name}_0") for name in ("base", "long_context"))
    assert short.reference[0][0].result == '{"file_content": "b\\na"}'
    assert len(long.reference[0][0].result) > 1000


@pytest.mark.parametrize(
    ("ground_truth", "turns", "failure"),
    [
        ([["mkdir('new')"]], [[LS, MKDIR, call("nothing"), call("cd", folder="new")]], None),
        ([["mkdir('new')"]], [[MKDIR, call("touch", file_name="more")]], Failure.WRONG_STATE),
        ([["mkdir('new')"], ["ls()"]], [[LS], [MKDIR, LS]], Failure.WRONG_STATE),
        ([["ls()", "cat('notes.txt')"]], [[CAT, LS]], None),
        ([["cat('notes.txt')"]], [[LS]], Failure.MISSED_CALL),
        ([["ls()", "ls()"]], [[LS]], Failure.MISSED_CALL),
        ([["ls()"], ["cat('notes.txt')"]], [[LS, CAT], [LS]], None),
        ([["ls()"], ["cat('notes.txt')"]], [[LS, CAT], []], Failure.MISSED_CALL),
        ([["add(1, 2)"]], [[call("subtract", a=5, b=2)]], None),
        ([["ls()"], []], [[LS], [MKDIR]], None),
        ([[], ["cat('notes.txt')"]], [[MKDIR], [CAT]], Failure.WRONG_STATE),
        ([["ls(a=True)"]], [[call("ls", a="not a boolean")]], None),
        ([["ls()"]], [[LS, call("cp", source="old", destination="old")]], Failure.WRONG_STATE),
    ],
    ids=[
        "harmless extra calls",
        "an extra write",
        "a write that comes a turn late",
        "results in another order",
        "a missing result",
        "a result that is due twice",
        "a result from an earlier turn",
        "an earlier result but no call",
        "another call with the same result",
        "a write in a last turn without ground truth",
        "a write in an earlier turn without ground truth",
        "an argument that breaks the schema",
        "a directory copied into itself",
    ],
)
def test_the_checkers_rules(load, play, ground_truth, turns, failure):
    assert play(load(ground_truth), *turns).verdict.failure == failure


@pytest.mark.parametrize("last_reply", [Assistant(""), Malformed("it is not JSON")])
def test_a_turn_that_ends_without_words_is_judged_by_its_calls(load, play, last_reply):
    checked = load([["ls()"], ["mkdir('new')"]])
    assert play(checked, [LS] * 5, [MKDIR], last_reply=last_reply).verdict.passed
    assert play(checked, [LS], [], last_reply=last_reply).verdict.failure == Failure.MISSED_CALL


def test_training_on_the_benchmark_is_refused(environment, fctrain, tmp_path):
    synth = f"data synth --env bfcl --tasks multi_turn_base --out {tmp_path}/rows.jsonl"
    train = f"train recipe=smoke environment.name=bfcl environment.tasks=multi_turn_base run_dir={tmp_path}/run"
    for command in (synth, train):
        code, _, errors = fctrain(*command.split())
        assert code != 0 and "bfcl is a benchmark" in errors


def test_numbers_in_the_state_must_be_exactly_equal(load, play):
    checked = load([[f"fund_account({amount})" for amount in (0.1, 0.1, 0.1)]])
    verdict = play(checked, [call("fund_account", amount=amount) for amount in (0.1, 0.1, 0.1 + 1e-12)]).verdict
    assert verdict.failure == Failure.WRONG_STATE
    assert "rounding" in verdict.message


def test_keys_are_compared_as_python_compares_them(load, play):
    config = {"TwitterAPI": {"authenticated": True, "comments": {"0": []}}}
    checked = load([["post_tweet('New')", "comment(0, 'Nice')"]], initial_config=config)
    assert list(checked.state_after(1)["TwitterAPI"]["comments"]) == ["0", "[0]"]
    calls = [call("post_tweet", content="New"), call("comment", tweet_id=0.0, comment_content="Nice")]
    assert play(checked, calls).verdict.passed


def test_results_are_written_as_on_the_leaderboard(load, play):
    calls = [MKDIR, call("square_root", number=2, precision=3), call("_load_scenario", scenario={}), call("ls", b=1)]
    assert results_of(play(load([["mkdir('new')"]]), calls)) == [
        "None",
        "{'result': Decimal('1.41')}",
        "Error during execution: name '_load_scenario' is not defined",
        "Error during execution: GorillaFileSystem.ls() got an unexpected keyword argument 'b'",
    ]


def test_a_mention_does_not_reach_the_next_attempt(load, play):
    checked, post = load([["post_tweet('Hi')"]]), call("post_tweet", content="Hi")
    assert not play(checked, [post, call("mention", tweet_id=0, mentioned_usernames=["@a"])]).verdict.passed
    assert play(checked, [post]).verdict.passed


def test_a_payment_with_a_padding_card_does_not_reach_the_next_attempt(load, play):
    checked = load([["ls()"]], id="multi_turn_long_context_0")
    card = next(iter(checked.initial_state["TravelAPI"]["credit_card_list"]))
    flight = {"travel_date": "2024-01-01", "travel_from": "SFO", "travel_to": "LAX", "travel_class": "economy"}
    paid = play(checked, [LS, call("book_flight", access_token="key", card_id=card, **flight)])
    assert f"TravelAPI.credit_card_list.{card}.balance" in [found.path for found in paid.state_differences]
    assert play(checked, [LS]).verdict.passed


@pytest.mark.parametrize(
    ("ground_truth", "changes", "message"),
    [
        ([["cat(str(1))"]], {}, "is not one call with literal arguments"),
        ([["cat('a'"]], {}, "is not one call with literal arguments"),
        ([["notes.txt"]], {}, "is not one call with literal arguments"),
        ([["print('a')"]], {}, "calls print, which none of the involved classes has"),
        ([["cat('a', 'b')"]], {}, "does not fit the method"),
        (["ls()"], {}, "with a list of calls for each turn"),
        ([["ls()"]], {"question": [[], []]}, "has 2 turn(s), but its ground_truth has 1"),
        ([["ls()"]], {"question": [[]]}, "question[0] must hold one user message"),
        ([["ls()"]], {"involved_classes": ["WebSearchAPI"]}, "involved_classes must list some of"),
        ([["ls()"]], {"missed_function": {"1": ["ls"]}}, "not the index of a turn"),
        ([["ls()"]], {"missed_function": {"0": ["dir"]}}, "must list tools of the involved classes"),
    ],
)
def test_a_faulty_question_is_named(environment, write_question, ground_truth, changes, message):
    tasks, [problem] = load_tasks([write_question(ground_truth, **changes)], environment)
    assert tasks == []
    assert "questions.json:1" in str(problem) and message in str(problem)


def test_an_unknown_category_a_single_turn_file_or_missing_answers_are_errors(environment, tmp_path):
    with pytest.raises(FctrainError, match=r"multi_turn_bse is neither .* Name multi_turn_base, "):
        load_tasks(["multi_turn_bse"], environment)
    (tmp_path / "single.json").write_text('{"id": "parallel_0", "question": [], "function": []}')
    with pytest.raises(FctrainError, match="Score other cases without --env"):
        load_tasks([str(tmp_path / "single.json")], environment)
    (tmp_path / "alone.json").write_text('{"involved_classes": ["MathAPI"]}')
    with pytest.raises(FctrainError, match=r"must be in .*possible_answer"):
        load_tasks([str(tmp_path / "alone.json")], environment)


def test_verdicts_agree_with_the_official_checker(environment):
    command = [sys.executable, "-m", "scripts.bfcl_multi_turn_agreement", "--limit", "5"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    passed, failed, disagreements = map(int, printed.strip().split("|")[-4:-1])
    assert passed > 10 and failed > 10 and disagreements == 0
