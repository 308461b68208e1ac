"""MCP servers' entries: making sure that the CLI will not pass over one."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from claude_orchestrator.checking import fits, json_text
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief

_MAX_SERVER_BYTES = 1_000_000
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TYPES = {
    **dict.fromkeys(("type", "command", "url"), str),
    **dict.fromkeys(("env", "headers"), dict[str, str]),
    "args": list[str],
}


def server_entries(option: str, servers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Parse `mcp_servers`: check each name and each entry."""
    for name in servers:
        if not _PLAIN_NAME.fullmatch(name):
            raise InvalidInput(
                f"{option}[{brief(name)}] needs a name of letters, digits, '_' and '-'."
            )
    return {name: checked_entry(f"{option}[{name!r}]", entry) for name, entry in servers.items()}


def checked_entry(where: str, given: object) -> dict[str, Any]:
    if not (isinstance(given, Mapping) and ("command" in given or "url" in given)):
        raise InvalidInput(f"{where} needs a 'command' or a 'url', as in .mcp.json.")
    entry: dict[str, Any] = json.loads(json_text(where, given, _MAX_SERVER_BYTES))
    for key in entry.keys() & _TYPES.keys():
        if not fits(entry[key], _TYPES[key]):
            raise InvalidInput(
                f"{where} has a wrong {key!r}. Give only text there, as in .mcp.json."
            )
    if "command" not in entry:
        entry.setdefault("type", "http")
    return entry


def check_expandable(servers: Mapping[str, Any], env: Mapping[str, str]) -> None:
    """The CLI would hand a server the text `${NAME}` in place of a variable that is not set."""
    for name, entry in servers.items():
        used = _VARIABLE.findall(json.dumps([entry.get(key) for key in _TYPES]))
        for variable in (v for v in used if v not in env):
            raise InvalidInput(
                f"The MCP server {name!r} uses ${{{variable}}}, which is not set. Set it, pass it "
                f"in `env`, or give a default: ${{{variable}:-default}}."
            )
