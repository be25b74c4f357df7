import json

from fctrain.agent.loop import run_agent
from fctrain.chat.conversation import User
from fctrain.chat.model import Reply
from fctrain.chat.qwen import QWEN
from fctrain.tools.demo import DEMO_TOOLBOX

ADD = '<tool_call>\n{"name": "calculate", "arguments": {"expression": "2 + 3"}}\n</tool_call>'


class Scripted:
    def __init__(self, *texts):
        self.texts, self.prompts = iter(texts), []

    def reply(self, requests):
        self.prompts.append(requests[0].prompt)
        text = next(self.texts)
        return [Reply(text, QWEN.parse(text))]


def test_the_model_sees_the_result_and_answers():
    model = Scripted(ADD, "Five.")
    episode = run_agent(model, DEMO_TOOLBOX, User("2 plus 3?"))
    assert (episode.answer, episode.stop_reason) == ("Five.", "answered")
    assert json.loads(model.prompts[1].messages[-1].content) == {"result": 5}


def test_the_loop_says_why_it_stopped():
    assert run_agent(Scripted(ADD, ADD), DEMO_TOOLBOX, User("Go"), max_turns=2).stop_reason == "max_turns"
    assert run_agent(Scripted("<tool_call>"), DEMO_TOOLBOX, User("Go")).stop_reason == "malformed"
