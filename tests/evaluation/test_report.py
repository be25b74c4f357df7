"""The report of 5,000 cases, in a real browser."""

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from fctrain.cli.main import main
from tests.samples import call_text, case_of, write_rows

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
