"""The HTML report, in a real browser: one of 5,000 cases, and one of a run with six stages."""

from dataclasses import replace

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from fctrain import Evaluation, evaluate
from fctrain.cli.main import main
from fctrain.evaluation.metrics import compare_models, summarize
from fctrain.evaluation.report.html import report_html
from tests.samples import call_text, case_of, feeds, result, row, says, user, write_rows

SCRIPT = '</script><script>document.title = "hacked"</script><img src=x onerror="document.title = `hacked`"><!--'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cases = [case_of(SCRIPT, category=SCRIPT), case_of("喂羊", "周三"), *(case_of(f"n{n}") for n in range(4998))]
    old = {case["test_id"]: call_text("goats") for case in cases} | {SCRIPT: SCRIPT, "喂羊": call_text("周")}
    new = old | {"喂羊": call_text("周三")} | {f"n{n}": "No." for n in range(150)}
    files = [
        write_rows(folder / name, [{"id": key, "output": text} for key, text in outputs.items()])
        for name, outputs in (("old" * 40, old), ("<i>new", new))
    ]
    main(["eval", write_rows(folder / "cases.jsonl", cases), "--predictions", *files, "--out", str(folder)])
    return folder / "report.html"


@pytest.fixture
def page(browser, report):
    browser.get(report.as_uri())
    yield browser
    assert not browser.get_log("browser")  # no script error, and nothing that the page tried to fetch


def find(page, selector):
    return page.find_elements(By.CSS_SELECTOR, selector)


def texts(page, selector):
    return [element.get_property("textContent") for element in find(page, selector)]


def open_first(page):
    find(page, "#cases summary")[0].click()
    WebDriverWait(page, 20, 0.05).until(lambda _: find(page, "#cases dl"))


def test_the_conclusion_comes_first_and_filters_narrow_the_list(page):
    assert texts(page, "body > :first-child")[0].startswith("The threshold of 95% is met")
    assert (texts(page, "#count"), len(find(page, "#cases details"))) == (["152 of 5000"], 100)
    find(page, "#more")[0].click()
    assert len(find(page, "#cases details")) == 152
    Select(find(page, "[name=failure]")[0]).select_by_value("wrong_arguments")
    assert texts(page, "#cases summary b") == ["喂羊"]
    page.find_element(By.XPATH, "//button[.='Show the broken.']").click()
    assert texts(page, "#count") == ["150 of 5000"]
    find(page, "[name=search]")[0].send_keys("n149")
    assert texts(page, "#cases summary b") == ["n149"]


def shown(page):
    return find(page, "[name=show]")[0].get_property("value"), *texts(page, "#count")


def test_back_and_reload_keep_the_filters_and_the_list_together(page):
    Select(find(page, "[name=show]")[0]).select_by_value("passed")
    page.find_element(By.XPATH, "//button[.='Show the fixed.']").click()
    page.refresh()
    assert shown(page) == ("fixed", "1 of 5000")
    page.get("about:blank")
    page.back()
    assert shown(page) == ("fixed", "1 of 5000")
    page.back()
    WebDriverWait(page, 20, 0.05).until(lambda _: shown(page) == ("passed", "4999 of 5000"))


def test_a_link_to_an_earlier_report_keeps_the_filters_that_still_exist(page, report):
    page.get(f"{report.as_uri()}#show=flaky&model=gone&colour=red&search=喂羊")
    WebDriverWait(page, 20, 0.05).until(lambda _: shown(page) == ("trouble", "1 of 5000"))


def test_a_search_says_what_the_filters_hide(page):
    assert not find(page, "#unfilter")[0].is_displayed()
    find(page, "[name=search]")[0].send_keys("n4321")
    assert texts(page, "#count, .warning:has(#unfilter) span") == [
        "0 of 5000",
        "The filters hide 1 case that the search finds.",
    ]
    find(page, "#unfilter")[0].click()
    assert texts(page, "#cases summary b") == ["n4321"] and not find(page, "#unfilter")[0].is_displayed()


def test_each_screen_shows_ids_requests_and_the_no_call_column(screen, tmp_path):
    names = [f"look_up_the_customers_order_{number}" for number in range(14)]
    tools = [{"name": name, "parameters": {"type": "object", "properties": {}}} for name in names]
    cases = [
        {"test_id": f"simple_python_{n}", "input": "Where is my parcel?", "expected_tool": name, "expected_params": {}}
        for n, name in enumerate(names)
    ]
    outputs = [{"id": case["test_id"], "output": "No."} for case in cases]
    evaluate(cases, tools=tools, predictions=[write_rows(tmp_path / name, outputs) for name in "abc"], out=tmp_path)
    screen.get((tmp_path / "report.html").as_uri())
    width = find(screen, "html")[0].get_property("clientWidth")
    whole = find(screen, "html, #cases b, #cases .request" + (", .matrices .scroll" if width > 1000 else ""))
    assert all(0 < part.get_property("scrollWidth") <= part.get_property("clientWidth") for part in whole)
    columns = [heading.rect for heading in find(screen, ".matrix tr:first-child [title='(no call)']")]
    assert len(columns) == 3 and all(column["x"] + column["width"] < width for column in columns)


