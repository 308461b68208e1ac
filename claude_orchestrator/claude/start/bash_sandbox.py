"""The settings of the CLI's own sandbox, which confines its Bash."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import is_below
from claude_orchestrator.claude.start.path_rules import as_ignore_lines, escaped, plain_paths
from claude_orchestrator.claude.start.settings import SettingsFile, config_folder, no_other_servers
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.claude.stream import protocol
from claude_orchestrator.claude.stream.turn import check_sandbox_is_on
from claude_orchestrator.jobs.bubblewrap import SandboxSpec
from claude_orchestrator.jobs.programs import run_program
from claude_orchestrator.text import parse_line
from claude_orchestrator.workspace.git import workspace_root
from claude_orchestrator.workspace.patterns import Patterns
from claude_orchestrator.workspace.stamps import is_folder, stamps_outside_caches

_PROGRAMS = ("bwrapPath", "ripgrep", "socatPath")
# Any part of a server's entry may be a token.
_KEY_IN_STATE = re.compile(rb'"primaryApiKey"|"mcpServers"\s*:\s*\{\s*"')
_RESTRICTING = {"filesystem": ("denyRead", "denyWrite"), "network": ("deniedDomains",)}


def is_asked_for(spec: CliSpec, files: Sequence[SettingsFile]) -> bool:
    if spec.sandbox:
        return "Bash" in spec.tools
    return spec.shell and any(file.get("sandbox.enabled") for file in files)


def check_not_switched_off(spec: CliSpec, env: Mapping[str, str]) -> None:
    """A CLI on a terminal cannot be asked about its settings, so a second one is."""
    argv = [spec.argv[0], *protocol.STREAM_FLAGS, "--restricted", *no_other_servers()]
    argv.append('--settings={"sandbox":{"enabled":true}}')
    said = run_program(
        argv, cwd=spec.config_root, env=env, stdin=protocol.request_line("settings", "get_settings")
    ).stdout
    for event in map(parse_line, said.splitlines()):
        match event:
            case {"type": "control_response", "response": {"response": dict(settings)}}:
                check_sandbox_is_on(settings)


def sandbox_settings(
    spec: CliSpec, around: SandboxSpec, files: Sequence[SettingsFile], env: Mapping[str, str]
) -> dict[str, Any]:
    """The caller's sandbox, or else the first that a file switches on. The rest can only narrow it.

    `around` has the folders that commands write in, git's included.
    """
    block: dict[str, Any]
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


def leave_to_landlock(values: dict[str, Any], files: Sequence[str]) -> None:
    """Take from the settings what makes the CLI mount on these state files.

    The file tools need no rule, since a sandbox holds them to the working folders.
    A file that holds a key keeps its mount, since managed settings can replace our shell prefix.
    """
    hidden, rules = values["sandbox"]["filesystem"], values["permissions"]
    for file in files:
        with contextlib.suppress(OSError):
            if _KEY_IN_STATE.search(Path(file).read_bytes()):
                continue
        hidden["denyRead"] = [path for path in hidden["denyRead"] if path != file]
        rules["deny"] = [rule for rule in rules["deny"] if rule != f"Read(/{escaped(Path(file))})"]


def closed_paths(
    block: Mapping[str, Any], denied: Sequence[str], cwd: Path
) -> tuple[list[str], list[str]]:
    """What the CLI keeps its Bash from reading, and from writing, by that sandbox and the rules."""
    root = workspace_root(cwd)
    named = [*block["filesystem"]["denyRead"], *(e["path"] for e in block["credentials"]["files"])]
    reads = [rule for rule in denied if rule.startswith("Read(")]
    reads += [f"Read(/{os.path.expanduser(path)})" for path in named if "*" in path]
    hidden = [os.path.expanduser(path) for path in named if "*" not in path]
    hidden += map(str, plain_paths(reads, cwd))
    if lines := as_ignore_lines(reads, root, cwd):
        covered = Patterns(lines, root, root)
        stamps = stamps_outside_caches(root)
        files = [path for path, s in stamps.items() if not is_folder(s) and covered.covers(path)]
        hidden += [str(root / path) for path in files if not is_below(root / path, hidden)]
    read_only = [os.path.expanduser(path) for path in block["filesystem"]["denyWrite"]]
    read_only += map(str, plain_paths([rule for rule in denied if rule.startswith("Edit(")], cwd))
    return list(dict.fromkeys(hidden)), list(dict.fromkeys(read_only))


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
