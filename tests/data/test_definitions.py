import json
from datetime import date

import pytest

from fctrain.data.formats.definitions import read_tools
from fctrain.errors import RowError
from tests.samples import FEED, tool_of


def test_tools_that_python_takes_for_equal_keep_their_own_spelling():
    schemas = [{"default": value, "title": "x"} for value in (1, 1.0, True)] + [{"title": "x", "default": 1}]
    for definition in [tool_of("weigh", {"kilos": schema}) for schema in schemas]:
        [tool] = read_tools([definition], "tools")
        assert tool.definition_json == json.dumps(definition)


@pytest.mark.parametrize("default", [float("nan"), date(2020, 1, 1)])
def test_a_repeated_bad_tool_is_reported_at_each_of_its_places(default):
    bad = tool_of("weigh", {"kilos": {"default": default}})
    for index, tools in enumerate([[bad], [FEED, bad]]):
        with pytest.raises(RowError, match=rf"^tools\[{index}\] is not JSON"):
            read_tools(tools, "tools")
