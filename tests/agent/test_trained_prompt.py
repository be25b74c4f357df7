import json
from pathlib import Path

import pytest

from fctrain import Agent, FctrainError, tool
from fctrain.agent.prompt import DEFAULT_SYSTEM
from fctrain.chat.conversation import Conversation, System, ToolSpec, User
from fctrain.data.rows import Row
from fctrain.demo.desk_tools import DESK_TOOLBOX
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.runs.prompt import PROMPT_FILE, TrainedPrompt, read_prompt, write_prompt
from fctrain.tools.toolbox import Toolbox, specs_of
from fctrain.training.corpus import Corpus
from fctrain.training.run_files import trained_prompt
from tests.scripted import Scripted
from tests.trainers import UNCLIPPED

SIX = specs_of(DEMO_TOOLBOX)[::-1]
NINE = Toolbox([DEMO_TOOLBOX, DESK_TOOLBOX])


def prompt_for(tools, folder, **options):
    Agent(model := Scripted("Hello."), tools, prompt_from=folder, **options).ask("Hi")
    return model.prompts[0]


def test_what_the_rows_have_in_common_is_the_trained_prompt():
    def trained(*rows, **augment):
        made = [Conversation((*map(System, system), User("Hi")), tools) for system, tools in rows]
        config = UNCLIPPED.model_copy(update={"augment": UNCLIPPED.augment.model_copy(update=augment)})
        return trained_prompt(Corpus([Row("f", 1, row) for row in made]), config)

    assert trained(("a", SIX), ("a", SIX), ("b", SIX), ("c", ())) == TrainedPrompt("a", SIX)
    assert trained(("a", SIX), ("b", SIX[:2]), ("c", SIX)) == TrainedPrompt(None, ())
    assert trained(("", SIX), shuffle_tools=True) == TrainedPrompt("", ())


def test_a_run_is_shown_its_own_prompt_and_whole_list(tmp_path, caplog):
    write_prompt(TrainedPrompt("你是前台。", SIX), tmp_path)
    assert prompt_for(DEMO_TOOLBOX, tmp_path) == Conversation((System("你是前台。"), User("Hi")), SIX)
    assert not caplog.text
    assert prompt_for(NINE, tmp_path).tools == SIX and "not search_news, send_mail" in caplog.text
    assert len(prompt_for(NINE, tmp_path, route_anyway=True).tools) == 5
    assert prompt_for(DESK_TOOLBOX, tmp_path, system="Mine.").preamble == (System("Mine."),)
    assert "which these tools lack" in caplog.text


@pytest.mark.parametrize(("system", "preamble"), [("", ()), (None, (System(DEFAULT_SYSTEM),))])
def test_a_run_that_had_no_system_prompt_gets_none(tmp_path, system, preamble):
    write_prompt(TrainedPrompt(system), tmp_path)
    (adapter := tmp_path / "stages" / "dpo-1" / "adapter").mkdir(parents=True)
    assert prompt_for(DEMO_TOOLBOX, adapter).preamble == preamble


def test_the_trained_wording_stays_unless_the_parameters_have_changed(tmp_path, caplog):
    @tool
    def calculate(expression: str) -> None:
        """Reworded."""

    @tool
    def read_mail(folder: str) -> None:
        """Changed."""

    trained = tuple(spec for spec in SIX if spec.name in ("calculate", "read_mail"))
    write_prompt(TrainedPrompt("", trained), tmp_path)
    assert prompt_for([calculate, read_mail], tmp_path).tools == (ToolSpec.of(read_mail.schema), trained[1])
    assert "parameters of read_mail have changed" in caplog.text


def test_a_run_that_kept_no_prompt_gets_the_default_and_is_told_how_to_add_its_own(caplog):
    assert read_prompt(Path(__file__).parents[1] / "release" / "format_1") == TrainedPrompt()
    assert "Run its training command again" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "is not a run"), ({"format_version": 2}, "Upgrade"), ({"system": "", "tools": [1]}, "must hold")],
)
def test_a_folder_without_a_readable_prompt_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / PROMPT_FILE).write_text(json.dumps(content))
    with pytest.raises(FctrainError, match=message):
        prompt_for(DEMO_TOOLBOX, tmp_path)
