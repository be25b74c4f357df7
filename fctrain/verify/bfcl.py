"""The `bfcl` rules: which arguments the Berkeley Function Calling Leaderboard accepts in its Python categories.

An answer lists the allowed values of each parameter, and "" among them lets it be left out. The rules are the
leaderboard's with their quirks, since the point is a comparable figure. scripts/bfcl_agreement.py checks them.
"""

from typing import Any

from fctrain.verify.matching import ABSENT, Difference

Allowed = dict[str, list[Any]]

_PYTHON_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_LOOSELY = str.maketrans("'", '"', " ,./-_*^")


def differences_from(allowed: Allowed, arguments: dict[str, Any], schema: dict[str, Any]) -> list[Difference]:
    properties, required = schema.get("properties", {}), schema.get("required", [])

    def is_right(name: str) -> bool:
        if name not in arguments:
            return name not in required and "" in allowed[name]
        return name in properties and name in allowed and _accepts(allowed[name], arguments[name], properties[name])

    shown = closest_arguments(allowed, arguments, required)
    return [
        Difference((name,), shown.get(name, ABSENT), arguments.get(name, ABSENT))
        for name in dict.fromkeys([*allowed, *arguments, *required])
        if not is_right(name)
    ]


def _accepts(options: list[Any], value: Any, schema: Any) -> bool:
    declared = _python_type(schema)
    item_type = _python_type(schema["items"]) if declared is list and "items" in schema else None
    if declared is float and type(value) is int:
        value = float(value) if value.bit_length() < 1024 else value
    if type(value) is declared and item_type and not any(_items_fit(value, option, item_type) for option in options):
        return False
    # An answer of another type than the declared one stands for a variable, and is compared to the letter.
    if type(value) is not declared or _answer_type(options) not in (None, declared):
        return type(value) in (declared, _answer_type(options)) and value in options
    if declared is dict:
        return any(_object_fits(value, option) for option in options)
    if isinstance(value, list):
        # "" counts as the empty list here.
        lists = [list(option) for option in options if isinstance(option, list | str)]
        if item_type is dict:
            return any(len(value) == len(option) and all(map(_object_fits, value, option)) for option in lists)
        return any(list(map(_loose, value)) == list(map(_loose, option)) for option in lists)
    return _loose(value) in map(_loose, options)


def _python_type(schema: Any) -> type:
    name = schema.get("type") if isinstance(schema, dict) else None
    return _PYTHON_TYPES.get(name, str) if isinstance(name, str) else str


def _answer_type(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != ""), None)


def _items_fit(items: Any, option: Any, declared: type) -> bool:
    return not isinstance(option, list) or all(type(item) in (declared, _answer_type(option)) for item in items)


def _object_fits(value: Any, allowed: Any) -> bool:
    if not isinstance(value, dict) or not is_allowed_values(allowed):
        return False
    return value.keys() <= allowed.keys() and all(
        _loose(value[key]) in map(_loose, options) if key in value else "" in options
        for key, options in allowed.items()
    )


def _loose(value: Any) -> Any:
    return value.translate(_LOOSELY).lower() if isinstance(value, str) else value


def is_allowed_values(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(options, list) for options in value.values())


def closest_arguments(allowed: Allowed, arguments: dict[str, Any], required: list[str]) -> dict[str, Any]:
    """The one allowed set of arguments that is most like those given: what other rules compare them with."""
    chosen = {}
    for name, options in allowed.items():
        given = arguments.get(name, ABSENT)
        if given is ABSENT and "" in options and name not in required:
            continue
        values = [_settled(option, given) for option in options if option != "" or given == ""]
        if values:
            chosen[name] = next((value for value in values if value == given), values[0])
    return chosen


def _settled(option: Any, like: Any) -> Any:
    """An object inside an answer lists allowed values too."""
    if is_allowed_values(option):
        return closest_arguments(option, like if isinstance(like, dict) else {}, [])
    if isinstance(option, list):
        others = like if isinstance(like, list) and len(like) == len(option) else [None] * len(option)
        return list(map(_settled, option, others))
    return option


def allowed_by(arguments: dict[str, Any], schema: dict[str, Any]) -> Allowed:
    """An ordinary expected call as an answer. An argument at its default may be passed or left out."""
    properties = {name: inner for name, inner in schema.get("properties", {}).items() if isinstance(inner, dict)}

    def listed(value: Any, declared: Any) -> Any:
        if isinstance(value, dict) and _python_type(declared) is dict:
            return {key: [inner] for key, inner in value.items()}
        if isinstance(value, list) and _python_type(declared) is list:
            return [listed(item, declared.get("items")) if isinstance(item, dict) else item for item in value]
        return float(value) if type(value) is int and _python_type(declared) is float else value

    defaults = {name: inner["default"] for name, inner in properties.items() if "default" in inner}
    return {
        name: [listed(value, properties.get(name)), *[""] * (defaults.get(name, ABSENT) == value)]
        for name, value in (defaults | arguments).items()
    }
