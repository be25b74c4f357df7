"""The `bfcl` rules: which arguments the Berkeley Function Calling Leaderboard accepts in its Python categories.

A BFCL answer lists the allowed values of each parameter. An empty string among them means that the parameter may be
left out. The leaderboard's quirks are kept on purpose, so that scores can be compared with published ones.
scripts/bfcl_agreement.py checks these rules against the leaderboard's own checker.
"""

from typing import Any

from fctrain.verify.matching import ABSENT, Difference

AllowedValues = dict[str, list[Any]]

_PYTHON_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_TEXT_NORMALIZATION = str.maketrans("'", '"', " ,./-_*^")


def differences_from(allowed: AllowedValues, arguments: dict[str, Any], schema: dict[str, Any]) -> list[Difference]:
    """Returns a `Difference` for each argument that BFCL would reject as missing, unknown, or not an allowed value.

    `allowed` is BFCL's ground truth for the call, `arguments` is what the model passed, and `schema` is the tool's.
    """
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
    """Whether BFCL accepts `value` for a parameter with this schema, whose ground truth allows these `options`."""
    declared = _python_type(schema)
    item_type = _python_type(schema["items"]) if declared is list and "items" in schema else None
    if declared is float and type(value) is int:
        value = float(value) if value.bit_length() < 1024 else value
    if type(value) is declared and item_type and not any(_items_fit(value, option, item_type) for option in options):
        return False
    # If the answer's type is not the declared one, BFCL takes it for a variable's name and compares it exactly.
    if type(value) is not declared or _answer_type(options) not in (None, declared):
        return type(value) in (declared, _answer_type(options)) and value in options
    if declared is dict:
        return any(_object_fits(value, option) for option in options)
    if isinstance(value, list):
        # "" counts as the empty list here.
        lists = [list(option) for option in options if isinstance(option, list | str)]
        if item_type is dict:
            return any(len(value) == len(option) and all(map(_object_fits, value, option)) for option in lists)
        return any(list(map(_normalize_text, value)) == list(map(_normalize_text, option)) for option in lists)
    return _normalize_text(value) in map(_normalize_text, options)


def _python_type(schema: Any) -> type:
    name = schema.get("type") if isinstance(schema, dict) else None
    return _PYTHON_TYPES.get(name, str) if isinstance(name, str) else str


def _answer_type(options: list[Any]) -> type | None:
    """Returns the type of the first allowed value, not counting the "" that marks an optional parameter."""
    return next((type(option) for option in options if option != ""), None)


def _items_fit(items: Any, option: Any, declared: type) -> bool:
    return not isinstance(option, list) or all(type(item) in (declared, _answer_type(option)) for item in items)


def _object_fits(value: Any, allowed: Any) -> bool:
    if not isinstance(value, dict) or not is_allowed_values(allowed):
        return False

    def key_fits(key: str, options: list[Any]) -> bool:
        if key not in value:
            return "" in options
        return _normalize_text(value[key]) in map(_normalize_text, options)

    return value.keys() <= allowed.keys() and all(key_fits(key, options) for key, options in allowed.items())


def _normalize_text(value: Any) -> Any:
    return value.translate(_TEXT_NORMALIZATION).lower() if isinstance(value, str) else value


def is_allowed_values(value: Any) -> bool:
    """Whether `value` has the shape of BFCL's ground truth for a call, such as {"city": ["NYC", "New York"]}."""
    return isinstance(value, dict) and all(isinstance(options, list) for options in value.values())


def closest_arguments(allowed: AllowedValues, arguments: dict[str, Any], required: list[str]) -> dict[str, Any]:
    """Turns BFCL's lists of allowed values into one set of expected arguments, as near to the model's as possible.

    For {"city": ["NYC", "New York"]}, the result has "New York" if the model's `arguments` do, and otherwise "NYC". An
    optional parameter that the model left out is left out. The strict and lenient rules compare with the result.
    """
    chosen = {}
    for name, options in allowed.items():
        given = arguments.get(name, ABSENT)
        if given is ABSENT and "" in options and name not in required:
            continue
        values = [_resolve_option(option, given) for option in options if option != "" or given == ""]
        if values:
            chosen[name] = next((value for value in values if value == given), values[0])
    return chosen


def _resolve_option(option: Any, given: Any) -> Any:
    """Turns one of BFCL's allowed values into a plain JSON value, as near as possible to `given`, the model's value.

    This is needed because an object inside an allowed value has a list of allowed values under each of its keys.
    """
    if is_allowed_values(option):
        return closest_arguments(option, given if isinstance(given, dict) else {}, [])
    if isinstance(option, list):
        given_items = given if isinstance(given, list) and len(given) == len(option) else [None] * len(option)
        return list(map(_resolve_option, option, given_items))
    return option


def allowed_values_of(arguments: dict[str, Any], schema: dict[str, Any]) -> AllowedValues:
    """Converts expected arguments to BFCL's form, {name: [allowed values]}, so that its rules can score any case.

    An argument that equals its default in `schema` also gets "", which is BFCL's mark for "may be left out".
    """
    properties = {name: inner for name, inner in schema.get("properties", {}).items() if isinstance(inner, dict)}

    def as_option(value: Any, declared: Any) -> Any:
        if isinstance(value, dict) and _python_type(declared) is dict:
            return {key: [inner] for key, inner in value.items()}
        if isinstance(value, list) and _python_type(declared) is list:
            return [as_option(item, declared.get("items")) if isinstance(item, dict) else item for item in value]
        return float(value) if type(value) is int and _python_type(declared) is float else value

    defaults = {name: inner["default"] for name, inner in properties.items() if "default" in inner}
    allowed: AllowedValues = {}
    for name, value in (defaults | arguments).items():
        allowed[name] = [as_option(value, properties.get(name))]
        if defaults.get(name, ABSENT) == value:
            allowed[name].append("")
    return allowed
