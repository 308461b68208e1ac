"""JSON Schemas in the form that the CLI accepts, for `output=`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from claude_orchestrator.errors import InvalidInput, OutputInvalid

# A tool's input must be an object, so any other value travels inside one.
WRAPPER_KEY = "value"
WRAPPER_TITLE = "WrappedOutput"
_MOST_BYTES = 100_000
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA_KEYS = ("const", "default", "enum", "examples")
_REFUSED_KEYS = ("$schema", "$id", "discriminator")


def cli_schema(output: Any) -> dict[str, Any]:
    """The schema for a type or a JSON Schema dict. Raises InvalidInput if there is none."""
    import json

    try:
        schema = _checked(output) if isinstance(output, Mapping) else _adapter(output).json_schema()
        schema = _as_object(schema)
        size = len(json.dumps(schema))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InvalidInput(
            f"output={output!r:.80} gives no JSON Schema: {reason} Use a dataclass, a TypedDict, "
            "a Pydantic model, a list of those, or a valid JSON Schema dict."
        ) from error
    if size > _MOST_BYTES:
        raise InvalidInput(
            f"The schema of `output` is {size:,} bytes, and the limit is {_MOST_BYTES:,}. "
            "Ask for a smaller type."
        )
    return schema


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") == "object":
        return dict(_adapted(schema, "#"))
    return {
        "title": WRAPPER_TITLE,
        "type": "object",
        "properties": {WRAPPER_KEY: _adapted(schema, f"#/properties/{WRAPPER_KEY}")},
        "required": [WRAPPER_KEY],
    }


def unwrapped(value: Any, schema: Mapping[str, Any]) -> Any:
    """The value that was asked for, out of what the CLI returned for `schema`."""
    wrapped = schema.get("title") == WRAPPER_TITLE and isinstance(value, dict)
    return value.get(WRAPPER_KEY) if wrapped else value


def validated(value: Any, output: Any) -> Any:
    """JSON data as an instance of `output`. Raises OutputInvalid if it is not one."""
    import json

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

    from claude_orchestrator.claude.typed_dicts import for_pydantic

    if isinstance(output, str):
        raise TypeError("A string is not a type.")
    return TypeAdapter(for_pydantic(output))


def _checked(schema: Mapping[str, Any]) -> dict[str, Any]:
    from jsonschema.validators import validator_for

    plain = dict(schema)
    validator_for(plain).check_schema(plain)
    return plain


def _adapted(node: Any, root: str) -> Any:
    """Drop or respell what the CLI's validator refuses, and point references at the new root."""
    if isinstance(node, list):
        return [_adapted(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    adapted: dict[str, Any] = {}
    for key, value in node.items():
        if key in _SCHEMA_MAPS:
            adapted[key] = {name: _adapted(schema, root) for name, schema in value.items()}
        elif key == "$ref" and (value == "#" or value.startswith("#/")):
            adapted[key] = root + value[1:]
        elif key in _DATA_KEYS:
            adapted[key] = value
        elif key not in _REFUSED_KEYS and not key.startswith("x-"):
            adapted[key] = _adapted(value, root)
    if "prefixItems" in adapted:
        # The order of a tuple's items is checked later, against the type itself.
        items = adapted.pop("prefixItems")
        order = ", ".join(str(item.get("type", "any")) for item in items if isinstance(item, dict))
        adapted["description"] = f"{adapted.get('description', '')} In order: {order}.".strip()
        rest = adapted.get("items", adapted.get("maxItems") != len(items))
        adapted["items"] = {} if rest is True else {"anyOf": [*items, rest] if rest else items}
    return adapted
