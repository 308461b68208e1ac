"""How a tool is declared: a function from its arguments to its output, with a docstring."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args, get_type_hints

from mcp import types
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from claude_orchestrator_mcp.call import Call


class Arguments(BaseModel):
    """A misspelt argument may be a lost safety option, so an unknown one is refused."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_omitted(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Some clients send null for what they leave out. A null that has a meaning stays."""
        never_null = {
            name
            for name, field in cls.model_fields.items()
            if type(None) not in get_args(field.annotation)
        }
        return {k: v for k, v in given.items() if v is not None or k not in never_null}


class Output(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)

    @field_validator("*", mode="before")
    @classmethod
    def _encodable(cls, value: Any) -> Any:
        return encodable(value)


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    arguments: type[Arguments]
    output: type[Output]
    hints: types.ToolAnnotations
    function: Callable[[Any, Call], Output]

    @cached_property
    def listing(self) -> types.Tool:
        return types.Tool(
            name=self.name,
            title=self.title,
            description=self.description,
            input_schema=_plain(self.arguments.model_json_schema()),
            output_schema=_plain(self.output.model_json_schema(mode="serialization")),
            annotations=self.hints,
        )


def tool(
    title: str,
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    open_world: bool = False,
) -> Callable[[Callable[[Any, Call], Output]], Tool]:
    """Make a tool of `function(args, call)`. It runs in a thread of its own, and may block."""

    def declare(function: Callable[[Any, Call], Output]) -> Tool:
        annotations = get_type_hints(function)
        paragraphs = (inspect.getdoc(function) or "").split("\n\n")
        return Tool(
            name=function.__name__,
            title=title,
            description="\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs),
            arguments=annotations["args"],
            output=annotations["return"],
            hints=types.ToolAnnotations(
                title=title,
                read_only_hint=read_only,
                destructive_hint=destructive,
                idempotent_hint=idempotent or read_only,
                open_world_hint=open_world,
            ),
            function=function,
        )

    return declare


def encodable(value: Any) -> Any:
    """File names and diffs may hold bytes that are not UTF-8, which JSON cannot carry."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [encodable(item) for item in value]
    if isinstance(value, dict):
        return {key: encodable(item) for key, item in value.items()}
    return value


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema without `$ref`, which some clients do not follow, and without noise."""
    definitions = schema.pop("$defs", {})
    schema.pop("description", None)

    def expand(node: Any) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        found = {key: expand(item) for key, item in node.items() if key != "$ref"}
        # A property that is named "title" or "description" holds a schema, not a string.
        if isinstance(found.get("title"), str):
            del found["title"]
        if isinstance(found.get("description"), str):
            found["description"] = " ".join(found["description"].split())
        return found

    return dict(expand(schema))
