"""Turns BFCL's multi-turn questions, and their answers in `possible_answer/`, into rows of tasks."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fctrain.data.formats.fields import invalid, read_label
from fctrain.data.sources import RawRow, RowSource, read_source
from fctrain.errors import FctrainError, RowError
from fctrain.rollout.bfcl.package import BfclPackage

ALL_CATEGORIES = "multi_turn"


def task_rows(package: BfclPackage, source: RowSource) -> Iterator[RawRow]:
    """Yields a task for each question in a category or a file. A faulty question's row holds a RowError instead."""
    for path in _question_files(package, source):
        rows = list(read_source(str(path)))
        if not any(isinstance(row.value, dict) and "involved_classes" in row.value for row in rows):
            raise FctrainError(f"{path} has no multi-turn question of BFCL. Score other cases without --env.")
        answers = _read_answers(path)
        for row in rows:
            try:
                task = _task(package, row.value, answers) if isinstance(row.value, dict) else row.value
            except RowError as error:
                task = error
            yield replace(row, value=task)


def _question_files(package: BfclPackage, source: RowSource) -> list[Path]:
    if source == ALL_CATEGORIES:
        return list(package.question_files.values())
    if isinstance(source, str):
        if source in package.question_files:
            return [package.question_files[source]]
        if (path := Path(source).expanduser()).is_file():
            return [path]
    categories = ", ".join(package.question_files)
    raise FctrainError(
        f"{source} is neither a file of BFCL's multi-turn questions nor one of their categories. "
        f"Name {categories}, or {ALL_CATEGORIES} for all of them."
    )


def _read_answers(questions: Path) -> dict[str, Any]:
    """Returns each question's ground truth by its id."""
    path = questions.parent / "possible_answer" / questions.name
    if not path.is_file():
        raise FctrainError(f"The answers to {questions} must be in {path}.")
    answers = {}
    for row in read_source(str(path)):
        match row.value:
            case {"id": str(question_id), "ground_truth": ground_truth}:
                answers[question_id] = ground_truth
            case _:
                message = row.value if isinstance(row.value, RowError) else "an answer must be {id, ground_truth}"
                raise FctrainError(f"{path}:{row.line or row.number}: {message}.")
    return answers


def _task(package: BfclPackage, question: Mapping[str, Any], answers: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the task for one question. The key `excluded_function` is not read, as on the leaderboard."""
    question_id = read_label(question.get("id"), "id")
    category = question_id.rpartition("_")[0]
    initial_config = _initial_config(package, question)
    methods = {
        method: getattr(package.classes[class_name], method)
        for method, class_name in package.methods(list(initial_config)).items()
    }
    messages, ground_truth = question.get("question"), answers.get(question_id)
    if not isinstance(messages, list):
        raise invalid("question", "must hold a list of messages for each turn")
    if not isinstance(ground_truth, list) or not all(isinstance(calls, list) for calls in ground_truth):
        raise invalid(question_id, "needs a ground_truth in possible_answer/, with a list of calls for each turn")
    if len(ground_truth) != len(messages):
        raise invalid(question_id, f"has {len(messages)} turn(s), but its ground_truth has {len(ground_truth)}")
    tool_names = {tool.name for name in initial_config for tool in package.tools[name]}
    held_out = _held_out(question.get("missed_function", {}), tool_names, len(messages))

    turns = []
    for index, calls in enumerate(ground_truth):
        match messages[index]:
            case [{"role": "user", "content": str(content)}]:
                user = content
            case [] if index in held_out.values():
                user = package.new_tools_message
            case _:
                raise invalid(f"question[{index}]", "must hold one user message, or none if missed_function names it")
        turns.append({"user": user, "calls": [_read_call(text, methods, f"ground_truth[{index}]") for text in calls]})
    setup = {"initial_config": initial_config, "long_context": "long_context" in category, "held_out": held_out}
    return {"id": question_id, "category": category, "setup": setup, "turns": turns}


def _initial_config(package: BfclPackage, question: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the starting data of each class that the question involves, in the order of `involved_classes`."""
    names, configs = question.get("involved_classes"), question.get("initial_config", {})
    if not isinstance(names, list) or not names or not all(str(name) in package.classes for name in names):
        raise invalid("involved_classes", f"must list some of {', '.join(package.classes)}")
    if not isinstance(configs, dict):
        raise invalid("initial_config", "must be an object, with the names of classes as its keys")
    return {name: configs.get(name, {}) for name in names}


def _held_out(missed_function: Any, tool_names: set[str], turn_count: int) -> dict[str, int]:
    """Reads `{turn index: [tool, ...]}`, and returns the index of the turn from which each tool is offered."""
    if not isinstance(missed_function, dict):
        raise invalid("missed_function", "must be an object, with the indices of turns as its keys")
    held_out: dict[str, int] = {}
    for turn, names in missed_function.items():
        if turn not in map(str, range(turn_count)):
            raise invalid("missed_function", f"has the key {turn!r}, which is not the index of a turn")
        if not isinstance(names, list) or not all(str(name) in tool_names for name in names):
            raise invalid(f"missed_function.{turn}", "must list tools of the involved classes")
        held_out |= dict.fromkeys(names, int(turn))
    return held_out


def _read_call(text: Any, methods: Mapping[str, Any], field: str) -> dict[str, Any]:
    """Parses a call that is written in Python, such as `sort('a.txt')`, into its name and its named arguments.

    Nothing is evaluated, so each argument must be a literal.
    """
    try:
        call = ast.parse(str(text).strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError("it is not a call")
        positional = [ast.literal_eval(value) for value in call.args]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, TypeError, ValueError) as error:
        raise invalid(field, f"has {text!r}, which is not one call with literal arguments") from error
    if call.func.id not in methods:
        raise invalid(field, f"calls {call.func.id}, which none of the involved classes has")
    try:
        arguments = inspect.signature(methods[call.func.id]).bind(None, *positional, **named).arguments
    except TypeError as error:
        raise invalid(field, f"has {text!r}, which does not fit the method: {error}") from error
    del arguments["self"]
    # Some published solutions have calls that return an error. They are taken as they are, so any call may fail.
    return {"name": call.func.id, "arguments": arguments, "fails": True}
