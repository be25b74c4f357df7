"""Evaluates arithmetic without `eval`, for the demo calculator and for a phrasebook's `compute` formulas."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from fctrain.tools.toolbox import ToolError

MAX_LENGTH = 200
MAX_DIGITS = 100

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def evaluate_arithmetic(expression: str) -> float:
    """Returns the value of an expression such as `2 * (3 + 4)`. Raises ToolError for anything but arithmetic."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = _evaluate_node(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ToolError("use only numbers, brackets and + - * / // % **", retryable=True) from error
    except ZeroDivisionError as error:
        raise ToolError("division by zero") from error
    # Twelve significant digits hide rounding errors, so that 0.1 + 0.2 is 0.3.
    return value if isinstance(value, int) else float(f"{value:.12g}")


def _evaluate_node(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            result = value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_evaluate_node(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            left_value, right_value = _evaluate_node(left), _evaluate_node(right)
            # The size of a power is checked first, because computing 9 ** 9 ** 9 would take hours.
            if isinstance(op, ast.Pow) and left_value and right_value * math.log10(abs(left_value)) > MAX_DIGITS:
                raise ToolError(f"the power has more than {MAX_DIGITS} digits")
            result = _OPERATORS[type(op)](left_value, right_value)
        case _:
            raise ValueError(node)
    if isinstance(result, complex) or not abs(result) <= 10**MAX_DIGITS:
        raise ToolError(f"the result is not a real number of at most {MAX_DIGITS} digits")
    return result
