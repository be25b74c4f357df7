"""The demo calculator: arithmetic on a syntax tree, with no `eval`."""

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


def evaluate(expression: str) -> float:
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ToolError("use only numbers, brackets and + - * / // % **", retryable=True) from error
    except ZeroDivisionError as error:
        raise ToolError("division by zero") from error
    return value if isinstance(value, int) else float(f"{value:.12g}")


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            result = value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _value(left), _value(right)
            if isinstance(op, ast.Pow) and a and b * math.log10(abs(a)) > MAX_DIGITS:
                raise ToolError(f"the power has more than {MAX_DIGITS} digits")
            result = _OPERATORS[type(op)](a, b)
        case _:
            raise ValueError(node)
    if isinstance(result, complex) or not abs(result) <= 10**MAX_DIGITS:
        raise ToolError(f"the result is not a real number of at most {MAX_DIGITS} digits")
    return result
