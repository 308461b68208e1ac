"""The `permissions` that a job's CLI is given: the caller's, the user's and the project's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import is_below
from claude_orchestrator.claude.options.tools import READING_TOOLS, WRITING_TOOLS, with_path_tool
from claude_orchestrator.claude.start import path_rules
from claude_orchestrator.claude.start.path_rules import Folders, escaped
from claude_orchestrator.claude.start.settings import (
    BLOCK_FILE_TOOLS,
    BLOCK_READS,
    SettingsFile,
    config_folder,
    home_folder,
    project_settings,
)
from claude_orchestrator.claude.start.spec import CliSpec, asked_in
from claude_orchestrator.workspace.git import workspace_root

# The CLI lets its file tools use these parts of its config folder, with no rule and no question.
_ALWAYS_WRITABLE = ("agent-memory", "jobs", "projects")
_ALWAYS_READABLE = ("agent-memory", "projects/*/*.jsonl", "projects/*/memory", "tasks", "teams")


def permissions(
    spec: CliSpec,
    env: Mapping[str, str],
    user: SettingsFile,
    project: Sequence[SettingsFile],
    *,
    in_sandbox: bool,
) -> tuple[dict[str, Any], list[str]]:
    """The settings, and the spec's `asked_unless_editing`.

    `project` has the files of the workspace. Those of a worktree's checkout restrict too.
    """
    folders, cwd = _folders(spec, env), Path(spec.cwd)
    files = [*project, user]
    if worktree := folders.worktree:
        moved = (f.replace(folder=folders.root / f.folder.relative_to(worktree)) for f in project)
        files = [*moved, *project_settings(folders.cwd), user]

    def restricting(kind: str) -> list[str]:
        # An exception reaches only the rules before it, so the project's come before the user's.
        found = []
        for file in files:
            base = folders.cwd if file.is_users else file.folder
            rules = file.rules(kind, spec.tools)
            found += path_rules.restricting(rules, base, file.folder, folders)
        return found

    deny = path_rules.protecting(spec.protect, worktree or folders.root, cwd)
    deny += restricting("deny")
    deny += path_rules.restricting(spec.disallowed_tools, folders.cwd, folders.cwd, folders)
    for path in map(Path, spec.sandbox.hidden if spec.sandbox else ()):
        deny += [f"Read(/{escaped(path)})", f"Edit(/{escaped(path)})"]
    ask, added = restricting("ask"), [] if spec.load_settings else list(spec.add_dirs)
    allow = path_rules.granting(spec.file_rules, folders.cwd, folders)
    if "permissions" in spec.parts:
        for file in files:
            rules = map(with_path_tool, file.get("permissions.allow", ()))
            allow += path_rules.granting(rules, file.folder, folders)
            named = [] if spec.sandbox else file.get("permissions.additionalDirectories", ())
            added += [os.path.normpath(folders.cwd / os.path.expanduser(path)) for path in named]
    blocks = (BLOCK_READS, *BLOCK_FILE_TOOLS)
    blocked = [key for key in blocks if any(file.get(f"permissions.{key}") for file in files)]
    others: list[str] = []
    if spec.is_confined:
        # Newer CLIs need only these two settings. The rules that follow are for the others.
        blocked += BLOCK_FILE_TOOLS
        working = [cwd, *map(Path, spec.add_dirs)]
        allow, others = _confined(allow, working)
        others = [tool for tool in others if tool not in ask]
        ask += asked_in(spec.permission_mode, others)
        deny += _config_denials(config_folder(env), working, in_sandbox)
        # It also keeps out a CLAUDE.md that is a link to elsewhere, but would cripple a shell.
        blocked += [] if spec.shell or in_sandbox else [BLOCK_READS]
    if spec.sandbox:
        # The CLI would open the sandbox to the host too.
        allow = [rule for rule in allow if not rule.startswith("WebFetch(")]
    found: dict[str, Any] = {"deny": deny, "ask": ask, "allow": allow}
    found = {key: list(dict.fromkeys(rules)) for key, rules in found.items()}
    found |= dict.fromkeys(blocked, True)
    if "disable" in (file.get("permissions.disableAutoMode") for file in files):
        found["disableAutoMode"] = "disable"
    return {**found, "additionalDirectories": added}, others


def _folders(spec: CliSpec, env: Mapping[str, str]) -> Folders:
    cwd, home = Path(spec.cwd), home_folder(env)
    if not (plan := spec.worktree):
        return Folders(root=workspace_root(cwd), cwd=cwd, home=home)
    root = Path(plan.root)
    return Folders(
        root=root, cwd=root / cwd.relative_to(plan.folder), home=home, worktree=plan.folder
    )


def _confined(allow: list[str], working: list[Path]) -> tuple[list[str], list[str]]:
    """The allow rules for these folders only, and the tools that must then go on asking."""
    bare = [rule for rule in allow if rule in WRITING_TOOLS]
    rules = [rule for rule in allow if rule not in (*READING_TOOLS, *WRITING_TOOLS)]
    rules = path_rules.kept_inside(rules, working)
    if not bare:
        return rules, []
    # A rule with a path is about all the writing tools, and one with none is about one.
    has_all = any(rule.startswith("Edit(") for rule in rules)
    rules += [f"Edit(/{escaped(folder)}/**)" for folder in working]
    return rules, [] if has_all else [tool for tool in WRITING_TOOLS if tool not in bare]


def _config_denials(config: Path, working: list[Path], in_sandbox: bool) -> list[str]:
    config = Path(os.path.realpath(config))
    if is_below(config, working):
        return []
    # The sandbox would mount each conversation that a pattern finds, for every command.
    readable = [name for name in _ALWAYS_READABLE if not (in_sandbox and "*" in name)]
    pairs = [*(("Edit", name) for name in _ALWAYS_WRITABLE), *(("Read", name) for name in readable)]
    return [
        f"{tool}(/{escaped(config)}/{name})"
        for tool, name in pairs
        if not any(folder.is_relative_to(config / name) for folder in working)
    ]
