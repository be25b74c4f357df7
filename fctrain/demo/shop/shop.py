"""An environment is a plain class: `reset` starts a task, the public methods are tools, and `state` is judged.

The tools do not enforce the policy. Following it is the model's job, and a forbidden change shows in `state`.
Their docstrings are part of every prompt, so they are short.
"""

import random
from typing import Any

from fctrain.demo.shop import tasks


class Shop:
    system = (
        "You are a shop's support agent. Reply in the user's language, briefly.\n"
        "Look an order up first. If you cannot tell which order, ask for its id or the user's email.\n"
        "Only a pending order can be cancelled or change address. Only a delivered one can be returned.\n"
        "If you cannot do something for an order, say so and give its status.\n"
        "Before you cancel or return, always give the price and ask the user to confirm. Afterwards give the refund.\n"
        "Change an address without confirmation, and repeat it.\n"
        "Say that you cannot help with anything outside the shop."
    )

    def reset(self, orders: list[dict[str, Any]], stock: dict[str, int], return_fee: int = 0, **_: Any) -> None:
        """Starts a task from its `setup`. TRL also passes the other columns of the task's row, which are not needed."""
        self._orders = {order["id"]: dict(order) for order in orders}
        self._stock = stock
        self._return_fee = return_fee

    @property
    def state(self) -> dict[str, Any]:
        """All that the tools can change. Two ways to write one address count as the same."""
        return {
            order["id"]: {"status": order["status"], "address": order["address"].lower().strip(" .")}
            for order in self._orders.values()
        }

    @classmethod
    def generate_task(cls, split: str, rng: random.Random) -> dict[str, Any]:
        """Makes up a task for the `train`, `validation` or `test` split."""
        return tasks.generate_task(split, rng)

    def find_orders(self, email: str) -> list[dict[str, str]]:
        """List a user's orders.

        Args:
            email: Their email.
        """
        orders = [order for order in self._orders.values() if order["email"] == email.lower()]
        return [{"item": order["item"], "id": order["id"]} for order in orders]

    def get_order(self, id: str) -> dict[str, Any]:
        """Look up an order.

        Args:
            id: Order id.
        """
        order = self._order(id)
        return {key: order[key] for key in ("item", "status", "price", "tracking") if order.get(key) is not None}

    def track_parcel(self, tracking: str) -> dict[str, int]:
        """Get the days until a parcel arrives.

        Args:
            tracking: Tracking number.
        """
        for order in self._orders.values():
            if order.get("tracking") == tracking:
                return {"days": order["days"]}
        raise ValueError(f"No parcel has the tracking number {tracking}.")

    def cancel_order(self, id: str) -> dict[str, int]:
        """Cancel an order.

        Args:
            id: Order id.
        """
        order = self._order(id)
        order["status"] = "cancelled"
        return {"refund": order["price"]}

    def return_order(self, id: str) -> dict[str, int]:
        """Return an order.

        Args:
            id: Order id.
        """
        order = self._order(id)
        order["status"] = "returned"
        return {"refund": order["price"] - self._return_fee}

    def change_address(self, id: str, address: str) -> dict[str, bool]:
        """Change an order's address.

        Args:
            id: Order id.
            address: Street and number, as given.
        """
        self._order(id)["address"] = address
        return {"changed": True}

    def check_stock(self, item: str) -> dict[str, int]:
        """Count an item's stock.

        Args:
            item: Its name, as given.
        """
        count = self._stock.get(item.lower())
        if count is None:
            raise ValueError(f"No item is named {item}.")
        return {"count": count}

    def add(self, prices: list[int]) -> dict[str, int]:
        """Add up prices.

        Args:
            prices: The prices.
        """
        return {"total": sum(prices)}

    def _order(self, id: str) -> dict[str, Any]:
        if id not in self._orders:
            raise ValueError(f"No order has the id {id}.")
        return self._orders[id]
