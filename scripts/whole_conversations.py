"""Count the three-request demo conversations that a model finishes on its own history.

    python scripts/whole_conversations.py runs/quickstart [--split validation] [--count 200]

The three requests are unrelated, and have the split's own phrasings and values. The tools really run, and the model
sees its own earlier calls and replies. A conversation is finished if every turn of it passes the verdict.
"""

import argparse
from collections import Counter

from fctrain.chat.conversation import Assistant, Conversation, ToolResult
from fctrain.chat.model import ChatModel, Request
from fctrain.demo.conversations import demo_generator
from fctrain.demo.tools import DEMO_TOOLBOX
from fctrain.models.settings import ModelSettings
from fctrain.models.specs import ModelSpec, find_local
from fctrain.statistics import wilson_interval
from fctrain.synth.kinds import ConversationKind
from fctrain.synth.slots import Split
from fctrain.verify.verdict import judge


def three_request_conversations(count: int, split: Split) -> list[Conversation]:
    generator = demo_generator("demo:2", split, seed=0)
    generator.book = generator.book.model_copy(update={"unrelated": 1.0, "answered": 1.0})
    scenarios = generator.scenarios(list(ConversationKind))
    conversations: list[Conversation] = []
    while len(conversations) < count:
        scenario = next(scenarios)
        if [len(part.requests) for part in (*scenario.earlier, scenario)] == [1, 1, 1]:
            conversations.append(generator.generate(scenario))
    return conversations


def play(model: ChatModel, references: list[Conversation]) -> Counter[str]:
    """Plays all the conversations in step, and counts how each ends. Each failure is printed."""
    endings = Counter[str]()
    playing = [(reference, reference.before(1)) for reference in references]
    while playing:
        replies = model.reply([Request(history) for _, history in playing])
        going_on = []
        for (reference, history), reply in zip(playing, replies, strict=True):
            expected = reference.messages[len(history.messages)]
            assert isinstance(expected, Assistant)
            verdict = judge(reply.turn, history.tools, expected)
            if not verdict.passed or not isinstance(reply.turn, Assistant):
                print(f"{verdict.failure} after {history.messages[-1].content!r}: {reply.text!r}")
                endings[str(verdict.failure)] += 1
                continue
            results = [ToolResult(DEMO_TOOLBOX.run(call.name, call.arguments)) for call in reply.turn.calls]
            history = history.then(reply.turn, *results)
            remaining = reference.messages[len(history.messages) :]
            if not remaining:
                endings["finished"] += 1
            elif results:
                going_on.append((reference, history))
            else:
                going_on.append((reference, history.then(remaining[0])))
        playing = going_on
    return endings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a run folder, or a model's folder or Hub name")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    model = find_local(ModelSpec(options.model), ModelSettings(96)).load()
    endings = play(model, three_request_conversations(options.count, options.split))
    print(dict(endings.most_common()))
    low, high = wilson_interval(endings["finished"] / options.count, options.count)
    print(f"Finished: {endings['finished'] / options.count:.1%} ({low:.0%} to {high:.0%}) of {options.count}.")


if __name__ == "__main__":
    main()
