"""`fctrain eval`: scores models on cases, prints the results, and sets an exit code for CI."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fctrain.chat.wire import row_dict
from fctrain.cli.options import (
    ENVIRONMENT_HELP,
    add_local_flags,
    add_reading_flags,
    add_request_flags,
    add_tool_limits,
    number_within,
    positive,
    reading_arguments,
)
from fctrain.cli.output import print_json
from fctrain.cli.scoreboard import print_scoreboard
from fctrain.console import log
from fctrain.evaluation.answers import Resume
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.inputs import load_setup
from fctrain.evaluation.options import EvalOptions, check_options
from fctrain.evaluation.outputs import REPORT
from fctrain.evaluation.runner import evaluate_on_changes, evaluate_once, require_answers
from fctrain.models.settings import ModelSettings
from fctrain.rollout.guards import Guards
from fctrain.verify.rules import Rules


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "eval",
        help="score models on test cases, conversations, BFCL or an environment's tasks",
        description="Example: fctrain eval cases.yaml --tools tools.json --model openai:NAME --base-url URL. "
        "Exit 1 means that a model missed the threshold, or left a case unanswered.",
    )
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add = parser.add_argument
    add("cases", nargs="+", metavar="CASES", help="files or folders of test cases, conversations, BFCL or tasks")
    kinds = (
        "a Hub name, a model, adapter or run folder, or openai:, glm:, minimax: or tfserving:NAME[@URL][#KEY_VARIABLE]"
    )
    add("--model", metavar="M", help=f"{kinds}. Others are compared with the first", **many)
    add("--predictions", metavar="FILE", help="JSON Lines of {id, output}, in place of a model or after them", **many)
    add("--rules", choices=list(map(str, Rules)), help="default: lenient for test cases, bfcl for BFCL, else strict")
    add("--threshold", type=number_within(0, 1), metavar="X", help="least accuracy (default: 0.95 for test cases)")
    add("--out", type=Path, metavar="DIR", help="for the report and the answers (default: runs/eval/NAME_OF_CASES)")
    add("--json", action="store_true", help="{models: [{name, cases, passed, accuracy, …, results}], …}")
    add("--watch", action="store_true", help="keep running, and score again whenever a file changes")
    add("--resume", choices=list(map(str, Resume)), default=Resume.UNFINISHED, help="when to reuse saved answers")
    add("--by", metavar="COLUMN", help="keys of the rows to break the scores down by, such as language", **many)
    add("--save-failures", type=Path, metavar="FILE", help="write the failed cases, corrected, as training data")
    add("--failures-as", choices=["rows", "pairs"], default="rows", help="for SFT or for DPO (default: rows)")

    add = parser.add_argument_group("tasks; CASES may also be test:N, for N generated ones").add_argument
    add("--env", metavar="E", help=ENVIRONMENT_HELP)
    add("--user", metavar="M", help="a model that plays the user from each task's goal (default: the scripted turns)")

    group = parser.add_argument_group("cases")
    add_reading_flags(group)
    add = group.add_argument
    add("--only", metavar="PATTERN", help="ids or categories to score, as in weather-*", **many)
    add("--on-error", choices=["stop", "drop"], default="stop", help="for a case that cannot be used (default: stop)")
    add("--list", action="store_true", help="print each case as {id, messages, tools}, and score nothing")
    add("--intents", type=Path, metavar="FILE", help="a JSON or YAML map from tools to intents")
    add(
        "--run-tools",
        action="store_true",
        help="score whole episodes: really run the tools, side effects and all",
    )
    about = "of the model, for one message of the user (default: %(default)s)"
    add("--max-turns", type=positive, default=Guards().max_turns, metavar="N", help=about)
    add_tool_limits(group)

    add = parser.add_argument_group("generating").add_argument
    add("--repeat", type=positive, default=1, metavar="N", help="attempts at each case (default: 1)")
    add("--temperature", type=number_within(0, 2), default=0.0, metavar="X", help="default: 0, which is greedy")
    add("--seed", type=int, default=0)
    add(
        "--max-new-tokens",
        type=positive,
        metavar="N",
        help=f"default: {ModelSettings().max_new_tokens}, or a run's own for its held-out cases",
    )
    add("--batch-size", type=positive, default=64, metavar="N", help="for a local model or a classifier (default: 64)")

    group = parser.add_argument_group("servers")
    add = group.add_argument
    add("--base-url", action="append", default=[], metavar="URL", help="once for all servers, or once for each")
    add("--concurrency", type=positive, default=8, metavar="N", help="requests at once (default: 8)")
    add_request_flags(group)
    add("--labels", metavar="A,B,…|FILE", help="a classifier's intents, in the order of its scores")
    add("--input-tensor", metavar="NAME", help="a classifier's, if its instances are objects")
    add("--output-tensor", metavar="NAME", help="a classifier's, if it has several")

    add_local_flags(parser.add_argument_group("local models and predictions"))
    parser.set_defaults(run=run)


def run(flags: Namespace) -> int:
    out = (flags.out or Path("runs", "eval", Path(flags.cases[0]).resolve().stem.replace(":", "-"))).expanduser()
    same_names = {name: value for name, value in vars(flags).items() if name in EvalOptions.model_fields}
    options = check_options(same_names | reading_arguments(flags) | {"models": flags.model, "out": out})
    if flags.list:
        for case in load_setup(options).cases:
            print_json({"id": case.id, **row_dict(case.prompt)})
        return 0
    if flags.watch:
        for evaluation in evaluate_on_changes(options):  # until Ctrl-C or an error
            _print(evaluation, out / REPORT, as_json=flags.json)
        return 0
    evaluation = evaluate_once(options)
    _print(evaluation, out / REPORT, as_json=flags.json)
    require_answers(evaluation)
    return 0 if evaluation.ok else 1


def _print(evaluation: Evaluation, report: Path, *, as_json: bool) -> None:
    if as_json:
        print_json(evaluation.as_dict())
        log.info("Report: %s", report)
    else:
        print_scoreboard(evaluation, report)
