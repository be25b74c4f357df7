"""The three tools of the tutorial. They make up their results, where real ones would query a library's database."""

from typing import Literal

from fctrain import ToolError, tool

Branch = Literal["north", "central", "harbour"]


@tool
def find_book(title: str) -> dict[str, str]:
    """Look a book up in the catalogue, to learn which branch has it. Do not use it to buy or reserve one.

    Args:
        title: The book's title.
    """
    return {"branch": ("north", "central", "harbour")[len(title) % 3], "shelf": f"{title[:1].upper()}{len(title)}"}


@tool
def opening_hours(branch: Branch) -> dict[str, str]:
    """Tell when a branch opens and closes today. Do not use it to book a visit.

    Args:
        branch: The branch's name.
    """
    return {"opens": "09:00", "closes": "20:00" if branch == "central" else "17:30"}


@tool
def renew_loan(loan_id: int, weeks: int) -> dict[str, bool]:
    """Extend a loan. Do not use it to pay a fine.

    Args:
        loan_id: The number on the loan's receipt.
        weeks: How many more weeks, at most 8.
    """
    if weeks > 8:
        raise ToolError("A loan can be extended by 8 weeks at most.")
    return {"renewed": True}
