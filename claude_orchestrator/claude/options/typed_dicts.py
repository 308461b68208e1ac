"""Making `typing.TypedDict` usable with Pydantic, which refuses it before Python 3.12."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import typing
from typing import Any

import typing_extensions


def for_pydantic(hint: Any, _seen: set[type] | None = None) -> Any:
    """Return `hint`, having taught Pydantic each `typing.TypedDict` that it mentions."""
    if sys.version_info >= (3, 12):
        return hint
    seen = set() if _seen is None else _seen
    for argument in typing.get_args(hint):
        for_pydantic(argument, seen)
    is_record = typing_extensions.is_typeddict(hint) or dataclasses.is_dataclass(hint)
    if is_record and isinstance(hint, type) and hint not in seen:
        seen.add(hint)
        if typing.is_typeddict(hint):
            _teach(hint)
        # A name that cannot be resolved is for Pydantic to report.
        with contextlib.suppress(NameError):
            for field in typing.get_type_hints(hint).values():
                for_pydantic(field, seen)
    return hint


def _teach(record: Any) -> None:
    """Have Pydantic read a twin of the class that is made by typing_extensions."""
    if "__get_pydantic_core_schema__" in vars(record):
        return
    fields = {
        name: hint if name in record.__required_keys__ else typing.NotRequired[hint]
        for name, hint in typing.get_type_hints(record, include_extras=True).items()
    }
    twin = typing_extensions.TypedDict(record.__name__, fields)  # type: ignore[misc]
    twin.__doc__ = record.__doc__
    record.__get_pydantic_core_schema__ = staticmethod(
        lambda _source, handler: handler.generate_schema(twin)
    )
