"""Checks a reply in words for texts that it must hold (`says`), and texts that it must not (`never_says`)."""

import re
import unicodedata
from dataclasses import dataclass

from fctrain.verify.verdict import Failure, Verdict

_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ZERO_DECIMALS = re.compile(r"(?<![\d.])(\d+)\.(\d*?)0+(?!\.?\d)")
_SPACE_BESIDE_HAN = re.compile(r" (?=[\u4e00-\u9fff])|(?<=[\u4e00-\u9fff]) ")
# The places between a number and a unit, a currency or a time that is written against it, as in "42kg" or "USD42".
_BESIDE_A_UNIT = re.compile(
    r"(?<=\d)(?=(?:[kcm]?m|[km]?g|ml|lbs?|oz|[kmgt]b|h|hrs?|mins?|[ap]m|st|nd|rd|th|usd|eur|rmb|cny)(?![a-z0-9]))"
    r"|(?<=usd|eur|gbp|rmb|cny)(?=\d)|(?<=\d{4}-\d\d-\d\d)(?=t\d)"
)
# A letter or a digit of a script that puts spaces between words, and so not of Thai, Japanese, Chinese or Korean.
_IN_A_WORD = r"[^\W_\u0e00-\u0e7f\u3005-\u9fff\uac00-\ud7af]"
_CHINESE_DIGITS, _CHINESE_UNITS = "一二两三四五六七八九", "十百千万亿"
_BEFORE_A_CHINESE_UNIT = "(?![十万亿]|百(?!分)|千(?![克米瓦卡]))"  # 百分之 is "per cent", and 千克 a kilogram


@dataclass(frozen=True, slots=True)
class ReplyAssertions:
    """What a reply must and must not say. Each entry of `says` lists alternatives, of which one is enough."""

    says: tuple[tuple[str, ...], ...] = ()
    never_says: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.says or self.never_says)

    def __str__(self) -> str:
        lines = [f"says {_either(alternatives)}" for alternatives in self.says]
        return "\n".join(lines + [f"never says {text!r}" for text in self.never_says])

    def judge(self, reply: str, earlier_text: str = "") -> Verdict:
        """Returns the verdict on a reply. `earlier_text`, which stood beside calls, only counts for `never_says`."""
        for text in self.never_says:
            if holds(reply, text) or holds(earlier_text, text):
                return Verdict(Failure.WRONG_REPLY, f"the reply must not say {text!r}")
        for alternatives in self.says:
            if not any(holds(reply, text) for text in alternatives):
                return Verdict(Failure.WRONG_REPLY, f"the reply must say {_either(alternatives)}")
        return Verdict()


def holds(reply: str, text: str) -> bool:
    """Whether `text` occurs in `reply`, ignoring case, spacing, full-width forms and the way a number is written.

    Words and numbers must be whole: "no" is not in "know", 42 is in "$42.00" but not in "142" or "A42", and 三天 is not
    in 十三天. An English word may have an ending, so "cancel" is in "cancelled".
    """
    may_inflect = re.search(r"(?<![A-Za-z])[a-z]{4,}$", text)  # A word with a capital is taken for a name.
    text, reply = _normalize(text), _normalize(reply)
    # The boundaries are compiled apart from the text, because they are slow to compile and few are distinct.
    before = re.compile(_start_boundary(text))
    after = re.compile((_endings(text) if may_inflect else "") + _end_boundary(text))
    start = reply.find(text)
    while start >= 0 and not (before.match(reply, start) and after.match(reply, start + len(text))):
        start = reply.find(text, start + 1)
    return start >= 0


def _start_boundary(text: str) -> str:
    """Returns a pattern that fails where `text` would continue the word or the number before it."""
    if not text or text.startswith("n't"):
        return ""
    if text[0] in _CHINESE_DIGITS:
        return f"(?<![{_CHINESE_UNITS}零])"
    if text[0] in _CHINESE_UNITS:  # 十点 is in 周五十点, but 十元 is not in 五十元
        return f"(?<![{_CHINESE_UNITS}零])(?:(?<![{_CHINESE_DIGITS}])|(?<=[周期拜].))"
    if not re.match(_IN_A_WORD, text):
        return ""
    pattern = f"(?<!{_IN_A_WORD})"
    if text[0].isdigit():  # It is neither the decimals of a number, nor a negative number.
        pattern += r"(?<!\d\.)(?<!^-)(?<![\s:(=$¥\u4e00-\u9fff]-)"
    if text.isdecimal():  # It is not the minutes of a time, or the month or the day of a date.
        pattern += r"(?<!\d:)(?<!\d{4}[-/])(?<![-/]\d\d[-/])"
    return pattern


def _endings(text: str) -> str:
    """Returns a pattern for the optional endings of the last word of `text`, such as -s, -ed and -ing."""
    if text.endswith("e"):
        return "[sd]?"
    plural = "es" if text.endswith(("s", "x", "z", "ch", "sh")) else "s"
    return f"(?:{plural}|{text[-1]}?(?:ed|ing|ation))?"


def _end_boundary(text: str) -> str:
    """Returns a pattern that fails where the word or the number at the end of `text` would go on."""
    if re.fullmatch(f"[{_CHINESE_DIGITS}{_CHINESE_UNITS}零]+", text):
        return _BEFORE_A_CHINESE_UNIT + ("" if text[-1] in _CHINESE_DIGITS else f"(?![{_CHINESE_DIGITS}零])")
    if not re.match(_IN_A_WORD, text[-1:]):
        return ""
    if text[-1].isdigit():
        return rf"(?!{_IN_A_WORD}|\.\d){_BEFORE_A_CHINESE_UNIT}"
    return f"(?!{_IN_A_WORD}|'t)"


def _normalize(text: str) -> str:
    # Separators go first, because NFKC turns a Chinese comma, which never separates thousands, into an ASCII one.
    text = unicodedata.normalize("NFKC", _THOUSANDS_SEPARATOR.sub("", text)).casefold().replace("’", "'")
    text = _ZERO_DECIMALS.sub(lambda number: f"{number[1]}.{number[2]}".rstrip("."), text)
    return _SPACE_BESIDE_HAN.sub("", " ".join(_BESIDE_A_UNIT.sub(" ", text).split()))


def _either(alternatives: tuple[str, ...]) -> str:
    return " or ".join(map(repr, alternatives))
