"""A tool's descriptions as versions 0.1 and 0.2 of fctrain built them, for the runs that were started with those.

They left out a docstring's notes, its prose below the parameters, and the text in `Annotated` hints.
"""

import inspect
from dataclasses import replace
from typing import Any

import docstring_parser

from fctrain.tools.decorator import Tool, function_spec, parameters_schema
from fctrain.tools.docstrings import one_line


def with_earlier_descriptions(tool: Tool[..., Any]) -> Tool[..., Any]:
    """Returns the tool with those descriptions. One whose schema is not built from type hints is returned as it is."""
    if not tool._arguments:
        return tool
    docstring = docstring_parser.parse(inspect.getdoc(tool._function) or "")
    parameters = parameters_schema(tool._arguments)
    for documented in docstring.params:
        if documented.description and documented.arg_name in parameters["properties"]:
            parameters["properties"][documented.arg_name].setdefault("description", one_line(documented.description))
    return replace(tool, _spec=function_spec(tool._spec.name, one_line(docstring.description or ""), parameters))
