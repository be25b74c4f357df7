"""Pool all the tools of a file of cases, and count how often the agent's router keeps the right ones among five.

    python scripts/routing_benchmark.py CASES [--embedder M]

Each conversation gives one case, its first call, so that no tool is kept for being in use. Of several tools with one
name the first is pooled, as a toolbox can hold only one.
"""

from argparse import ArgumentParser

from fctrain.agent.routing import Router
from fctrain.chat.conversation import ToolSpec
from fctrain.data.rows import ReadOptions
from fctrain.evaluation.readers.suite import read_suite

SHOWN = 5


def measure(file: str, embedder: str | None = None) -> tuple[int, int, int]:
    """The cases that keep their tools, all cases, and the tools in the pool."""
    suite = read_suite([file], ReadOptions(), None, episodes=False)
    pool: dict[str, ToolSpec] = {}
    for tool in (tool for case in suite.cases for tool in case.prompt.tools):
        pool.setdefault(tool.name, tool)
    embed = None
    if embedder:
        from fctrain.models.local.embedder import Embedder

        embed = Embedder(embedder)
    router = Router(list(pool.values()), SHOWN, embed=embed)
    cases = [case for case in suite.cases if case.expected.calls and not case.prompt.calls()]
    kept = sum(
        {call.name for call in case.expected.calls} <= {tool.name for tool in router.choose(case.prompt)}
        for case in cases
    )
    return kept, len(cases), len(pool)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("cases")
    parser.add_argument("--embedder")
    options = parser.parse_args()
    kept, cases, tools = measure(options.cases, options.embedder)
    print(f"{kept} of {cases} cases ({kept / max(cases, 1):.1%}) keep their tool among {SHOWN} of {tools}.")
