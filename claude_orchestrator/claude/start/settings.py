"""Reading the CLI's settings files, and choosing what of them a job is given."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import describe, fits
from claude_orchestrator.claude.options.tools import enforceable
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.records import Record
from claude_orchestrator.text import brief
from claude_orchestrator.workspace.git import main_checkout, workspace_root

LOCAL_SETTINGS = ".claude/settings.local.json"
BLOCK_READS = "blockReadsOutsideWorkingDirectories"
BLOCK_FILE_TOOLS = (
    "blockFileToolReadsOutsideWorkingDirectories",
    "blockWritesOutsideWorkingDirectories",
)
# With one of these the CLI loads only the organization's servers, and refuses --strict-mcp-config.
_MANAGED_SERVERS = (
    "/etc/claude-code/managed-mcp.json",
    "/Library/Application Support/ClaudeCode/managed-mcp.json",
)
_MOST_BYTES = 2_000_000
_Texts = list[str]
# Sign-in, provider and model. Some are commands, so they are only ever the user's own.
_OF_THE_USER = {
    **dict.fromkeys(("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport"), str),
    **dict.fromkeys(("gcpAuthRefresh", "otelHeadersHelper", "proxyAuthHelper"), str),
    **dict.fromkeys(("forceLoginMethod", "model", "effortLevel"), str),
    "forceLoginOrgUUID": str | _Texts,
    "modelOverrides": dict[str, str],
    "cleanupPeriodDays": int,
}
# These only inform or restrict, so the project's count too.
_OF_ANYONE = {
    "attribution": bool | dict[str, Any],
    "includeCoAuthoredBy": bool,
    "includeGitInstructions": bool,
    "language": str,
}
# Those of what we read or copy. The CLI is asked about the rest before it gets a prompt.
_TYPES = {
    **_OF_THE_USER,
    **_OF_ANYONE,
    **dict.fromkeys(("env", "hooks", "permissions", "sandbox"), dict[str, Any]),
    **dict.fromkeys(("claudeMdExcludes", "disabledMcpjsonServers"), _Texts),
    **dict.fromkeys(("attribution.commit", "attribution.pr"), str),
    **{f"permissions.{key}": _Texts for key in ("allow", "ask", "deny", "additionalDirectories")},
    **{f"sandbox.{key}": dict[str, Any] for key in ("credentials", "filesystem", "network")},
    **{f"sandbox.credentials.{key}": list[dict[str, Any]] for key in ("envVars", "files")},
    **{f"sandbox.filesystem.{a}{b}": _Texts for a in ("allow", "deny") for b in ("Read", "Write")},
    "sandbox.network.deniedDomains": _Texts,
    **dict.fromkeys(("attribution.sessionUrl", "disableAllHooks", "sandbox.enabled"), bool),
    **{f"permissions.{key}": bool for key in (BLOCK_READS, *BLOCK_FILE_TOOLS)},
}


class SettingsFile(Record):
    """One file, whose values have the right types.

    Attributes:
        folder: The project's folder that it belongs to, or the user's config folder.
    """

    path: Path
    folder: Path
    data: dict[str, Any]
    is_users: bool = False

    def get(self, key: str, default: Any = None) -> Any:
        """The value at a key such as "permissions.deny"."""
        value: Any = self.data
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return default if value is None else value

    def hooks(self) -> dict[str, list[dict[str, Any]]]:
        """Raises for a shape that the CLI would pass over."""
        hooks: dict[str, Any] = self.get("hooks", {})
        for event, groups in hooks.items():
            is_list = fits(groups, list[dict[str, Any]])
            if not (is_list and all(fits(g.get("hooks"), list[dict[str, Any]]) for g in groups)):
                shape = '[{"hooks": [{"type": "command", "command": ...}]}]'
                raise invalid(self.path, f"write hooks.{event} as {shape}.")
        return hooks

    def rules(self, kind: str, tools: Collection[str]) -> list[str]:
        """The deny or ask rules, for a job with these tools. Raises if one would have no effect."""
        try:
            return [enforceable(r.strip(), tools) for r in self.get(f"permissions.{kind}", ())]
        except InvalidInput as error:
            raise invalid(self.path, f"in permissions.{kind}, {error}") from None


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def config_folder(env: Mapping[str, str]) -> Path:
    """Where a CLI with this environment keeps the user's settings and conversations."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or home_folder(env) / ".claude")


