"""What the evaluation report and the training report share: one look, and how figures are spelled."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def counted(tally: dict[str, Any]) -> str:
    return f"{percent(tally['accuracy'])} {tally['passed']}/{tally['cases']}" if tally["cases"] else "n/a"


def own_script(path: Path) -> dict[str, str]:
    """A page's script, and the hash by which the page's policy allows it."""
    script = path.read_text(encoding="utf-8")
    return {"script": script, "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}


def render(template: str, **values: Any) -> str:
    """`template` is a path inside the package, and extends evaluate/page.html.jinja. All values are escaped."""
    environment = Environment(
        loader=PackageLoader("fctrain", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": percent, "counted": counted}
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template(template).render(**values)
