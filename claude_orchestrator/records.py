"""Frozen, typed records, and reading them back from JSON data.

They are not dataclasses, and no validation library reads them, because every keeper would pay for
those imports in time and memory.
"""

from __future__ import annotations

import functools
import os
import sys
import typing
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from claude_orchestrator.checking import choices_of, describe, fits
from claude_orchestrator.text import brief, cut_deep_parts

T = TypeVar("T")

_LAST_SECOND = 10**11
_PATH_FIELDS = ("cache", "cwd", "home", "root", "scratch")


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Declared:
    """Tells type checkers that the annotations of a record are its fields."""


class Record(_Declared):
    """Each annotated name is a field. `vars(record)` holds them all."""

    _fields: ClassVar[frozenset[str]] = frozenset()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._fields |= set(cls.__annotations__)
        cls._defaults = {
            name: getattr(cls, name) for name in sorted(cls._fields) if hasattr(cls, name)
        }

    def __init__(self, **values: Any) -> None:
        values = self._defaults | values
        if unknown := values.keys() - self._fields:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        if len(values) < len(self._fields):
            raise TypeError(f"it lacks {', '.join(sorted(self._fields - values.keys()))}")
        vars(self).update(values)

    @classmethod
    def filled_from(cls, source: Record, **values: Any) -> Self:
        """A record whose other fields have the values of those with the same names in `source`."""
        return cls(**{n: value for n, value in vars(source).items() if n in cls._fields} | values)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**vars(self), **changes})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed. Use replace().")

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)


def from_json(kind: type[T], data: dict[str, Any]) -> T:
    """A record or a dataclass. Keys that it does not declare are passed over.

    Raises:
        TypeError: A field is missing, or is not of its type.
    """
    hints = _hints(typing.cast(Any, kind))
    try:
        return kind(**{n: _converted(n, v, hints[n]) for n, v in data.items() if n in hints})
    except RecursionError:
        raise TypeError("its records are nested too deeply") from None


def as_data(value: Any) -> Any:
    """A public result or event as JSON data. Times are in ISO 8601, and paths are text."""
    if hasattr(value, "__dataclass_fields__"):
        public = (name for name in value.__dataclass_fields__ if not name.startswith("_"))
        return {name: as_data(getattr(value, name)) for name in public}
    if isinstance(value, list):
        return list(map(as_data, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.isoformat() if hasattr(value, "isoformat") else value


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return {n: hint for n, hint in typing.get_type_hints(kind).items() if not n.startswith("_")}


@functools.cache
def _whole_types(hint: Any) -> set[Any]:
    """The types of which any JSON value fits the hint. It spares the slower `fits`."""
    return {dict if choice == dict[str, Any] else choice for choice in choices_of(hint)}


def _converted(name: str, value: Any, hint: Any) -> Any:
    if isinstance(value, int | float) and hint is not Any:
        if name.endswith("_at") and not 0 <= value < _LAST_SECOND:
            raise TypeError(f"{name} is no date in Unix seconds")
        if not abs(value) <= sys.float_info.max:
            raise TypeError(f"{name} is no finite number")
    if name in _PATH_FIELDS and isinstance(value, str) and not _is_path(value):
        raise TypeError(f"{name} is no path")
    if type(value) in _whole_types(hint) or fits(value, hint):
        cut_deep_parts(value)
        return value
    for choice in choices_of(hint):
        if isinstance(value, list) and len(inner := typing.get_args(choice)) == 1:
            return [_converted(name, item, inner[0]) for item in value]
        if isinstance(value, dict) and _has_fields(choice):
            return from_json(choice, value)
    raise TypeError(f"{name} must be {describe(hint)}, not {brief(value)}")


def _is_path(text: str) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def _has_fields(kind: Any) -> bool:
    return hasattr(kind, "_fields") or hasattr(kind, "__dataclass_fields__")
