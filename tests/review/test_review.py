"""`fctrain review`: from a run to the page, through a real browser, to a further round."""

import json
import math
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from fctrain.chat.conversation import Assistant, Conversation, System, ToolCall, ToolResult, User
from fctrain.cli.main import main
from fctrain.review import sampling
from fctrain.review.page import review_page
from fctrain.review.pairs import ReplyPair
from tests.samples import FEEDINGS, GOATS_OVER_HENS, ONE_CALL, json_lines, write_rows
from tests.trainers import adapter_bytes, read

SCRIPT = '</script><img src=x onerror="document.title = `hacked`"><!-- 羊'


@pytest.fixture(scope="module")
def sampled(learned_run, tmp_path_factory):
    run = shutil.copytree(learned_run, tmp_path_factory.mktemp("review") / "my run")
    assert main(["review", str(run), "--samples", "12", "--temperature", "0.5"]) == 0
    return run


@pytest.fixture
def run(sampled, tmp_path):
    return shutil.copytree(sampled, tmp_path / "my run")


@pytest.fixture
def page(browser):
    yield browser
    assert not browser.get_log("browser")  # no script error, and nothing that the page tried to fetch


def text(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector).get_property("textContent")


def press(page, *keys):
    ActionChains(page).send_keys(*keys).perform()


def test_ratings_saved_in_a_browser_train_a_dpo_round(fctrain, run, page, tmp_path):
    source = (run / "review/review.html").read_text()
    assert not [hidden for hidden in ("brimming", "trough", "A test tool", '"pen"', "kilos") if hidden in source]
    page.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.get((run / "review/review.html").as_uri())
    assert text(page, "#history").endswith("The assistant uses a tool.")
    first = text(page, "#a span"), text(page, "#b span")
    press(page, Keys.ARROW_RIGHT)
    page.refresh()
    assert text(page, "#count") == "Pair 2 of 2, 1 rated" and not page.find_element(By.ID, "done").is_displayed()
    press(page, "t", "s")
    assert page.find_element(By.ID, "done").is_displayed()
    [saved] = WebDriverWait(page, 20, 0.05).until(lambda _: list(tmp_path.glob("ratings-*.json")))

    code, out, _ = fctrain("review", run, "--ratings", saved, "--json")
    summary = json.loads(out)
    assert (code, summary["preferences"], summary["tied"]) == (0, 1, 1)
    [pair] = json_lines((run / "review/preferences.jsonl").read_text())
    assert (pair["rejected"][0]["content"], pair["chosen"][0]["content"], pair["rated"]) == (*first, True)
    assert pair["prompt"][2]["content"] == '{"trough": "brimming"}' and pair["tools"]

    assert fctrain(*shlex.split(summary["command"])[1:])[0] == 0
    after = tmp_path / "my run-rated"
    start, round_ = read(after / "metrics.json")["stages"]
    assert (start["accuracy"], round_["name"], round_["pairs"]["total"], round_["pairs"]["file"]) == (1, "dpo:1", 1, 1)
    assert round_["first_sigmoid_loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert adapter_bytes(after)[0] != adapter_bytes(run)[0]


def test_html_in_a_reply_is_shown_as_text_and_a_choice_can_be_changed(page, tmp_path):
    prompt = Conversation((System("secret"), User(SCRIPT)))
    pairs = [ReplyPair("p", prompt, (Assistant(SCRIPT), Assistant(f"{number}"))) for number in range(3)]
    (tmp_path / "review.html").write_text(source := review_page(pairs, "one", SCRIPT))
    page.get((tmp_path / "review.html").as_uri())
    assert text(page, "#history") == text(page, "#a span") == SCRIPT and "secret" not in source
    assert not page.find_elements(By.CSS_SELECTOR, "img")

    ActionChains(page).double_click(page.find_element(By.ID, "a")).send_keys(" ").perform()
    ActionChains(page).key_down(Keys.ALT).send_keys("2").key_up(Keys.ALT).perform()
    assert text(page, "#count") == "Pair 2 of 3, 1 rated"
    press(page, "n", "1")  # after the last pair comes the one that was passed over
    assert text(page, "#count") == "Pair 2 of 3, 2 rated"
    press(page, "p", "2", "p")
    assert page.find_element(By.CSS_SELECTOR, "[aria-pressed=true]").get_property("id") == "b"

    (tmp_path / "review.html").write_text(review_page(pairs, "another", "t"))
    page.refresh()
    assert text(page, "#count") == "Pair 1 of 3, 0 rated"


def test_clicks_on_one_spot_turn_the_pages_and_rate_nothing(screen, tmp_path):
    short, long = Conversation((User("Hi"),)), Conversation((User("Hi"), Assistant("Yes?")) * 20 + (User("Hi"),))
    sides = [(Assistant("word " * words), Assistant("No.")) for words in (1, 400, 30, 1)]
    pairs = [ReplyPair("p", prompt, two) for prompt, two in zip([short, long, short, long], sides, strict=True)]
    (tmp_path / "review.html").write_text(review_page(pairs, f"{tmp_path}", "t"))
    screen.get((tmp_path / "review.html").as_uri())
    for button, count in (("skip", "Pair 4 of 4, 0 rated"), ("back", "Pair 1 of 4, 0 rated")):
        ActionChains(screen, 0).move_to_element(screen.find_element(By.ID, button)).click().click().click().perform()
        assert text(screen, "#count") == count
    press(screen, "1")
    screen.get("about:blank")
    screen.back()
    assert text(screen, "#count") == "Pair 2 of 4, 1 rated"


def test_a_rater_can_see_that_a_claimed_action_never_happened(page, tmp_path):
    asked = Conversation((User("Book it."),))
    failed = asked.then(Assistant("", (ToolCall.of("book", {}),)), ToolResult('{"error": "sold out"}'))
    pairs = [ReplyPair("p", prompt, (Assistant("It is booked."), Assistant("Sorry."))) for prompt in (asked, failed)]
    (tmp_path / "review.html").write_text(source := review_page(pairs, "claims", "t"))
    page.get((tmp_path / "review.html").as_uri())
    assert (text(page, "#history"), text(page, "#acts")) == ("Book it.", "Neither reply uses a tool.")
    press(page, "n")
    assert text(page, "#history").endswith("uses a tool.The tool reports an error.") and "sold out" not in source


@pytest.fixture
def rate(fctrain, run, tmp_path):
    def rate(*files):
        usual = {
            "format_version": 1,
            "review": read(run / "review/review.json")["review"],
            "saved": "2031-01-02T10:00Z",
        }
        paths = [write_rows(tmp_path / f"{n}.json", [usual | {"rater": f"{n}"} | f]) for n, f in enumerate(files)]
        return fctrain("review", run, "--json", "--ratings", *paths)

    return rate


@pytest.mark.parametrize(
    ("votes", "outcome"), [("a a b", "a"), ("b tie", "b"), ("a b", "disputed"), ("a tie tie", "tied")]
)
def test_several_raters_vote(rate, run, votes, outcome):
    code, out, _ = rate(*({"choices": {"2": vote}} for vote in votes.split()))
    summary = json.loads(out)
    if outcome in ("a", "b"):
        [pair] = json_lines((run / "review/preferences.jsonl").read_text())
        assert (code, summary["unrated"], pair["chosen"]) == (
            0,
            1,
            read(run / "review/review.json")["pairs"][1][outcome],
        )
    else:
        assert (code, summary[outcome], summary["file"]) == (1, 1, None)


def test_a_raters_latest_file_is_the_one_that_counts(rate):
    later = {"rater": "x", "choices": {"1": "tie", "2": "a"}, "saved": "2031-01-02T11:00Z"}
    _, out, err = rate({"rater": "x", "choices": {"1": "a"}}, later)
    assert [json.loads(out)[key] for key in ("raters", "preferences", "tied")] == [
        1,
        1,
        1,
    ] and "0.json is passed" in err


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ({"review": "other", "choices": {}}, "rates the review other"),
        ({"choices": {"3": "a"}}, "rates pair 3"),
        ({"choices": {"1": "left"}}, "choices.1"),
        ({"format_version": 2}, "Upgrade fctrain"),
    ],
)
def test_a_file_that_does_not_belong_is_refused(rate, file, said):
    code, _, err = rate(file)
    assert code == 2 and said in err


