"""Reads the operations of an OpenAPI 3 document as tools. Each parameter and each field of a body is an argument."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.tools.decorator import function_spec
from fctrain.tools.docstrings import one_line
from fctrain.tools.sources.documents import is_openapi
from fctrain.tools.sources.openapi_refs import Document, Unsupported, unused_name

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
MAX_NAME_CHARS = 64  # the most that OpenAI accepts

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_RESERVED_HEADERS = ("accept", "content-type", "authorization")  # OpenAPI says to ignore parameters with these names
_PLAIN_OBJECT_KEYS = {"type", "properties", "required", "allOf", "description", "title", "nullable", "example"}
_PLAIN_OBJECT_KEYS |= {"examples", "xml", "externalDocs", "deprecated", "$schema", "$id"}
_TEXT = r"text/.*|.*[/+](xml|yaml)"
_MEDIA_TYPES = ("application/json", r".*[/+]json|(\*|application)/\*", FORM, MULTIPART, _TEXT)  # the best comes first
_OMISSIONS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Parameter:
    """Where one argument goes in the request."""

    argument: str
    name: str
    location: str  # path, query, header or cookie; or `field` of the body, or the whole `body`
    style: str = "form"  # one of OpenAPI's styles, or `json`
    explode: bool = True


@dataclass(frozen=True, slots=True)
class Operation:
    spec: ToolSpec
    method: str
    path: str
    parameters: tuple[Parameter, ...]
    media_type: str | None  # of the body
    has_fields: bool  # the body is an object whose fields are arguments, and is sent even if it is empty


@dataclass(frozen=True, slots=True)
class Listing:
    """An operation before it is converted, which is all that picking needs."""

    name: str
    tags: tuple[str, ...]
    method: str
    path: str
    item: dict[str, Any]  # what the document has under the path


class OpenApi:
    """An OpenAPI document. `label` names it in messages, and `path` is where its relative references start."""

    def __init__(self, value: Any, label: str, path: Path | None) -> None:
        if not is_openapi(value) or not str(value.get("openapi")).startswith("3"):
            advice = "Convert it to OpenAPI 3 first" if is_openapi(value) else "It has no `openapi` key"
            raise FctrainError(f"{label} is not an OpenAPI 3.0 or 3.1 document. {advice}.")
        self._label = label
        self._document = Document(value, path)

    def listings(self) -> list[Listing]:
        listings: dict[str, Listing] = {}
        paths = self._document.root.get("paths")
        for path, item in paths.items() if isinstance(paths, dict) else ():
            try:
                item = self._document.resolved(item)
            except Unsupported as error:
                raise FctrainError(f"{self._label}: the path {path} cannot be read: {error}.") from error
            for method, operation in item.items() if isinstance(item, dict) and not path.startswith("x-") else ():
                if method.lower() in _METHODS and isinstance(operation, dict):
                    name = unused_name(_tool_name(operation.get("operationId"), method, path), listings)
                    tags = operation.get("tags") or []
                    tags = tuple(map(str, tags if isinstance(tags, list) else [tags]))
                    listings[name] = Listing(name, tags, method, path, item)
        if not listings:
            raise FctrainError(f"{self._label} has no operations under `paths`.")
        return list(listings.values())

    def operation(self, listing: Listing, supplied: Collection[tuple[str, str]]) -> Operation:
        """Converts one operation, or raises Unsupported.

        `supplied` has the location and lower-case name of each parameter that the user sends with every request. Those
        are not arguments, and nor are the document's API keys.
        """
        operation = listing.item[listing.method]
        hidden = {*supplied, *self._api_keys(), *(("header", name) for name in _RESERVED_HEADERS)}
        parameters: list[Parameter] = []
        properties: dict[str, Any] = {}
        required: list[str] = []
        for declared in self._parameters(listing):
            name, location = str(declared["name"]), declared["in"]
            if (location, name.lower()) in hidden:
                continue
            argument = unused_name(f"{name}_{location}", properties) if name in properties else name
            content = _object(declared.get("content") or {}, "a parameter's content")
            holder = _object(next(iter(content.values()), declared), "a parameter's content")
            properties[argument] = _described(holder.get("schema") or {}, declared)
            if declared.get("required") is True or location == "path":
                required.append(argument)
            style = "json" if content else str(declared.get("style", _STYLES[location]))
            parameters.append(Parameter(argument, name, location, style, declared.get("explode", style == "form")))

        body = _object(self._document.resolved(operation.get("requestBody") or {}), "its requestBody")
        media_type, schema = self._body_schema(body)
        if media_type == MULTIPART:
            schema = self._without_files(schema, listing.name)
        fields = self._fields(schema) if media_type else None
        # The fields of an optional body are required only together, which separate arguments cannot say.
        if fields and (not fields[0].keys().isdisjoint(properties) or (fields[1] and not body.get("required"))):
            fields = None
        if fields:
            parameters += [Parameter(name, name, "field") for name in fields[0]]
            properties |= fields[0]
            required += fields[1]
        elif media_type:
            argument = unused_name("body", properties)
            parameters.append(Parameter(argument, argument, "body"))
            properties[argument] = _described(schema, body)
            required += [argument] if body.get("required") else []

        arguments = {"type": "object", "properties": properties} | ({"required": required} if required else {})
        spec = function_spec(listing.name, _description(operation), self._document.json_schema(arguments))
        return Operation(spec, listing.method.upper(), listing.path, tuple(parameters), media_type, bool(fields))

    def operations(
        self, listings: Sequence[Listing], supplied: Collection[tuple[str, str]] = ()
    ) -> Iterator[tuple[Listing, Operation]]:
        """Converts the operations that can be tools, and names the others in a warning."""
        omitted = []
        for listing in listings:
            try:
                yield listing, self.operation(listing, supplied)
            except (Unsupported, RecursionError, ValueError) as error:  # JSON has no NaN, for one
                cause = "its schemas are nested too deeply" if isinstance(error, RecursionError) else error
                omitted.append(f"\n  {listing.name}: {cause}")
        if omitted:
            more = "\n  …" if len(omitted) > _OMISSIONS_SHOWN else ""
            shown = "".join(omitted[:_OMISSIONS_SHOWN]) + more
            log.warning("%s: %d operation(s) cannot be tools, and are left out:%s", self._label, len(omitted), shown)

    def _parameters(self, listing: Listing) -> list[dict[str, Any]]:
        """Returns the path's parameters and the operation's. One of the operation's replaces its namesake."""
        declared = {}
        for holder in (listing.item, listing.item[listing.method]):
            if not isinstance(listed := holder.get("parameters") or [], list):
                raise Unsupported("its parameters are not a list")
            for parameter in map(self._document.resolved, listed):
                if "name" not in _object(parameter, "a parameter") or str(parameter.get("in")) not in _STYLES:
                    raise Unsupported("a parameter lacks a name, or is not in the path, query, header or cookie")
                declared[parameter["in"], str(parameter["name"])] = parameter
        for name in re.findall(r"\{([^{}]+)\}", listing.path):
            declared.setdefault(("path", name), {"name": name, "in": "path", "schema": {"type": "string"}})
        return list(declared.values())

    def _api_keys(self) -> Iterator[tuple[str, str]]:
        match self._document.root:
            case {"components": {"securitySchemes": dict(schemes)}}:
                for scheme in map(self._document.resolved, schemes.values()):
                    match scheme:
                        case {"type": "apiKey", "in": str(location), "name": str(name)}:
                            yield location, name.lower()

    def _body_schema(self, body: dict[str, Any]) -> tuple[str | None, Any]:
        """Returns the media type that a body is best sent in, and its schema. A model can write only text."""
        content = _object(body.get("content") or {}, "its body's content")
        for kind in _MEDIA_TYPES:
            for media_type, media in content.items():
                schema = _object(media or {}, "its body's content").get("schema") or {}
                if not re.fullmatch(kind, media_type.partition(";")[0].strip().lower()) or self._is_file(schema):
                    continue
                if kind == _TEXT and _object(self._document.resolved(schema), "its body").get("type") != "string":
                    schema = {"type": "string", "description": f"The body, as {media_type}."}
                sent = kind if kind in (FORM, MULTIPART) else media_type
                return "application/json" if "*" in sent else sent, schema
        if content:
            raise Unsupported(f"it uploads a file ({', '.join(content)})")
        return None, None

    def _without_files(self, schema: Any, tool_name: str) -> Any:
        """Returns a form without its optional files. Raises Unsupported if it cannot do without a file."""
        if not (fields := self._fields(schema)):
            return schema
        kept = {name: inner for name, inner in fields[0].items() if not self._is_file(inner)}
        if not kept or not kept.keys() >= set(fields[1]):
            raise Unsupported(f"it uploads a file ({MULTIPART})")
        if files := ", ".join(name for name in fields[0] if name not in kept):
            log.warning("%s: %s is offered without the optional upload %s.", self._label, tool_name, files)
        return {"type": "object", "properties": kept, "required": fields[1]}

    def _is_file(self, schema: Any) -> bool:
        schema = self._document.resolved(schema)
        if isinstance(schema, dict) and "items" in schema:
            schema = self._document.resolved(schema["items"])
        if not isinstance(schema, dict):
            return False
        return schema.get("format") == "binary" or ("contentMediaType" in schema and "contentEncoding" not in schema)

    def _fields(self, schema: Any) -> tuple[dict[str, Any], list[str]] | None:
        """Returns the properties and required names of a plain object, or None for any other schema."""
        properties: dict[str, Any] = {}
        required: list[str] = []
        read_only: set[str] = set()
        parts = [schema]
        for part in parts:  # the list grows as it is read
            part = self._document.resolved(part)
            if not isinstance(part, dict) or part.get("type", "object") != "object" or len(parts) > 100:
                return None
            other_keys = {key for key in part if key not in _PLAIN_OBJECT_KEYS and not key.startswith("x-")}
            if other_keys - ({"additionalProperties"} if part.get("additionalProperties") is False else set()):
                return None
            own = _object(self._document.without_read_only(part).get("properties") or {}, "a schema's properties")
            if any(properties.setdefault(name, inner) != inner for name, inner in own.items()):
                return None
            read_only.update((part.get("properties") or {}).keys() - own.keys())
            required += map(str, part["required"]) if isinstance(part.get("required"), list) else []
            parts += part["allOf"] if isinstance(part.get("allOf"), list) else []
        required = [name for name in dict.fromkeys(required) if name not in read_only]
        return (properties, required) if properties and properties.keys() >= set(required) else None


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Unsupported(f"{what} is not an object")
    return value


