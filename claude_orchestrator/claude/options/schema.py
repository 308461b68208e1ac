"""JSON Schemas in the form that the CLI accepts, for `output=`."""

from __future__ import annotations

import contextlib
import enum
import json
import typing
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from claude_orchestrator.checking import check_size, fits
from claude_orchestrator.errors import InvalidInput, OutputInvalid
from claude_orchestrator.text import brief

# A tool's input must be an object, so any other value travels inside one.
WRAPPER_KEY = "value"
WRAPPER_TITLE = "WrappedOutput"
_MOST_BYTES = 100_000
# Both validators have this one built in.
_META_SCHEMA = "http://json-schema.org/draft-07/schema#"
# The limit on a schema as it is given, with the keywords that the CLI does not know.
_MOST_GIVEN_BYTES = 300_000
# The fewest bytes that a field, and a choice of an enum, take in a schema.
_FIELD_BYTES, _CHOICE_BYTES = 20, 3
# The keywords that the CLI's validator knows. It refuses a schema with any other.
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "contains", "allOf", "anyOf")
_PLAIN = """type enum const default examples title description required format multipleOf minimum
maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems uniqueItems
minProperties maxProperties"""
_TOLD = (
    "pattern",
    "prefixItems",
    "patternProperties",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
)


class SchemaOfType(NamedTuple):
    """It stands in for an output type in a process that lacks the type, and so its validators."""

    schema: dict[str, Any]


def cli_schema(output: Any) -> dict[str, Any]:
    """The schema for a type or a JSON Schema dict. Raises InvalidInput if there is none."""
    if isinstance(output, SchemaOfType):
        return output.schema
    is_schema = isinstance(output, Mapping)
    if is_schema:
        check_size("The schema of `output`", output, _MOST_GIVEN_BYTES)
    else:
        _check_width(output)
    try:
        schema = (
            _from_dict(dict(output)) if is_schema else _as_object(_adapter(output).json_schema())
        )
        size = len(json.dumps(schema))
        # This is slow, so it is not spent on a schema that is too large.
        if is_schema and size <= _MOST_BYTES:
            _check_valid(dict(output))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InvalidInput(
            f"output={brief(output)} gives no JSON Schema: {reason} Use a dataclass, a TypedDict, "
            "a Pydantic model, a list of those, or a valid JSON Schema dict."
        ) from error
    if size > _MOST_BYTES:
        raise InvalidInput(
            f"The schema of `output` is {size:,} bytes, and the limit is {_MOST_BYTES:,}. "
            "Ask for a smaller type."
        )
    return schema


def _check_width(output: Any) -> None:
    """Refuse a type whose schema cannot fit, which Pydantic would take seconds to show."""
    room, waiting, seen = _MOST_BYTES, [output], set()
    while waiting:
        hint = waiting.pop()
        inner = [typing.get_origin(hint), *typing.get_args(hint)]
        fields: set[str] = set()
        if inner[0] is Literal:
            inner, room = [], room - _CHOICE_BYTES * len(inner)
        elif isinstance(hint, type) and hint not in seen:
            seen.add(hint)
            names = (name for base in hint.__mro__ for name in getattr(base, "__annotations__", ()))
            # The rest are Pydantic's own, or private.
            fields = {name for name in names if not name.startswith(("_", "model_"))}
            room -= _FIELD_BYTES * len(fields)
            room -= _CHOICE_BYTES * len(hint) if isinstance(hint, enum.EnumType) else 0
        if room < 0:
            raise InvalidInput(
                f"`output` has too many fields or choices for the limit of {_MOST_BYTES:,} bytes "
                "on its schema. Ask for a smaller type."
            )
        if fields:
            # A name that cannot be resolved is for Pydantic to report.
            with contextlib.suppress(Exception):
                inner += map(typing.get_type_hints(hint).get, fields)
        waiting += (part for part in inner if part is not None)


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") == "object":
        return dict(_adapted(schema, "#"))
    return {
        "title": WRAPPER_TITLE,
        "type": "object",
        "properties": {WRAPPER_KEY: _adapted(schema, f"#/properties/{WRAPPER_KEY}")},
        "required": [WRAPPER_KEY],
    }


def closed(node: Any) -> Any:
    """The schema of a type, with no room for other keys. Their values would be dropped unseen."""
    if isinstance(node, list):
        return list(map(closed, node))
    if not isinstance(node, dict):
        return node
    inner = {key: closed(node[key]) for key in _SCHEMAS if key in node}
    for key in node.keys() & _SCHEMA_MAPS:
        inner[key] = {name: closed(schema) for name, schema in node[key].items()}
    return {**({"additionalProperties": False} if "properties" in node else {}), **node, **inner}