def test_a_failure_after_a_result_shows_and_is_found_by_its_requests(browser, tmp_path):
    messages = [user("Feed someone."), says("Whom?"), user("The goats."), feeds("goats"), result("full"), says("Done.")]
    rows = write_rows(tmp_path / "rows.jsonl", [row(*messages)])
    outputs = [{"id": f"{rows}:1#{number}", "output": ""} for number in (2, 4, 6)]
    evaluate(rows, predictions=write_rows(tmp_path / "outputs", outputs), out=tmp_path)
    browser.get(f"{(tmp_path / 'report.html').as_uri()}#kind=Replies+after+a+result&search=someone")
    assert texts(browser, "#cases .request") == ["The goats."]
    open_first(browser)
    assert {"Feed someone.", "The goats.", "full"} <= set(texts(browser, "#cases dd"))


def test_long_names_leave_every_models_figures_in_view(page):
    [figures] = find(page, "#metrics")
    assert figures.get_property("scrollWidth") == figures.get_property("clientWidth")


def test_a_failure_opens_to_its_conversation_and_the_differing_argument(page):
    Select(find(page, "[name=show]")[0]).select_by_value("fixed")
    open_first(page)
    assert "喂羊" in texts(page, "#cases dd")
    assert texts(page, ".diff .wrong td") == ["pen", '"周三"', '"周"'] and texts(page, ".diff mark") == ["三", ""]


def test_markup_in_a_case_stays_text(page):
    open_first(page)
    assert texts(page, "#cases summary b")[0] == SCRIPT and texts(page, "#cases dd").count(SCRIPT) == 4
    assert "hacked" not in page.title and not find(page, "img, i:not(:empty)") and len(find(page, "script")) == 2
    next(button for button in find(page, "[data-filter]") if button.text == SCRIPT).click()
    assert texts(page, "#count") == ["1 of 5000"]


def test_six_stages_are_each_compared_with_their_own_baseline(browser, tmp_path):
    names = ["base", "sft:single_turn", "sft:multi_turn", "sft:multi_step", "dpo:1", "dpo:2"]
    cases = [case_of(f"n{number}", category=f"group {number % 3}") for number in range(40)]
    files = []
    for name, passes in zip(names, [5, 25, 30, 30, 18, 32], strict=True):
        outputs = [{"id": f"n{n}", "output": call_text("goats") if n < passes else "No."} for n in range(40)]
        files.append(write_rows(tmp_path / name, outputs))
    scored = evaluate(cases, predictions=files)
    models = [replace(model, name=name) for model, name in zip(scored.models, names, strict=True)]
    comparisons = [
        compare_models(models[before].name, models[before].pass_rates, models[after].name, models[after].pass_rates)
        for before, after in [(0, 1), (1, 2), (2, 3), (3, 4), (3, 5)]
    ]
    stages = Evaluation(scored.cases, models, comparisons)
    path = tmp_path / "report.html"
    path.write_text(report_html(stages, headline="Trained", focus="dpo:2", remarks={"dpo:2": "final"}), "utf-8")

    browser.get(path.as_uri())
    assert texts(browser, "h1") == ["Trained"] and len(find(browser, "body > .bars .interval")) == 6
    judgements = ["gain is more than noise", "could be noise", "no change", "loss is more than noise", "could be noise"]
    assert all(words in text for words, text in zip(judgements, texts(browser, ".comparisons li"), strict=True))
    assert all(box.get_property("scrollWidth") == box.get_property("clientWidth") for box in find(browser, ".scroll"))
    assert texts(browser, "#count") == ["8 of 40"]
    open_first(browser)
    assert texts(browser, "#cases h3")[0].startswith("dpo:2")
    find(browser, ".comparisons li:last-child button")[0].click()
    assert texts(browser, "#cases summary b") == ["n30", "n31"] and not browser.get_log("browser")


def test_a_report_without_cases_still_shows_its_notes():
    models = [summarize(name, []) for name in ("base", "sft")]
    page = report_html(Evaluation([], models, [compare_models("base", {}, "sft", {})], notes=["Nothing is held out."]))
    assert "<h1>There are no cases to score</h1>" in page and "Nothing is held out." in page and "<script" not in page