def portable_name(text: str) -> str:
    """Replaces the spaces and punctuation that model servers refuse in a tool's name."""
    return re.sub(r"[^\w-]+", "_", text).strip("_")


def _tool_name(operation_id: Any, method: str, path: str) -> str:
    """Returns the operation's id, or else a name such as `get_pets_id`."""
    name = portable_name(str(operation_id or "")) or portable_name(f"{method.lower()}/{path}")
    return name if len(name) <= MAX_NAME_CHARS else name[: MAX_NAME_CHARS - 4]  # leaves room for a number


def _description(operation: Mapping[str, Any]) -> str:
    summary, details = (one_line(str(operation.get(key) or "")) for key in ("summary", "description"))
    if details.lower().startswith(summary.lower().rstrip(".。")):
        summary = ""
    elif details and summary[-1].isalnum():
        summary += "。" if "\u3040" <= summary[-1] <= "\u9fff" else "."  # after kana or a Chinese character
    return " ".join(filter(None, ["Deprecated." if operation.get("deprecated") is True else "", summary, details]))


def _described(schema: Any, holder: Mapping[str, Any]) -> Any:
    """Gives a schema the description of the parameter or body that holds it."""
    if isinstance(schema, dict) and holder.get("description"):
        return schema | {"description": one_line(str(holder["description"]))}
    return schema
