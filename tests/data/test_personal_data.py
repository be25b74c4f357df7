import json

import pytest

from fctrain import FctrainError, check_data, convert_data
from fctrain.chat.wire import row_dict
from fctrain.data.audit.personal_data import find_personal_data, passes_luhn
from fctrain.data.audit.redaction import Redactor, is_stand_in
from fctrain.data.rows import read_item
from tests.samples import call, checked, feeds, json_lines, pair, result, row, says, tool_of, user, write_rows

SECRET = "Zq81mXw4Tt07LpVb5nRk2Ycd"  # made up, like every value here
VALUES = {
    "email": ["ann.o'neil+farm@mail.example.org", "123456@example.cn"],
    "phone": [
        *(
            "13812345678",
            "+86 138 1234 5678",
            "138-1234-5678",
            "１３８１２３４５６７８",
            "010-62345678",
            "0755-8234 5678",
        ),
        *("(415) 555-0132", "415.555.0132", "1-415-555-0132", "+14155550132", "+44 7700 900123", "+33 6 39 98 12 34"),
    ],
    "card": ["4111111111111111", "4111 1111 1111 1111", "3782-822463-10005", "6205 5000 0000 0000 004"],
    "chinese_id": ["11010519491231002X", "440524198001010014"],
    "api_key": [
        f"sk-proj-{SECRET}",
        f"ghp_{SECRET}",
        f"Bearer {SECRET}",
        f"api_key={SECRET}",
        f"aws_secret_access_key: ab/{SECRET}+c",
        "sk-abcdefghijklmnopqrstuvwx1234",
        f"AKIA{SECRET.upper()}",
    ],
}
SURROUNDINGS = ["{}", "It is {}.", "我的是{}，谢谢", "({})", "a\n{}\tb"]
HARMLESS = [
    *("2031-04-09 10:30:00", "phoned on 2031-04-09 10:30", "1719999999123", "1719999999", "192.168.100.200", "+1 2"),
    *("0.13812345678", "13812345678.5", "#13812345678", "SF13812345678", "4111111111111112", "203104091234567890"),
    *("logo@2x.png", "@ann", "a@b", "credit_card_7815826", "task-management-and-planning-2031", "100 200 3000"),
    *("3f2b8c1e-9a4d-4e6f-8b1a-138123456789", "api_key: YOUR_API_KEY_GOES_HERE", "import pytest\n@pytest.fixture"),
]


def redacted(*rows):
    redactor = Redactor()
    return [row_dict(redactor.redacted(read_item(value))) for value in rows]


@pytest.mark.parametrize(("kind", "value"), [(kind, value) for kind in VALUES for value in VALUES[kind]])
def test_a_value_is_found_in_prose_and_json_and_its_stand_in_has_its_form(kind, value):
    for text in (form.format(value) for form in SURROUNDINGS):
        for spelling in (text, json.dumps({"note": text}, ensure_ascii=value.isascii())):
            [found] = find_personal_data(spelling)
            assert found.kind == kind and not is_stand_in(found)
            new_text = redacted(row(user(spelling)))[0]["messages"][0]["content"]
            [stand_in] = find_personal_data(new_text)
            assert stand_in.kind == kind and is_stand_in(stand_in)
            assert new_text.startswith(spelling[: found.start]) and new_text.endswith(spelling[found.stop :])


@pytest.mark.parametrize("text", HARMLESS)
def test_dates_amounts_and_ids_are_not_personal_data(text):
    assert find_personal_data(f"It is {text} now.") == []


def test_bare_digits_are_a_phone_number_only_after_a_word_that_says_so():
    assert [found.value for found in find_personal_data('{"order": 4155550199, "phone": 4155550132}')] == ["4155550132"]


def test_values_side_by_side_are_each_found():
    pem = "-----BEGIN PRIVATE KEY-----\n" + f"{SECRET * 2}+/\n" * 20 + "-----END PRIVATE KEY-----"
    text = f"13812345678 13912345678,a@example.com;b@example.com eyJ{SECRET}.{SECRET * 20}.{SECRET} {pem}"
    assert [found.kind for found in find_personal_data(text)] == ["phone"] * 2 + ["email"] * 2 + ["api_key"] * 2
    assert SECRET not in json.dumps(redacted(row(user(text))))


