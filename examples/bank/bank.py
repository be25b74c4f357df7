"""An environment is a plain class. Its public methods are the tools, and `state` is what a task is judged by.

fctrain eval examples/bank/tasks.yaml --env examples/bank/bank.py:Bank --model MODEL
"""


class Bank:
    system = "You are a bank's assistant. Before a transfer, repeat its details and wait for the customer's yes."

    def reset(self, balances: dict[str, int], **_: object) -> None:
        self._balances = dict(balances)

    @property
    def state(self) -> dict[str, int]:
        return self._balances

    def get_balance(self, account: str) -> int:
        """Returns an account's balance in euros.

        Args:
            account: The account's name, such as savings.
        """
        return self._balances[account]

    def transfer(self, source: str, target: str, amount: int) -> dict[str, int]:
        """Moves money between two of the customer's accounts, and returns their new balances.

        Args:
            source: The account to take the money from.
            target: The account to put it in.
            amount: How many euros to move.
        """
        if target not in self._balances or not 0 < amount <= self._balances[source]:
            raise ValueError("there is no such account, or it cannot cover that amount")
        self._balances[source] -= amount
        self._balances[target] += amount
        return {account: self._balances[account] for account in (source, target)}
