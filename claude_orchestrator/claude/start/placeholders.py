"""The files on which the CLI's sandbox mounts: hiding them from git, and removing them."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from claude_orchestrator.claude.start.path_rules import escaped, plain_paths
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.workspace.git import Git, as_lines, find_root
from claude_orchestrator.workspace.stamps import CACHES, CHANGED, MODE, SIZE, is_folder, walk

# While a command runs, the CLI mounts something on each of these that is missing.
_PLACEHOLDERS = """.bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc
.vscode .zprofile .zshrc"""
_EXCLUDES, _MISSING_FOLDERS = "excludes", "missing-folders.json"


def git_variables(spec: CliSpec, denied: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Settings with which `git add -A` and `git commit` work inside the sandbox."""
    cwd, file, lines = Path(spec.cwd), Path(spec.scratch, _EXCLUDES), []
    file.touch()
    if (root := find_root(cwd)) is None:
        return {}
    named = Git(root).text("config", "--path", "core.excludesFile", ok=(0, 1))
    config = Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or Path.home(), ".config"))
    with contextlib.suppress(OSError):
        lines += os.fsdecode((root / (named or config / "git/ignore")).read_bytes()).splitlines()
    missing = [folder / name for folder in {root, cwd} for name in _PLACEHOLDERS.split()]
    missing = [path for path in (*missing, *plain_paths(denied, cwd)) if not path.exists()]
    unreadable = plain_paths([rule for rule in denied if rule.startswith("Read")], cwd)
    inner = (p.relative_to(root) for p in (*missing, *unreadable) if root in p.parents)
    lines += [*(f"/{escaped(path)}" for path in inner), "**/.claude/*"]
    file.write_bytes(as_lines(lines))
    above = {str(folder) for path in missing for folder in path.parents if not folder.exists()}
    file.with_name(_MISSING_FOLDERS).write_text(json.dumps(list(above)))
    # The keys are hidden, and a worktree's commits end as one of ours.
    values = {
        "core.excludesFile": str(file),
        **({"commit.gpgSign": "false"} if spec.worktree else {}),
    }
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables: dict[str, str] = {}
    for number, (key, value) in enumerate(values.items(), count):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return {**variables, "GIT_CONFIG_COUNT": str(count + len(values))}


def clear_up_after_bash(spec: CliSpec) -> None:
    """Once the CLI has ended. It leaves some empty folders, and if it is killed, empty files."""
    if spec.sandbox:
        spec.sandbox.delete_absent()
        if spec.worktree:
            from claude_orchestrator.workspace.gitdir import gitdir_in

            # After a keeper's death, the stored spec does not name this git directory.
            (gitdir_in(Path(spec.worktree.home)) / "commondir").unlink(missing_ok=True)
    try:
        since = Path(spec.scratch, _EXCLUDES).stat().st_mtime_ns
    except FileNotFoundError:
        return
    missing = []
    with contextlib.suppress(OSError, ValueError):
        missing = json.loads(Path(spec.scratch, _MISSING_FOLDERS).read_text())
    root = find_root(Path(spec.cwd)) or Path(spec.cwd)
    stamps, _ = walk(root, [""], (), lambda folder: os.path.basename(folder) not in CACHES)
    stamps |= walk(root, [".git"], (), lambda _: False)[0]
    for path, stamp in sorted(stamps.items(), reverse=True):
        with contextlib.suppress(OSError):
            if stamp[CHANGED] < since:
                continue
            if not is_folder(stamp):
                if stamp[SIZE] == 0 and stamp[MODE] == stat.S_IFREG | 0o444:
                    (root / path).unlink()
            elif ".claude" in path.split("/") or str(root / path) in missing:
                (root / path).rmdir()
