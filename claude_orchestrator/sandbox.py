"""`Sandbox`: where commands may write, what they may not read, and whom they may reach."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief

_DOMAIN = re.compile(r"(\*\.(?=.*\.)|(?=.*\.)|(?=localhost))[a-z0-9-]+(\.[a-z0-9-]+)*(:\d{1,5})?")
_MOST_ENTRIES = 200


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """Limits on the commands of a run, a session or a `ShellRunner`, for the `sandbox` option.

    Commands can write only in `cwd` and in a temporary folder of their own, and never to git's
    config or hooks. They have no network, and their environment has no key or token of Claude or
    GitHub. It needs Linux and bubblewrap. Relative paths start at `cwd`.

    Attributes:
        writable: More folders in which commands may write. One that is missing is made.
        hidden: Files and folders that neither commands nor Claude's file tools may read. The usual
            places for keys, such as `~/.ssh`, are always hidden.
        domains: The hosts that Claude's Bash tool may reach, such as "pypi.org" or "*.example.com".
            `setup`, `verify` and a `ShellRunner` never have a network.
    """

    writable: Sequence[StrPath] = ()
    hidden: Sequence[StrPath] = ()
    domains: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, parse in (("writable", _path), ("hidden", _path), ("domains", _domain)):
            entries = getattr(self, name)
            check_type(name, entries, Sequence[str] if name == "domains" else Sequence[StrPath])
            if len(entries) > _MOST_ENTRIES:
                raise InvalidInput(f"{name} is over the limit of {_MOST_ENTRIES}. Name fewer.")
            object.__setattr__(self, name, tuple(parse(name, entry) for entry in entries))


def chosen_sandbox(_option: str, given: bool | Sandbox) -> Sandbox | None:
    """Parse an option in which True stands for `Sandbox()`."""
    return Sandbox() if given is True else given or None


def _path(name: str, given: StrPath) -> str:
    path = os.fspath(given)
    if not (path.strip() and path.isprintable()) or os.path.expanduser(path).startswith("~"):
        raise InvalidInput(f"{name} has {brief(path)}, which is not a path. Correct it.")
    # Taken for a name, it would leave what was meant in plain view.
    if re.search(r"[*?$]", path):
        raise InvalidInput(
            f"{name} has {brief(path)}, and takes no pattern or variable. Name each file or folder."
        )
    return path


def _domain(name: str, given: str) -> str:
    if len(given) > 260 or not _DOMAIN.fullmatch(domain := given.strip().lower()):
        raise InvalidInput(
            f"{name} has {brief(given)}, which is not a host. Write it as 'example.com', "
            "'*.example.com' or 'example.com:8080', with no scheme or path."
        )
    return domain