def state_file(env: Mapping[str, str]) -> Path:
    """Where it remembers trust, and the user's MCP servers."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or home_folder(env), ".claude.json")


def no_other_servers() -> list[str]:
    """The flags that keep the CLI from starting the user's and the project's MCP servers."""
    return [] if any(map(os.path.exists, _MANAGED_SERVERS)) else ["--strict-mcp-config"]


def project_folders(cwd: Path) -> list[Path]:
    """From the repository's root down to `cwd`."""
    root = workspace_root(cwd)
    return [folder for folder in reversed((cwd, *cwd.parents)) if folder.is_relative_to(root)]


def user_settings(env: Mapping[str, str]) -> SettingsFile:
    folder = config_folder(env)
    return _read(folder / "settings.json", folder).replace(is_users=True)


def project_settings(cwd: Path) -> list[SettingsFile]:
    """Those that exist. Where two have a value, the later one's counts."""
    folders = project_folders(cwd)
    paths = [(f / name, f) for f in folders for name in (".claude/settings.json", LOCAL_SETTINGS)]
    root = folders[0]
    if (root / ".git").is_file() and (root / ".git").read_bytes().count(b"/worktrees/"):
        # The worktrees that git itself links share the main checkout's.
        paths.insert(1, (main_checkout(root) / LOCAL_SETTINGS, root))
    return [file for path, folder in paths if (file := _read(path, folder)).data]


def variables_of(user: SettingsFile) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in user.get("env", {}).items()
        if value is not None
    }


def carried(files: Sequence[SettingsFile]) -> dict[str, Any]:
    """The single values that neither grant anything nor run a project's code."""
    values: dict[str, Any] = {}
    for file in files:
        for key in (*_OF_ANYONE, *(_OF_THE_USER if file.is_users else ())):
            values |= {key: file.get(key)} if file.get(key) is not None else {}
    if isinstance(given := values.get("attribution"), dict):
        values["attribution"] = {key: value for key, value in given.items() if value is not None}
    if values.get("cleanupPeriodDays", 1) < 1:
        del values["cleanupPeriodDays"]
    return values


def listed(files: Sequence[SettingsFile], key: str) -> list[Any]:
    return [item for file in files for item in file.get(key, ())]


def read_object(path: Path, most_bytes: int = _MOST_BYTES) -> dict[str, Any]:
    """A JSON file of the CLI's. To go on without one could drop a guard, or change the account."""
    try:
        # A repository may link the name to a device or a pipe.
        if not os.path.isfile(path):
            return {}
        if path.stat().st_size > most_bytes:
            raise ValueError(f"it is over {most_bytes:,} bytes")
        content = path.read_bytes()
        data = json.loads(content) if content.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe") else {}
        if not isinstance(data, dict):
            raise ValueError("it holds no object")
    except (OSError, ValueError, RecursionError) as error:
        raise invalid(path, f"{error}. Make it one valid JSON object.") from None
    return data


def invalid(path: Path, reason: str) -> InvalidInput:
    return InvalidInput(f"{path} cannot be read as settings: {reason}", code="SETTINGS_INVALID")


def _read(path: Path, folder: Path) -> SettingsFile:
    file = SettingsFile(path=path, folder=folder, data=read_object(path))
    for key, kind in _TYPES.items():
        if (value := file.get(key)) is not None and not fits(value, kind):
            raise invalid(path, f"{key} must be {describe(kind)}, not {brief(value)}. Correct it.")
    return file
