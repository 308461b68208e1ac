"""The settings of the CLI's own sandbox, which confines its Bash."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.claude.start.settings import SettingsFile, config_folder
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.jobs.bubblewrap import SandboxSpec, is_below

_PROGRAMS = ("bwrapPath", "ripgrep", "socatPath")
_RESTRICTING = {"filesystem": ("denyRead", "denyWrite"), "network": ("deniedDomains",)}


def is_asked_for(spec: CliSpec, files: Sequence[SettingsFile]) -> bool:
    if spec.sandbox:
        return spec.has_bash
    return spec.shell and any(file.get("sandbox.enabled") for file in files)


def sandbox_settings(
    spec: CliSpec, around: SandboxSpec, files: Sequence[SettingsFile], env: Mapping[str, str]
) -> dict[str, Any]:
    """The caller's sandbox, or else the first that a file switches on. The rest can only narrow it.

    `around` has the folders that commands write in, git's included.
    """
    block: dict[str, Any] = {}
    if spec.sandbox:
        network = {"strictAllowlist": True, "allowedDomains": list(spec.sandbox.domains)}
        block = {"allowUnsandboxedCommands": False, "network": network}
    else:
        first = next(file for file in files if file.get("sandbox.enabled"))
        own = _with_whole_paths(first).items()
        block = {key: value for key, value in own if first.is_users or key not in _PROGRAMS}

    def extend(group: str, key: str, items: Sequence[Any]) -> None:
        known = block.get(group) or {}
        block[group] = {**known, key: [*(known.get(key) or ()), *items]}

    for other in map(_with_whole_paths, files):
        for group, keys in _RESTRICTING.items():
            for key in keys:
                extend(group, key, (other.get(group) or {}).get(key) or ())
        for key in ("envVars", "files"):
            entries = (other.get("credentials") or {}).get(key) or ()
            extend("credentials", key, [e for e in entries if e.get("mode") == "deny"])
    # The CLI would let commands write in these by itself.
    shared = [Path("/tmp/claude"), config_folder(env) / "debug", Path.home() / ".npm/_logs"]
    closed = [str(p) for p in shared if spec.sandbox and not is_below(p, around.writable)]
    extend("filesystem", "allowWrite", around.writable)
    extend("filesystem", "denyWrite", [*around.read_only, *closed, str(spec.config_root)])
    extend("filesystem", "denyRead", around.hidden)
    extend("credentials", "envVars", [{"name": name, "mode": "deny"} for name in around.withheld])
    return {**block, "enabled": True, "failIfUnavailable": True, "autoAllowBashIfSandboxed": False}


def _with_whole_paths(file: SettingsFile) -> dict[str, Any]:
    """The file's sandbox. A relative path starts at the file's folder, which ours is not."""

    def whole(path: str) -> str:
        return path if path.startswith(("/", "~")) else os.path.normpath(file.folder / path)

    block = dict(file.get("sandbox", {}))
    block["filesystem"] = {
        key: list(map(whole, value)) if key.endswith(("Read", "Write")) and value else value
        for key, value in file.get("sandbox.filesystem", {}).items()
    }
    if entries := file.get("sandbox.credentials.files"):
        files = [{**entry, "path": whole(str(entry.get("path")))} for entry in entries]
        block["credentials"] = {**block["credentials"], "files": files}
    return block
