"""Writes the turns of one task: what the user says, and what an assistant that follows the shop's policy does."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fctrain.demo.shop.wording import Wording

Value = TypeVar("Value", str, int)

_LETTERS = "BCDFGHJKLMNPRSTVWXZ"
_OPEN_STATUSES = ("pending", "shipped", "delivered")

# The status that an order must have for a request to be granted.
_REQUIRED_STATUS = {
    "cancel": "pending",
    "cancel_if": "pending",
    "address": "pending",
    "return": "delivered",
    "tracking": "shipped",
    "arrival": "shipped",
}

# How often a new order is pending, shipped or delivered, by the request that brings it up. The default is evenly.
_STATUS_WEIGHTS = {
    "cancel": (6, 3, 1),
    "cancel_if": (5, 4, 1),
    "address": (7, 3, 0),
    "return": (1, 2, 6),
    "tracking": (1, 4, 0),
    "arrival": (1, 4, 0),
}


@dataclass
class Order:
    row: dict[str, Any]  # the order as the task's setup has it
    status: str  # its status at this point of the conversation
    user_knows_id: bool = False
    settled: set[str] = field(default_factory=set)  # the intents that the user has no reason to bring up again


class Dialogue:
    """A task in the making. Orders are made up as the requests need them, so `setup` is complete only at the end."""

    def __init__(self, wording: Wording, rng: random.Random) -> None:
        self.turns: list[dict[str, Any]] = []
        self._wording = wording
        self._rng = rng
        self._email = f"{rng.choice(wording.values['names'])}@example.{rng.choice(['com', 'org', 'net'])}"
        self._return_fee = rng.randint(2, 9)
        self._casual = rng.random() < 0.2  # whether this user types in lower case, with no full stop
        self._orders: list[Order] = []
        self._stock: dict[str, int] = {}
        self._goals: list[str] = []
        self._used: set[str | int] = set()
        self._email_given = False
        self._topic: Order | None = None  # the order that "that one" would mean

    def add_request(self, intent: str) -> None:
        """Adds the turns of one request, with any question or confirmation that it leads to."""
        self._goals.append("")
        if intent == "stock":
            self._ask_stock()
        elif intent == "total":
            self._ask_total()
        elif intent in ("off_topic", "thanks"):
            text = self._phrase(intent)
            self._say(text)
            self._add_goal(intent, text=text)
            self._answer(intent)
        else:
            self._topic = self._ask_about_order(intent)
            return
        self._topic = None

    def setup(self) -> dict[str, Any]:
        """Returns the arguments of `Shop.reset`. There are two orders or more, so that finding one takes a choice."""
        while len(self._orders) < 2:
            self._new_order("status")
        rows = [order.row for order in self._orders]
        self._rng.shuffle(rows)
        return {"orders": rows, "stock": self._stock, "return_fee": self._return_fee}

    def goal(self) -> str:
        """Returns the instruction for a model that plays the user."""
        goals = self._wording.goals
        steps = [f"{number}. {goal.strip()}" for number, goal in enumerate(self._goals, 1)]
        return "\n".join([goals["start"].format(email=self._email), *steps, goals["end"]])

    # The requests

    def _ask_stock(self) -> None:
        item = self._new_item()
        if self._rng.random() < 0.15:
            self._stock[item] = 0
        self._request(self._phrase("stock", item=item))
        self._add_goal("stock", item=item)
        self._call("check_stock", item=item)
        self._answer("stock" if self._stock[item] else "sold_out", count=self._stock[item])

    def _ask_total(self) -> None:
        first, naming = self._choose_order("total", may_omit=False)
        second = self._new_order("total")
        other_naming = "item" if naming == "item" else "id"
        text = self._phrase("total", order=self._refer(first, naming), other=self._refer(second, other_naming))
        self._request_with_email(text, naming)
        self._add_goal("total", order=self._describe(first), other=self._describe(second))
        prices = [first.row["price"], second.row["price"]]
        for order in (first, second):
            self._call("get_order", id=order.row["id"])
            order.settled.add("price")
        self._call("add", prices=prices)
        self._answer("total", total=sum(prices))

    def _ask_about_order(self, intent: str) -> Order:
        order, naming = self._choose_order(intent, may_omit=True)
        address = self._new_address()
        lacks_address = intent == "address" and self._rng.random() < 0.35
        phrase = "address_missing" if lacks_address else intent
        text = self._phrase(phrase, order=self._refer(order, naming), **address)
        self._request_with_email(text, naming)
        if naming in ("item_only", "unnamed", "another"):
            self._identify_when_asked(order, naming)
        self._add_goal(intent, order=self._describe(order), **address)
        # The order is looked up for every request, even a follow-up, so that the model has one rule to learn.
        self._call("get_order", id=order.row["id"])

        order.settled.add(intent)
        if intent == "price":
            self._answer("price", **order.row)
        elif intent == "status":
            self._tell_status(order, "status")
        elif order.status != _REQUIRED_STATUS[intent]:
            self._refuse(order, intent)
        elif intent == "tracking":
            self._answer("tracking", **order.row)
        elif intent == "arrival":
            self._tell_arrival(order)
        elif intent == "address":
            self._change_address(order, address, ask_first=lacks_address)
        else:
            self._confirm(order, "return" if intent == "return" else "cancel")
        if intent in ("tracking", "arrival"):
            order.settled |= {"status", "cancel_if"}
        return order

    def _identify_when_asked(self, order: Order, naming: str) -> None:
        self._answer("ask_order")
        if naming == "item_only" and self._rng.random() < 0.6:
            self._say(self._phrase("give_email", email=self._email))
            self._find_orders()
        else:
            self._say(self._phrase("give_id", id=order.row["id"]))
            order.user_knows_id = True

    def _refuse(self, order: Order, intent: str) -> None:
        self._tell_status(order, f"refuse_{intent}")
        if intent in ("cancel", "cancel_if", "return"):
            self._add_goal("yes")  # so that an assistant that wrongly offers to go ahead is told to
        if intent in ("cancel", "cancel_if"):
            order.settled.add("cancel")
        if intent in ("cancel", "return", "address") and self._rng.random() < 0.15:
            self._say(self._phrase("insist"))
            self._add_goal("insist")
            self._answer("refuse_again", id=order.row["id"])

    def _confirm(self, order: Order, action: str) -> None:
        order.settled |= {"price", "cancel", "cancel_if", action}
        self._answer(f"confirm_{action}", **order.row)
        decision = "yes" if self._rng.random() < 0.7 else "no"
        self._say(self._phrase(decision))
        self._add_goal(decision)
        if decision == "no":
            self._answer(f"keep_{action}", id=order.row["id"])
            return
        self._call(f"{action}_order", id=order.row["id"])
        order.status = "returned" if action == "return" else "cancelled"
        order.settled.discard("status")
        refund = order.row["price"] - self._return_fee if action == "return" else order.row["price"]
        self._answer(order.status, id=order.row["id"], refund=refund)

    def _change_address(self, order: Order, address: dict[str, str], *, ask_first: bool) -> None:
        if ask_first:
            self._answer("ask_address")
            self._say(self._phrase("give_address", **address))
        self._call("change_address", id=order.row["id"], address=address["address"])
        self._answer("address", id=order.row["id"], **address)

    def _tell_arrival(self, order: Order) -> None:
        days = order.row["days"]
        self._call("track_parcel", tracking=order.row["tracking"])
        self._answer("arrival", days=days)
        self.turns[-1]["says"].insert(0, [str(days), *self._wording.number_words[days]])

    def _tell_status(self, order: Order, answer: str) -> None:
        """Gives an answer that must state the order's status, and no other."""
        statuses = self._wording.statuses
        status = statuses[order.status]
        self._answer(answer, id=order.row["id"], status=status["text"])
        turn = self.turns[-1]
        turn["says"].insert(0, list(status["says"]))
        turn["never_says"] += [
            f"{order.row['id']}{self._wording.space}{statuses[other]['text']}"
            for other in _OPEN_STATUSES
            if other != order.status and (other, order.status) != ("shipped", "delivered")  # which has shipped, too
        ]
        if answer == "status":  # A refusal may use the same words to quote the policy.
            turn["never_says"] += status.get("denials", [])
        order.settled |= {"status", "cancel_if"}

    # Choosing an order, and naming it

    def _choose_order(self, intent: str, *, may_omit: bool) -> tuple[Order, str]:
        """Returns an earlier or a new order, and how the user names it.

        That is a key of `references`, or `item_only` for an item with no email. If `may_omit` is set, the user may say
        too little to find the order.
        """
        rng = self._rng
        if self._topic and _may_follow_up(self._topic, intent) and rng.random() < 0.85:
            return self._topic, "same"
        earlier = [order for order in self._orders if order is not self._topic and _may_follow_up(order, intent)]
        if earlier and rng.random() < 0.4:
            order = rng.choice(earlier)
            return order, "id" if order.user_knows_id else "item"
        if self._email_given:
            weights = {"id": 4, "item": 6}
        elif may_omit:
            weights = {"id": 62, "item": 18, "item_only": 10, "another" if self._orders else "unnamed": 10}
        else:
            weights = {"id": 8, "item": 2}
        [naming] = rng.choices(list(weights), list(weights.values()))
        return self._new_order(intent), naming

    def _refer(self, order: Order, naming: str) -> str:
        if naming == "id":
            order.user_knows_id = True
        references = self._wording.references["item" if naming == "item_only" else naming]
        return self._rng.choice(references).format_map(order.row)

    def _describe(self, order: Order) -> str:
        return self._wording.goals["by_id" if order.user_knows_id else "by_item"].format_map(order.row)

    def _request_with_email(self, text: str, naming: str) -> None:
        """Makes a request, and adds the user's email if the order cannot be found without it."""
        if naming != "item" or self._email_given:
            self._request(text)
            return
        sentences = [text, self._phrase("give_email", email=self._email)]
        self._rng.shuffle(sentences)
        self._request(*sentences)
        self._find_orders()

    def _find_orders(self) -> None:
        self._call("find_orders", email=self._email)
        self._email_given = True

    # Making up values

    def _new_order(self, intent: str) -> Order:
        rng = self._rng
        [status] = rng.choices(_OPEN_STATUSES, _STATUS_WEIGHTS.get(intent))
        row = {
            "id": f"{rng.choice(_LETTERS)}{self._unused(self._wording.order_numbers)}",
            "email": self._email,
            "item": self._new_item(),
            "status": status,
            "price": rng.randint(12, 99),
            "address": self._new_address()["address"],
            "tracking": None,
            "days": None,
        }
        if status == "shipped":
            row["tracking"] = f"{rng.choice(_LETTERS)}{self._unused(self._wording.tracking_numbers)}"
            row["days"] = rng.randint(2, 9)
        self._orders.append(Order(row, status))
        return self._orders[-1]

    def _new_item(self) -> str:
        item = self._unused(self._wording.values["items"])
        self._stock[item] = self._rng.randint(11, 80)
        return item

    def _new_address(self) -> dict[str, str]:
        street = self._rng.choice(self._wording.values["streets"])
        number = str(self._unused(range(1, 100)))  # which keeps a new address from being the old one
        address = self._wording.address.format(street=street, number=number)
        return {"address": address, "street": street, "number": number}

    def _unused(self, values: Sequence[Value]) -> Value:
        while (value := self._rng.choice(values)) in self._used:
            pass
        self._used.add(value)
        return value

    # Writing turns

    def _phrase(self, name: str, /, **slots: str) -> str:
        phrases = self._wording.phrases[name]
        template = self._rng.choice([phrase for phrase in phrases if phrase not in self._used] or phrases)
        self._used.add(template)
        return (template.lower() if self._casual else template).format_map(slots)

    def _request(self, *sentences: str) -> None:
        if self._rng.random() < 0.15:
            sentences = (self._phrase("next_request" if self.turns else "greeting"), *sentences)
        self._say(*sentences)

    def _say(self, *sentences: str) -> None:
        """Starts a turn with the user's message."""
        stop = self._wording.full_stop
        closed = [text if text[-1] in ".?!。？！" else text + stop for text in sentences[:-1]]
        text = self._wording.space.join([*closed, sentences[-1]])
        self.turns.append({"user": text.removesuffix(stop) if self._casual else text, "calls": []})

    def _call(self, name: str, /, **arguments: Any) -> None:
        self.turns[-1]["calls"].append({"name": name, "arguments": arguments})

    def _answer(self, name: str, /, **slots: Any) -> None:
        """Ends the turn with the named answer, and with what any reply in its place must and must not say."""
        answer = self._wording.answers[name]
        says = [_fill(entry, slots) for entry in answer["says"]]
        never_says = [text for group in answer.get("never_says", []) for text in _fill(group, slots)]
        self.turns[-1] |= {"says": says, "never_says": never_says, "reply": answer["reply"].format_map(slots)}

    def _add_goal(self, name: str, /, **slots: str) -> None:
        self._goals[-1] += self._wording.space + self._wording.goals[name].format_map(slots)


def _may_follow_up(order: Order, intent: str) -> bool:
    """Whether a user could sensibly make this request about an order that has come up before."""
    if intent in order.settled:
        return False
    if order.status not in _OPEN_STATUSES:
        return intent == "status"
    if intent not in _REQUIRED_STATUS or order.status == _REQUIRED_STATUS[intent]:
        return True
    if order.status == "shipped" and intent in ("cancel", "address"):
        return True
    return "status" not in order.settled and _STATUS_WEIGHTS[intent][_OPEN_STATUSES.index(order.status)] > 0


def _fill(entry: str | list[str], slots: dict[str, Any]) -> Any:
    return entry.format_map(slots) if isinstance(entry, str) else [text.format_map(slots) for text in entry]
