"""Showing and storing a server's URL without the secrets that it may hold."""

import re

# Everything up to the last `@` counts as credentials, because people put `/` into passwords without escaping it.
# An `@` that opens a segment of the path, as in `/@cf/model`, does not end any.
_URL = re.compile(r"(?P<scheme>\w+://)?(?P<credentials>.*[^/]@)?(?P<address>[^?]*).*", re.DOTALL)


def without_secrets(url: str) -> str:
    """Returns the URL without its user name, password and query. It need not be valid, or have a scheme."""
    parts = _URL.fullmatch(url)
    assert parts, "every part of the pattern is optional"
    # With a `?` before the `@`, what looks like the host may be the end of a key in the query.
    address = "…" if "?" in (parts["credentials"] or "") else parts["address"]
    return (parts["scheme"] or "") + address


def host_of(url: str) -> str:
    """Returns the URL's host, with its port if it has one."""
    return re.sub(r"^\w+://|/.*", "", without_secrets(url))
