"""Splits a docstring into the description of a tool and those of its parameters.

`docstring_parser` reads the parameters. Alone, it would drop notes and any prose that follows a section, which is
where authors say when not to use a tool.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from docstring_parser import Docstring, DocstringParam, DocstringStyle, ParseError, parse

_NUMPY_HEADING = re.compile(r"^(Parameters|Other Parameters|Returns|Yields|Raises|Notes|Examples?)\s*\n-{3,}\s*$", re.M)
_NUMPY_PROSE = ("notes", "warnings", "see_also")
_PARAMETERS = re.compile(r"((Keyword |Other )?(Args|Arguments|Parameters|Params)|Kwargs|Attributes):\s*")
_NOT_FOR_THE_MODEL = re.compile(r"(Returns|Yields|Raises|Exceptions|Except|Examples?):\s*")
_FIELD = re.compile(r"(:\w[^:`]*|@(param|keyword|type|return|rtype|raise|yield|ytype)\b[^:]*):(?!`).*")
_NAMES = re.compile(r"[\w*]+(\s*,\s*[\w*]+)*")


class Descriptions(NamedTuple):
    tool: str
    parameters: dict[str, str]


def read_docstring(docstring: str) -> Descriptions:
    """Reads a cleaned docstring in Google's, NumPy's, Sphinx's or Epydoc's style. Each description is one line."""
    prose, parameters = (_read_numpy if _NUMPY_HEADING.search(docstring) else _read_sections)(docstring)
    described = {item.arg_name: one_line(item.description) for item in reversed(parameters) if item.description}
    return Descriptions(one_line(" ".join(prose)), described)


def one_line(text: str) -> str:
    return " ".join(text.split())


def _read_numpy(docstring: str) -> tuple[list[str], list[DocstringParam]]:
    parsed = parse(docstring, DocstringStyle.NUMPYDOC)
    prose = [parsed.description or ""]
    for item in parsed.meta:
        if item.args[0] in _NUMPY_PROSE:
            prose.append(item.description or "")
        elif isinstance(item, DocstringParam) and not item.description and not _NAMES.fullmatch(item.arg_name):
            # The parser takes a sentence below the list for one more parameter, and splits it at a colon.
            prose.append(f"{item.arg_name}: {item.type_name}" if item.type_name else item.arg_name)
    return prose, parsed.params


def _read_sections(docstring: str) -> tuple[list[str], list[DocstringParam]]:
    prose, parameters = [], []
    for first, *rest in _sections(docstring):
        if _NOT_FOR_THE_MODEL.fullmatch(first):
            continue
        if parsed := _parse_parameters(first, rest):
            parameters += parsed.params
        else:
            prose += [first, *rest]
    return prose, parameters


def _parse_parameters(first: str, rest: list[str]) -> Docstring | None:
    """Parses a list of parameters, or one field. Returns None for prose, and for a list that cannot be parsed."""
    try:
        if _PARAMETERS.fullmatch(first):
            return parse("\n".join(["", "Args:", *(f"  {line}" for line in rest)]), DocstringStyle.GOOGLE)
        if _FIELD.fullmatch(first):
            style = DocstringStyle.REST if first.startswith(":") else DocstringStyle.EPYDOC
            return parse("\n".join(["", first, *rest]), style)
    except ParseError:
        pass
    return None


def _sections(docstring: str) -> Iterator[list[str]]:
    """Yields the lines of each section, field or paragraph. One begins only on a line that is not indented."""
    lines: list[str] = []
    for line in docstring.splitlines():
        if lines and line[:1].strip():
            is_heading = any(pattern.fullmatch(line) for pattern in (_PARAMETERS, _NOT_FOR_THE_MODEL, _FIELD))
            follows_indented_body = len(lines) > 1 and not lines[1][:1].strip()
            if is_heading or follows_indented_body or not lines[-1].strip():
                yield lines
                lines = []
        lines.append(line)
    if lines:
        yield lines
