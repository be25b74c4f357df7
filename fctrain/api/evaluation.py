"""`fctrain.evaluate`: scores models on cases, as `fctrain eval` does."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from fctrain.data.sources import Data
from fctrain.data.sources.tools import ToolSource
from fctrain.errors import wrap_os_errors
from fctrain.evaluation.evaluator import Evaluation
from fctrain.evaluation.options import check_options
from fctrain.evaluation.runner import evaluate_once, require_answers
from fctrain.models.remote.extras import Extras
from fctrain.models.settings import ModelSettings
from fctrain.rollout.guards import Guards
from fctrain.rollout.loading import EnvironmentSource

_Name = str | os.PathLike[str]
_MODEL_DEFAULTS, _TOOL_DEFAULTS = ModelSettings(), Guards()


def evaluate(
    cases: Data,
    models: _Name | Iterable[_Name] = (),
    *,
    predictions: _Name | Iterable[_Name] = (),
    tools: ToolSource | None = None,
    env: EnvironmentSource | None = None,
    user: _Name | None = None,
    rules: Literal["strict", "lenient", "bfcl"] | None = None,
    threshold: float | None = None,
    out: _Name | None = None,
    resume: Literal["unfinished", "always", "never"] = "unfinished",
    by: str | Iterable[str] = (),
    save_failures: _Name | None = None,
    failures_as: Literal["rows", "pairs"] = "rows",
    only: str | Iterable[str] = (),
    on_error: Literal["stop", "drop"] = "stop",
    split: str = "train",
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, Any] | None = None,
    reasoning: Literal["drop", "text", "native"] = "drop",
    ignore_keys: str | Iterable[str] = (),
    join: bool | None = None,
    intents: _Name | Mapping[str | None, str] | None = None,
    run_tools: bool = False,
    max_turns: int = _TOOL_DEFAULTS.max_turns,
    tool_timeout: float | None = _TOOL_DEFAULTS.tool_timeout,
    max_result_chars: int | None = _TOOL_DEFAULTS.max_result_chars,
    repeat: int = 1,
    temperature: float = 0.0,
    seed: int = 0,
    max_new_tokens: int | None = None,
    batch_size: int = 64,
    base_url: str | Iterable[str] | None = None,
    extra_body: Extras = None,
    extra_headers: Extras = None,
    concurrency: int = 8,
    timeout: float = _MODEL_DEFAULTS.timeout,
    retries: int = _MODEL_DEFAULTS.retries,
    labels: _Name | Sequence[str] | None = None,
    input_tensor: str | None = None,
    output_tensor: str | None = None,
    dialect: str | None = None,
    max_length: int | None = None,
    dtype: Literal["auto", "fastest", "float32", "bfloat16"] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    generation_tokens: int = _MODEL_DEFAULTS.generation_tokens,
    template_options: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores one or more models on the same cases, and compares each with the first.

        scored = fctrain.evaluate("cases.jsonl", ["runs/a", "openai:NAME"])
        scored.models[0].accuracy, scored.comparisons[0].significant

    Each keyword does what the flag of the same name does in `fctrain eval`. A missed threshold or an unanswered case
    raises nothing, and makes the result's `ok` false.

    Args:
        cases: Files or folders of test cases, conversations or BFCL questions; or a list of dicts or a
            `datasets.Dataset` of test cases or conversations. With `env` they are tasks, and `"test:500"` stands for
            500 test tasks that the environment generates.
        models: One or several of: a Hub name, a model, adapter or run folder, a run, or `KIND:NAME` for a server.
        predictions: JSON Lines files of `{id, output}`, which are scored after the models or in place of them.
        tools: The tools of the cases that list none: a path or module, schemas, `@tool` functions or a `Toolbox`.
        env: The environment in which tasks are played: a class, `FILE.py:Class`, `module:Class`, `shop` or `bfcl`.
        user: A model that plays the user of each task from its goal, in place of the scripted turns.
        rules: How calls are compared. The default is `lenient` for test cases, `bfcl` for BFCL, and otherwise `strict`.
        threshold: The least accuracy for `ok`. The default is 0.95 for test cases, and otherwise there is none.
        out: A folder for report.html, results.json, junit.xml and the saved answers. Without it nothing is written.
        resume: Whether the answers saved in `out` are reused: only an unfinished evaluation's, always, or never.
        by: Keys of the rows, such as `language`. Each model's `by_column` has its score for each of their values.
        save_failures, failures_as: A JSON Lines file for the failed cases, corrected, as SFT rows or as DPO pairs.
        only: Shell patterns. Only the cases whose id or category matches one are scored.
        on_error: Whether a case that cannot be used stops the evaluation, or is dropped with a note.
        split, fields, where, reasoning, ignore_keys, join: How conversations are read, as in `check_data`.
        intents: A map from tool names to intents, or a JSON or YAML file of one. The key None is a reply in words.
        run_tools: Whether to score whole episodes, which really runs the tools, side effects and all.
        max_turns, tool_timeout, max_result_chars: The limits of an episode or a user turn. None lifts the last two.
        repeat, temperature, seed: How many attempts each case gets, and how they are sampled. 0 is greedy.
        max_new_tokens: The longest reply. The default is 1024, or a run's own limit for that run's held-out cases.
        batch_size: How many cases a local model or a classifier is given at once.
        base_url: The servers' endpoint: one for all served models, or one for each.
        extra_body, extra_headers: Fields and headers to add to each request. A value of None removes one.
            Give one dict for all served models, or a list with one for each, and then one for a served `user`.
        concurrency, timeout, retries: How many requests a server gets at once, and the limits of each request.
        labels, input_tensor, output_tensor: A classifier's intents in the order of its scores, and its tensors' names.
        dialect, max_length, dtype, device, generation_tokens: How a local model is run. None is the model's own.
        template_options: Variables of a local model's own chat template, as in `{"enable_thinking": False}`.

    Raises:
        FctrainError: An argument or a case is wrong, a file cannot be read or written, or a model answered no case.
    """
    arguments = dict(locals())
    with wrap_os_errors():
        evaluation = evaluate_once(check_options(arguments))
    require_answers(evaluation)
    return evaluation