def test_a_value_has_one_stand_in_through_request_call_result_and_reply():
    mail = {"type": "string", "enum": ["ann@example.com"], "description": "Such as bob@example.com."}
    tool = tool_of("pay", {"to": {"pattern": r"^\d{10}$"}, "mobile": {"type": "integer"}, "mail": mail, "card": {}})
    arguments = {"to": "4155550132", "mobile": 13812345678, "mail": "ann@example.com", "card": "4111111111111111"}
    first, second = redacted(
        row(
            user("I am Ann@Example.com, (415) 555-0132 or +86 138 1234 5678. Use 4111 1111 1111 1111."),
            says("", tool_calls=[call(arguments, "pay")], reasoning_content="Her mobile is 13812345678."),
            result(json.dumps({"sms": "已发\n13812345678", "last4": "1111"})),
            says("已用尾号1111的卡支付，并通知138****5678。"),
            tools=[tool],
        ),
        pair([user("Mail cy@example.com.")], says("Mailed cy@example.com."), says("Mailed ann@example.com.")),
    )
    checked(first)  # The call still fits its schema.
    request, turn, answer, reply = first["messages"]
    new = turn["tool_calls"][0]["function"]["arguments"]
    to, mobile, card = new["to"], str(new["mobile"]), new["card"]
    assert all(new[key] != arguments[key] for key in arguments) and passes_luhn(card)
    assert request["content"] == (
        f"I am {new['mail']}, ({to[:3]}) {to[3:6]}-{to[6:]} or +86 {mobile[:3]} {mobile[3:7]} {mobile[7:]}. "
        f"Use {card[:4]} {card[4:8]} {card[8:12]} {card[12:]}."
    )
    assert turn["reasoning_content"] == f"Her mobile is {mobile}."
    assert json.loads(answer["content"]) == {"sms": f"已发\n{mobile}", "last4": card[-4:]}
    assert reply["content"] == f"已用尾号{card[-4:]}的卡支付，并通知138****{mobile[-4:]}。"
    assert "bob@example.com" in json.dumps(first["tools"])
    assert second["rejected"][0]["content"] == f"Mailed {new['mail']}." != second["chosen"][0]["content"]
    assert "cy@" not in json.dumps(second)


def test_a_chinese_id_keeps_a_right_check_digit():
    weights = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
    rows = redacted(*(row(user(f"1101051949123100{number:02}")) for number in range(40)))
    numbers = {value["messages"][0]["content"] for value in rows}
    assert len(numbers) == 40
    assert all("10X98765432"[sum(map(int.__mul__, map(int, n), weights)) % 11] == n[-1] for n in numbers)


@pytest.mark.parametrize("unit", ["1", "1 ", "a", "@a.", "sk-", "eyJ", "+1", "(1", "token1234567890123 "])
def test_a_long_repetitive_text_is_searched_to_its_end(unit):
    assert find_personal_data(unit * (60_000 // len(unit)) + "，ann@example.com")[-1].value == "ann@example.com"


LOG = [
    row(user("Goats."), says("No.")),
    row(user("Call 138 1234 5678 or 13912345678."), feeds("13812345678"), result('"ann@example.com"'), says("Done.")),
    row(user(f"13812345678, with the key sk-{SECRET}"), says("", tool_calls=[call({"pen": 13812345678})])),
]


def test_the_audit_counts_distinct_values_and_names_the_first_row_of_each_kind(fctrain, tmp_path):
    report = check_data(LOG)
    assert report.personal_data == {"email": 1, "phone": 2, "card": 0, "chinese_id": 0, "api_key": 1}
    warnings = [problem for problem in report.problems if problem.code == "personal_data"]
    assert [problem.row for problem in warnings] == [2, 2, 3] and SECRET not in str(warnings)
    path = write_rows(tmp_path / "log.jsonl", LOG)
    assert json.loads(fctrain("data", "check", path, "--json")[1])["personal_data"] == report.personal_data
    assert "Personal 1 email, 2 phone, 1 api_key" in fctrain("data", "check", path)[1]


def test_the_command_and_the_function_redact_alike_and_leave_nothing_to_count(fctrain, tmp_path):
    code, out, err = fctrain("data", "convert", write_rows(tmp_path / "log.jsonl", LOG), "--redact", "--repair")
    assert code == 0 and "Redacted 1 mail address(es), 2 phone number(s), 1 API key(s)" in err
    assert not any(value in out + err for value in ("1234", "ann@", SECRET))
    assert json_lines(out) == convert_data(LOG, redact=True, repair=True) != convert_data(LOG, repair=True)
    report = check_data(json_lines(out))
    assert report.ok and not any(report.personal_data.values())


def test_converting_from_python_drops_no_row_in_silence():
    with pytest.raises(FctrainError, match="pass on_problem"):
        convert_data([LOG[0], {"messages": 3}])
    problems = []
    assert len(convert_data([LOG[0], {"messages": 3}], on_problem=problems.append)) == 1
    assert [problem.row for problem in problems] == [2]