def unwrapped(value: Any, schema: Mapping[str, Any]) -> Any:
    """The value that was asked for, out of what the CLI returned for `schema`."""
    wrapped = schema.get("title") == WRAPPER_TITLE and isinstance(value, dict)
    return value.get(WRAPPER_KEY) if wrapped else value


def validated(value: Any, output: Any) -> Any:
    """JSON data as an instance of `output`. Raises OutputInvalid if it is not one."""
    if isinstance(output, SchemaOfType):
        return value
    try:
        if not isinstance(output, Mapping):
            return _adapter(output).validate_json(json.dumps(value))
        import jsonschema

        jsonschema.validate(value, dict(output))
    except Exception as error:
        raise OutputInvalid(
            f"Claude's output does not fit the requested type: {str(error)[:2000]}"
        ) from error
    return value


def _adapter(output: Any) -> Any:
    from pydantic import TypeAdapter

    from claude_orchestrator.claude.options.typed_dicts import for_pydantic

    if isinstance(output, str):
        raise TypeError("A string is not a type.")
    return TypeAdapter(for_pydantic(output))


def _from_dict(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        return _as_object(schema)
    except (AttributeError, TypeError):
        _check_valid(schema)  # It says better what is wrong.
        raise


def _check_valid(schema: dict[str, Any]) -> None:
    from jsonschema.validators import validator_for

    validator_for(schema).check_schema(schema)
    _check_references(schema, schema)


def _check_references(node: Any, schema: dict[str, Any], *, has_names: bool = False) -> None:
    """The CLI would not start, and our own validator would fetch whatever address is named."""
    for key, item in node.items() if isinstance(node, dict) else ():
        is_reference = key in ("$ref", "$dynamicRef") and isinstance(item, str)
        if is_reference and not (item.startswith(_META_SCHEMA) or _leads_somewhere(item, schema)):
            raise ValueError(f"The reference {brief(item)} names no part of this schema.")
        if has_names or key not in ("const", "default", "enum", "examples"):
            _check_references(item, schema, has_names=not has_names and key in _SCHEMA_MAPS)
    for item in node if isinstance(node, list | tuple) else ():
        _check_references(item, schema)


def _leads_somewhere(reference: str, place: Any) -> bool:
    from urllib.parse import unquote

    start, *steps = unquote(reference).split("/")
    try:
        for step in (step.replace("~1", "/").replace("~0", "~") for step in steps):
            place = place[int(step) if isinstance(place, list | tuple) else step]
    except (LookupError, TypeError, ValueError):
        return False
    return start.startswith("#")


def _adapted(node: Any, root: str) -> Any:
    """A schema that the CLI takes, and that accepts all that `node` does.

    What is dropped here is still checked afterwards, against the type itself.
    """
    if isinstance(node, list):
        return [_adapted(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    for key in ("type", "required"):
        # The validator takes quadratic time over any other items, as it looks for repeats.
        if isinstance(node.get(key), list) and not fits(node[key], list[str]):
            raise ValueError(f"{key!r} must list strings.")
    adapted = {key: node[key] for key in _PLAIN.split() if key in node}
    adapted |= {key: _adapted(node[key], root) for key in _SCHEMAS if key in node}
    for key in node.keys() & _SCHEMA_MAPS:
        adapted[key] = {name: _adapted(schema, root) for name, schema in node[key].items()}
    for key in ("exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(node.get(key), bool):
            del adapted[key]
    if "oneOf" in node:
        # With constraints dropped, a value may fit several of the choices.
        adapted["anyOf"] = _adapted(node["oneOf"], root)
    if "$ref" in node:
        is_inner = node["$ref"] == "#" or node["$ref"].startswith("#/")
        adapted["$ref"] = root + node["$ref"][1:] if is_inner else node["$ref"]
    if "patternProperties" in node:
        adapted.pop("additionalProperties", None)
    if isinstance(node.get("items"), list):
        adapted["prefixItems"] = adapted.pop("items")
    if "prefixItems" in adapted:
        items = adapted.pop("prefixItems")
        is_closed = node.get("maxItems") == len(items) or node.get("items") is False
        adapted["items"] = {"anyOf": items} if is_closed and items else {}
    # Patterns differ between JavaScript and Python, so Claude is told and not held to them.
    dropped = {key: node[key] for key in _TOLD if key in node}
    if dropped:
        told = f"{node.get('description', '')} It must also fit: {json.dumps(dropped)}"
        adapted["description"] = told.strip()
    return adapted
