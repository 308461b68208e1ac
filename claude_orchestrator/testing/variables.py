"""The environment variables that lead programs to a stand-in."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def changed(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables for the block, where None removes one."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        _apply(variables)
        yield
    finally:
        _apply(before)


def git_redirection(host: str, target: str) -> dict[str, str]:
    """The variables that make git look below `target` for the repositories of `host`."""
    prefixes = (f"https://{host}/", f"git@{host}:", f"ssh://git@{host}/")
    # Settings in variables leave everyone's own git configuration as it is.
    settings = [(f"url.{target}/.insteadOf", prefix) for prefix in prefixes]
    # A git before 2.31 reads only this older form, and would otherwise go to the real host.
    quoted = " ".join(f"'{key}={value}'" for key, value in settings)
    parameters = f"{quoted} {os.environ.get('GIT_CONFIG_PARAMETERS', '')}".strip()
    # git takes the first of two equal redirections, so an enclosing stand-in's come after ours.
    for number in range(int(os.environ.get("GIT_CONFIG_COUNT") or 0)):
        key, value = (os.environ[f"GIT_CONFIG_{part}_{number}"] for part in ("KEY", "VALUE"))
        settings.append((key, value))
    variables = {"GIT_CONFIG_COUNT": str(len(settings)), "GIT_CONFIG_PARAMETERS": parameters}
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
