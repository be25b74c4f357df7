import pytest

from fctrain.verify.reply import holds


@pytest.mark.parametrize(
    ("text", "found", "not_found"),
    [
        ("no", "No, it is late.|答案是no。", "I know.|Not yet.|Nora"),
        ("can", "I can.", "I can't.|I cannot.|I cancelled it."),
        ("able", "I am able to.", "I am unable to."),
        ("cancel", "Cancelled.|It was canceled.|the cancellation", "cancelbot"),
        ("plan", "two plans|planned", "two planes|planet"),
        ("Adam", "Adam's order", "Adams|Madam"),
        ("n't able", "I wasn’t able to.", "I am able."),
        ("café", "the Café.", "caféine"),
        ("42", "$42.00|42kg|USD42|共42元|共 ４２ 件|42.|#42", "142|42.5|0.42|A42|42B|-42|余额-42|42万|10:42"),
        ("9", "9:30|9am|7-9 days", "2031-9-14|19"),
        ("12", "12 May|the 12th", "2031-05-12|2031/12/05"),
        ("1200", "$1,200|1200.0", "1,200,000"),
        ("3", "3千克|3天", "3千元|3百"),
        ("42 kg", "42kg", "142 kg"),
        ("A12", "订单A12已发货|a12,", "A123|BA12|A12B"),
        ("2031-04-09", "2031-04-09T10:00", "2031-04-091"),
        ("已发货", "您的订单已发货了|A12已 发货", "未发货"),
        ("三天", "还要三天", "十三天"),
        ("五", "五件", "五百件|十五件"),
        ("二十", "二十元", "二十五元|一百二十元"),
        ("十点", "周五十点|上午十点", "二十点"),
        ("周三", "周三十点", "周四"),
    ],
)
def test_a_text_is_found_only_as_whole_words_and_numbers(text, found, not_found):
    assert [reply for reply in f"{found}|{not_found}".split("|") if holds(reply, text)] == found.split("|")
