"""Recognizing the keys and tokens of Claude, GitHub and collectors, to keep them out of things."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:ACTIONS|ANTHROPIC|AWS|CLAUDE|GH|GITHUB|OTEL_EXPORTER)_(?:.*_)?"
    r"(?:HEADERS|KEY|PASSPHRASE|PASSWORD|PAT|SECRET|TOKEN)(?:_|$)"
)
_SECRET_VALUE = re.compile(r"\b(?:sk-ant-|github_pat_|gh[opsur]_\w{20})[\w-]*")
_SHORTEST_SECRET = 12


def secret_names(env: Mapping[str, str]) -> list[str]:
    """The variables with a key or token, under its usual name or another."""
    secrets = _values_in(env)
    return sorted(
        name
        for name, value in env.items()
        if _SECRET_NAME.search(name)
        or _SECRET_VALUE.search(value)
        or any(secret in value for secret in secrets)
    )


def without_secrets(text: str) -> str:
    """Mask what looks like a token, what this process has as one, and passwords in addresses."""
    for secret in _values_in(os.environ):
        text = text.replace(secret, "***")
    return re.sub(
        r"(?<=://)[^/\s@:]{0,200}:[^/\s@]{1,400}@", "***@", _SECRET_VALUE.sub("***", text)
    )


def _values_in(env: Mapping[str, str]) -> list[str]:
    secrets = {name: value for name, value in env.items() if _SECRET_NAME.search(name)}
    # A collector's headers are "name=value,name=value".
    headers = (h for name in secrets if name.startswith("OTEL_") for h in secrets[name].split(","))
    values = [*secrets.values(), *(header.partition("=")[2].strip() for header in headers)]
    return [value for value in values if len(value) >= _SHORTEST_SECRET]
