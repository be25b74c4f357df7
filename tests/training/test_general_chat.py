from types import SimpleNamespace

import fctrain as library
from fctrain.chat.conversation import Conversation, System, ToolSpec, User
from fctrain.chat.dialects.qwen import QWEN
from fctrain.chat.model import reply_of
from fctrain.evaluation.answers import Answer
from fctrain.runs.folder import RunFolder
from fctrain.training import general_chat
from tests.samples import FEED
from tests.trainers import read, smoke


def generator_saying(say, *overrides):
    def answers(title, queries, adapter, folder):
        texts = [say(query.case.prompt.requests()[0], adapter) for query in queries]
        return [Answer((reply_of(text, text.endswith("…"), QWEN),)) for text in texts]

    return SimpleNamespace(answers=answers, config=smoke(*overrides))


def test_no_scored_question_is_trained_on_or_holds_its_own_answer():
    questions = general_chat._questions()
    assert not set(questions["check"]) & set(questions["train"])
    for question, texts in questions["check"].items():
        assert not general_chat._holds_answer(reply_of(question, False, QWEN), texts), question


def test_a_model_that_refuses_plain_questions_is_warned_of(tmp_path):
    def say(question, adapter):
        if adapter and "France" in question:
            return "Sorry, I have no tool for that."
        return "It is Paris, or Tokyo, and furthermore…"

    scores = general_chat.score_general_chat(tmp_path, generator_saying(say), RunFolder(tmp_path))
    assert (scores.base, scores.final, scores.lost) == (2, 1, ("What is the capital of France?",))
    assert "only 1 of the 2 plain questions" in general_chat.loss_warning(scores)
    same = general_chat.score_general_chat(tmp_path, generator_saying(lambda *_: "Paris"), RunFolder(tmp_path))
    assert general_chat.loss_warning(same) is None


def test_rows_hold_only_the_base_models_finished_answers(tmp_path):
    def say(question, adapter):
        assert adapter is None
        return f"Re: {question}" if question.isascii() else "And so on…"

    host = Conversation((System("Feed them."), User("Go.")), (ToolSpec.of(FEED),))
    generator = generator_saying(say, "general_chat.rows=70", "general_chat.rows_with_tools=3")
    rows = general_chat.general_chat_rows([host], generator, RunFolder(tmp_path))
    assert [(row.preamble, row.tools) for row in rows] == [((), ())] * 70 + [(host.preamble, host.tools)] * 3
    assert all(row.messages[-1].content == f"Re: {row.requests()[0]}" for row in rows)


def test_a_run_records_its_scores_on_plain_questions(tiny_folder, tmp_path):
    settings = {"model.name": str(tiny_folder), "curriculum": "mixed", "dpo.rounds": 0, "sft.epochs": 0.1}
    settings |= {"eval.max_new_tokens": 2, "general_chat.rows": 4, "general_chat.kl_weight": 1}
    run = library.train("smoke", tmp_path, settings=settings)
    assert all("general_chat_kl" in step for step in read(run.folder.stage("sft:mixed").history))
    assert library.load_run(tmp_path).metrics.general_chat == run.metrics.general_chat
    assert run.metrics.general_chat.questions == 48 and "of 48 plain" in run.report.read_text()
    assert len(list(run.folder.general_chat.iterdir())) == 3
