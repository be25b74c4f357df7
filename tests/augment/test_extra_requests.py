import random

import pytest

from fctrain.augment import rewrites
from fctrain.augment.before_training import augment_held_out, split_requests
from fctrain.augment.example_pool import ExamplePool
from fctrain.augment.examples import examples_in
from fctrain.augment.extra_requests import with_extra_requests
from fctrain.augment.renaming import restyle_names
from fctrain.augment.step import StepAugmenter
from fctrain.chat.conversation import ToolCall
from fctrain.chat.dialects.qwen import QWEN
from fctrain.config.settings import AugmentConfig
from fctrain.data.audit.checks import check_content
from fctrain.data.audit.warnings import ungrounded
from fctrain.data.rows import Row
from fctrain.demo.conversations import demo_conversations
from tests.samples import call, checked, result, row, says, user


def tool(name, description, **types):
    properties = {key: kind if isinstance(kind, dict) else {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = {
    "weighCattle": tool("weighCattle", "Weigh cattle.", farm="string"),
    "mow_lawn": tool("mow_lawn", "Mow a lawn.", farm="string", height="integer"),
    "paint_barn": tool("paint_barn", "Paint a barn.", farm="string", colour={"enum": ["red", "blue"]}),
    "sell_wool": tool("sell_wool", "Sell wool.", farm="string", price={"type": "integer", "maximum": 9}),
    "jiao_shui": tool("jiao_shui", "给菜地浇水。", litres="integer"),
    "wei_ji": tool("wei_ji", "投放饲料喂鸡。", kilos="integer"),
}


def asking(request, *rest, **calls):
    turn = says("", tool_calls=[call(arguments, name) for name, arguments in calls.items()])
    return checked(row(user(request), turn, *rest, tools=[TOOLS[name] for name in calls]))


WEIGH = asking("Weigh the cattle at Ashby.", weighCattle={"farm": "Ashby"})
MOW = asking("Mow the lawn at Birch to 40 mm.", mow_lawn={"farm": "Birch", "height": 40})
PAINT = asking('Paint the barn of "Cobb" red.', paint_barn={"farm": "Cobb", "colour": "red"})
SELL = asking("Sell the wool from Dale for $7.", sell_wool={"farm": "Dale", "price": 7})
WATER = asking("给菜地浇30升水。", jiao_shui={"litres": 30})
ROWS = [WEIGH, MOW, PAINT, SELL, WATER, asking("用12公斤饲料喂鸡。", wei_ji={"kilos": 12})]
POOL = ExamplePool.from_rows(ROWS)
EVERYTHING = AugmentConfig(merge_tool_lists=4, new_values=1, list_values=0.3, parallel_calls=1, irrelevant_requests=1)


def test_a_request_for_several_tools_is_split_by_its_sentences():
    calls = {"weighCattle": {"farm": "Ashby"}, "mow_lawn": {"farm": "Birch", "height": 40}}
    both = asking("I am busy. Weigh the cattle at Ashby. Then, mow the lawn at Birch. Leave 40 mm.", **calls)
    rows, problems = split_requests([Row("f", 1, both)])
    assert not problems
    assert [(found.item.requests(), [t.name for t in found.item.tools]) for found in rows] == [
        (["I am busy. Weigh the cattle at Ashby."], ["weighCattle"]),
        (["Mow the lawn at Birch. Leave 40 mm."], ["mow_lawn"]),
    ]


@pytest.mark.parametrize(
    ("request_", "kept"),
    [
        ("Weigh the cattle at Ashby and mow its lawn to 40 mm.", []),  # one sentence asks for both
        ("Weigh the cattle at Ashby. Mow its lawn to 40 mm.", ["weighCattle"]),  # the second leans on the first
    ],
)
def test_a_call_that_cannot_stand_alone_is_left_out_and_named(request_, kept):
    both = asking(request_, weighCattle={"farm": "Ashby"}, mow_lawn={"farm": "Ashby", "height": 40})
    rows, [problem] = split_requests([Row("f", 7, both)])
    assert [found.item.calls()[0].name for found in rows] == kept
    assert (problem.row, problem.code) == (7, "not_split") and f"{2 - len(kept)} of its 2 calls" in problem.message


def test_a_row_with_results_stays_whole():
    whole = Row(
        "f", 1, asking("Weigh the cattle at Ashby.", result("{}"), says("Done."), weighCattle={"farm": "Ashby"})
    )
    assert split_requests([whole]) == ([whole], [])


def test_the_first_step_of_a_chain_is_not_a_call_example():
    second = says("", tool_calls=[call({"farm": "Birch"}, "weighCattle")])
    assert (
        examples_in(asking("Weigh Ashby, and then Birch.", result("{}"), second, weighCattle={"farm": "Ashby"})) == []
    )


@pytest.mark.parametrize(
    ("request_", "spelled"),
    [
        ("Mow Birch to 40 mm.", ["Birch", "40"]),
        ("Mow 'Birch' to 40%.", ["'Birch'", "40%"]),
        ("Mow Birch to 40 mm in 40 minutes.", ["Birch"]),
        ("Mow Birchwood, which is near Birch, to 40 mm by 10:40 or 140.40.", ["Birch", "40"]),
    ],
)
def test_only_a_value_that_stands_once_and_alone_is_changed(request_, spelled):
    [example] = examples_in(asking(request_, mow_lawn={"farm": "Birch", "height": 40}))
    assert [example.request[span.start : span.stop] for span in rewrites.value_spans(example)] == spelled


def test_the_three_ways_to_ask_for_several_calls():
    [example] = examples_in(MOW)
    spans, changes = rewrites.value_spans(example), [{"farm": "Birch", "height": 40}, {"farm": "Cobb", "height": 25}]
    rng = random.Random(0)
    assert rewrites._as_lists(example.request, spans, changes, rng) == (
        "Mow the lawn at Birch and Cobb to 40 and 25 mm respectively."
    )
    assert rewrites._as_clauses(example.request, spans, changes, rng) == (
        "Mow the lawn at Birch to 40 mm and at Cobb to 25 mm."
    )
    assert rewrites._as_sentences(example.request, spans, changes, rng).endswith(" Mow the lawn at Cobb to 25 mm.")


@pytest.mark.parametrize("seed", range(25))
def test_extra_requests_are_valid_and_add_no_tool_list(seed):
    made = with_extra_requests(ROWS, EVERYTHING, POOL, random.Random(seed))
    rows, extra = made[: len(ROWS)], made[len(ROWS) :]
    assert [found.calls()[0].name for found in rows] == list(TOOLS)
    assert {found.tools for found in extra} <= {found.tools for found in rows}
    assert any(len(found.calls()) > 1 for found in extra)
    all_merged = len({found.tools for found in rows}) == 2  # One list for each language: no request is irrelevant.
    assert all_merged or any(not found.calls() for found in extra)
    for found in made:
        check_content(found, QWEN)
        assert not list(ungrounded(found)) and len(set(found.calls())) == len(found.calls())
        if not found.calls():
            [source] = [own for own in ROWS if own.requests() == found.requests()]
            assert source.tools[0].name not in [offered.name for offered in found.tools]
            assert found.messages[-1].content.isascii() == found.requests()[0].isascii()


def test_a_request_is_not_declined_by_a_tool_that_may_serve_it():
    twin = asking("Weigh the cattle at Cobb.", weighCattle={"farm": "Cobb"})
    settings = AugmentConfig(irrelevant_requests=1)
    assert with_extra_requests([WEIGH], settings, ExamplePool.from_rows([WEIGH, twin, WATER]), random.Random(0)) == [
        WEIGH
    ]


def test_a_list_changes_the_tool_with_the_call():
    [example] = examples_in(WEIGH)
    changed = next(
        filter(None, (rewrites.with_list_value(example, POOL.values, random.Random(seed)) for seed in range(9)))
    )
    farms = changed.call.arguments["farm"]
    assert changed.tool.parameters["properties"]["farm"] == {"type": "array", "items": {"type": "string"}}
    assert changed.request == f"Weigh the cattle at {', '.join(farms[:-1])} and {farms[-1]}."


def test_rows_that_all_have_the_same_tools_keep_them():
    rows = demo_conversations(40, "train", 0)
    made = with_extra_requests(rows, EVERYTHING, ExamplePool.from_rows(rows), random.Random(0))
    assert made[:40] == rows and len(made) > 40 and {found.tools for found in made} == {rows[0].tools}
    assert all(found.calls() for found in made[40:])


def test_held_out_rows_get_no_parallel_calls_where_the_dialect_has_none():
    rows = [Row("f", number, item) for number, item in enumerate(ROWS * 3)]
    most = [
        max(len(r.item.calls()) for r in augment_held_out(rows, "test", seed=0, parallel_calls=parallel))
        for parallel in (True, False)
    ]
    assert most[0] > 1 and most[1] == 1


def test_a_restyled_name_is_the_same_in_the_list_and_in_the_call():
    found = {restyle_names([WEIGH], random.Random(seed))[0] for seed in range(20)}
    assert {own.tools[0].name for own in found} == {"weigh_cattle", "weigh.cattle", "cattle.weigh"}
    assert all(own.calls() == [ToolCall.of(own.tools[0].name, {"farm": "Ashby"})] for own in found)


def test_both_ways_to_make_a_refusal_word_it_the_same():
    def refusals(**settings):
        augmenter = StepAugmenter(AugmentConfig(**settings), ROWS, [own.tools[0] for own in ROWS])
        made = [found for seed in range(20) for found in augmenter.augment(ROWS, random.Random(seed))]
        return {found.messages[-1].content for found in made if not found.calls()}

    expected = {"Sorry, none of my tools can do that.", "抱歉，我现有的工具做不到这件事。"}
    assert refusals(irrelevant_requests=1) == refusals(remove_tools=1) == expected
