"""Resolves the `$ref`s of an OpenAPI document, and turns its schemas into self-contained JSON Schemas.

References lead into the document, or into files beside it. Nothing is fetched.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fctrain.errors import FctrainError
from fctrain.files import read_json_or_yaml

MAX_REPEATED_CHARS = 300  # a longer schema that a tool uses twice is written once, under `$defs`
MAX_INLINE_DEPTH = 12

_MAPS = ("properties", "patternProperties", "dependentSchemas")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SINGLES = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_SINGLES |= {"additionalItems", "unevaluatedProperties", "unevaluatedItems", "contentSchema"}
# These say nothing about which arguments are valid, and would cost tokens in every prompt.
_DROPPED = {"example", "examples", "xml", "externalDocs", "discriminator", "title", "readOnly", "writeOnly", "nullable"}
_DROPPED |= {"$schema", "$id", "$anchor", "$comment", "$defs", "definitions"}
_DEFINED = "#/$defs/"


class Unsupported(Exception):
    """One operation cannot be a tool. The message says why."""


class Document:
    """An OpenAPI document, with the files that it refers to."""

    def __init__(self, root: Any, path: Path | None) -> None:
        self._path = path.resolve() if path else None
        self.root = self._with_full_refs(root, self._path)
        self._files = {str(self._path or ""): self.root}
        self._names: dict[str, str] = {}  # a name under `$defs` for each reference
        self._references: dict[str, str] = {}  # the reverse
        self._converted: dict[str, Any] = {}

    def resolved(self, node: Any) -> Any:
        """Follows a node's `$ref`s. Keys beside a reference, such as a description, replace those of its target."""
        seen = set()
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise Unsupported(f"{self._shown(reference)} refers to itself")
            seen.add(reference)
            target, beside = self._target(reference), {key: node[key] for key in node if key != "$ref"}
            node = target | beside if isinstance(target, dict) else target
        return node

    def json_schema(self, schema: Any) -> dict[str, Any]:
        """Converts the schema of a request. What it refers to is put in place, or under `$defs` if it recurs."""
        root = self._convert(schema)
        uses: Counter[str] = Counter()
        pending = [root]
        while pending:
            for name in _names_in(pending.pop()):
                uses[name] += 1
                if uses[name] == 1:
                    pending.append(self._definition(name))
        kept: list[str] = []

        def inline(node: Any, depth: int) -> Any:
            node = _map_subschemas(node, lambda inner: inline(inner, depth + 1))
            if not isinstance(node, dict) or "$ref" not in node:
                return node
            name = node["$ref"].removeprefix(_DEFINED)
            target, beside = self._definition(name), {key: node[key] for key in node if key != "$ref"}
            fits = isinstance(target, dict) and depth < MAX_INLINE_DEPTH and (uses[name] == 1 or _is_small(target))
            if fits and (beside.keys() & target.keys()) <= {"description", "default"}:
                return inline(target, depth + 1) | beside
            if name not in kept:
                kept.append(name)
            return node

        converted = inline(root, 0)
        definitions = {}
        for name in kept:  # the list grows as it is read
            definitions[name] = inline(self._definition(name), 0)
        return converted | {"$defs": definitions} if definitions else converted

    def _definition(self, name: str) -> Any:
        if name not in self._converted:
            self._converted[name] = self._convert(self._target(self._references[name]))
        return self._converted[name]

    def _convert(self, schema: Any) -> Any:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise Unsupported("one of its schemas is not an object")
        schema = self.without_read_only(schema)
        kept = {key: value for key, value in schema.items() if key not in _DROPPED and not key.startswith("x-")}
        converted: Any = _map_subschemas(kept, self._convert)
        if "$ref" in converted:
            converted["$ref"] = _DEFINED + self._name(str(converted["$ref"]))
        if "discriminator" in schema and "oneOf" in converted and "anyOf" not in converted:
            converted["anyOf"] = converted.pop("oneOf")  # without the discriminator, several may fit
        if isinstance(converted.get("required"), bool):
            del converted["required"]
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(converted.get(exclusive), bool) and converted.pop(exclusive) and bound in converted:
                converted[exclusive] = converted.pop(bound)
        # 3.0 allows nothing beside a reference, so generators wrap it to add a description.
        parts = converted.get("allOf")
        is_wrapper = isinstance(parts, list) and len(parts) == 1 and isinstance(parts[0], dict)
        if is_wrapper and converted.keys() <= {"allOf", "description", "default", "deprecated"}:
            converted = converted.pop("allOf")[0] | converted
        return _or_null(converted) if schema.get("nullable") is True else converted

    def without_read_only(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Leaves out the properties that only responses have, such as an id."""
        if not isinstance(properties := schema.get("properties"), dict):
            return schema
        resolved = {name: self.resolved(inner) for name, inner in properties.items()}
        dropped = [name for name, inner in resolved.items() if isinstance(inner, dict) and inner.get("readOnly")]
        schema = schema | {"properties": {name: properties[name] for name in properties if name not in dropped}}
        if isinstance(schema.get("required"), list):
            schema["required"] = [name for name in schema["required"] if name not in dropped]
        return schema

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            file, _, pointer = reference.partition("#")
            wanted = re.sub(r"[^\w.-]+", "_", unquote(pointer.rpartition("/")[2]) or Path(file).stem) or "schema"
            self._names[reference] = name = unused_name(wanted, self._references)
            self._references[name] = reference
        return self._names[reference]

    def _target(self, reference: str) -> Any:
        file, _, pointer = reference.partition("#")
        if file not in self._files:
            if "://" in file or not self._path:
                raise Unsupported("it refers to a URL, which is not fetched; bundle the document into one file")
            try:
                self._files[file] = self._with_full_refs(read_json_or_yaml(Path(file)), Path(file))
            except (FctrainError, OSError) as error:
                raise Unsupported(f"it refers to a file that cannot be read: {str(error).rstrip('.')}") from error
        node = self._files[file]
        try:
            if pointer and not pointer.startswith("/"):
                raise KeyError(pointer)
            for step in unquote(pointer).split("/")[1:]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise Unsupported(f"it refers to {self._shown(reference)}, which does not exist") from None
        return node

    def _shown(self, reference: str) -> str:
        return reference.removeprefix(str(self._path or ""))

    def _with_full_refs(self, value: Any, path: Path | None) -> Any:
        """Copies a file's content, giving each reference its file's full path, and making YAML's keys text."""

        def complete(node: dict[str, Any]) -> dict[str, Any]:
            if path and isinstance(reference := node.get("$ref"), str) and "://" not in reference:
                file, _, pointer = reference.partition("#")
                node["$ref"] = f"{(path.parent / unquote(file)).resolve() if file else path}#{pointer}"
            return node

        return json.loads(json.dumps(value, default=str), object_hook=complete)


def unused_name(wanted: str, taken: Any) -> str:
    """Returns `wanted`, or if that is in `taken`, the first of `wanted_2`, `wanted_3` and so on that is not."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def _map_subschemas(schema: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a schema with `change` applied to the schemas directly inside it, and not to defaults or enums."""
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            changed[key] = {name: change(inner) for name, inner in value.items()}
        elif key in (*_LISTS, "items") and isinstance(value, list):
            changed[key] = [change(inner) for inner in value]
        elif key in _SINGLES:
            changed[key] = change(value)
    return changed


def _names_in(schema: Any) -> Iterator[str]:
    pending = [schema]
    while pending:
        node = pending.pop()
        _map_subschemas(node, pending.append)
        if isinstance(node, dict) and "$ref" in node:
            yield node["$ref"].removeprefix(_DEFINED)


def _is_small(schema: dict[str, Any]) -> bool:
    return len(json.dumps(schema, ensure_ascii=False)) <= MAX_REPEATED_CHARS and not any(_names_in(schema))


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Writes OpenAPI 3.0's `nullable` in plain JSON Schema, which is what model servers know."""
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint(("$ref", "const", *_LISTS)):
        schema = schema | {"type": [schema["type"], "null"]}
        listed = schema.get("enum")
        return schema | {"enum": [*listed, None]} if isinstance(listed, list) and None not in listed else schema
    notes: dict[str, Any] = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = {key: schema[key] for key in schema if key not in notes}
    return {"anyOf": [rules, {"type": "null"}], **notes} if rules else schema