def test_another_runs_review_is_refused(rate, run):
    record = run / "review/review.json"
    record.write_text(json.dumps(read(record) | {"adapter": "0" * 64}))
    assert "the review of another run" in rate({"choices": {"1": "a"}})[2]


def test_a_page_is_replaced_only_with_overwrite_and_only_if_new_pairs_are_found(fctrain, run, tmp_path):
    before = (run / "review/review.html").read_text()
    code, _, err = fctrain("review", run)
    assert code == 2 and "--overwrite" in err
    code, _, err = fctrain("review", run, "--overwrite", "--data", write_rows(tmp_path / "a.jsonl", [ONE_CALL]))
    assert code == 2 and "a turn in words" in err

    data = write_rows(tmp_path / "b.jsonl", [FEEDINGS[0], GOATS_OVER_HENS])
    code, out, err = fctrain("review", run, "--overwrite", "--data", data, "--temperature", 0.01, "--json")
    assert (code, json.loads(out)["pairs"], (run / "review/review.html").read_text()) == (1, 0, before)
    assert "b.jsonl:2: the row is a preference pair" in err and "repeated" in err


def test_a_folder_is_refused_to_other_reviews_while_one_is_sampling(fctrain, rate, run, monkeypatch):
    sample_pairs, others = sampling.sample_pairs, []

    def sample_after_others_have_tried(*arguments):
        monkeypatch.setattr(sampling, "sample_pairs", sample_pairs)
        with ThreadPoolExecutor(1) as pool:
            others.append(pool.submit(fctrain, "review", run, "--overwrite").result())
            others.append(pool.submit(rate, {"choices": {"1": "a"}}).result())
        return sample_pairs(*arguments)

    monkeypatch.setattr(sampling, "sample_pairs", sample_after_others_have_tried)
    assert fctrain("review", run, "--overwrite", "--samples", 12, "--temperature", 0.5, "--pairs", 1)[0] == 0
    assert [(code, "Another export or review is writing" in err) for code, _, err in others] == [(2, True)] * 2
    assert sorted(path.name for path in (run / "review").iterdir()) == ["review.html", "review.json"]
    assert read(run / "review/review.json")["review"] in (run / "review/review.html").read_text()
    assert rate({"choices": {"1": "a"}})[0] == 0
