"""The files on which a sandbox mounts: keeping git from seeing that, and clearing up after it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.records import Record
from claude_orchestrator.workspace.git import Git, as_lines, find_root, nul_joined, workspace_root
from claude_orchestrator.workspace.stamps import CHANGED, is_within, stamps_outside_caches

# While a command runs, the CLI mounts something on each of these that is missing.
_IN_CWD = """.bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc
.vscode .zprofile .zshrc"""
_PIN = ".claude-sandbox-noreplace"
_IN_GIT = f"""NOTES_MERGE_WORKTREE branches config.lock config.worktree glab-cli info/{_PIN}
lfs/{_PIN} lfs/tmp/{_PIN} objects/info/{_PIN} objects/info/commit-graphs/{_PIN} remotes worktrees"""
_NOTES = "placeholders.json"


class _Notes(Record):
    """What is to be undone.

    Attributes:
        missing: The paths that may become placeholders, and their folders that are missing too.
        skipped: The hidden files that we have told git's index to pass over.
    """

    missing: list[str]
    skipped: list[str]


def prepare_git(
    spec: CliSpec, hidden: Sequence[str], read_only: Sequence[str], env: Mapping[str, str]
) -> dict[str, str]:
    """Make `git add -A` work in the sandbox. Returns the variables that Bash needs for that."""
    from claude_orchestrator.claude.start.path_rules import escaped
    from claude_orchestrator.workspace.gitconfig import excluded_lines

    cwd, root = Path(spec.cwd), find_root(Path(spec.cwd))
    places = [folder / name for folder in {root or cwd, cwd} for name in _IN_CWD.split()]
    places += [root / ".git" / name for name in _IN_GIT.split()] if root else []
    places += map(Path, (*hidden, *read_only))
    mounted = [place for place in places if not os.path.lexists(place)]
    missing = {
        str(p) for place in mounted for p in (place, *place.parents) if not os.path.lexists(p)
    }
    notes = _Notes(missing=[p for p in missing if Path(p).is_relative_to(root or cwd)], skipped=[])
    if root is None:
        store.write_json(Path(spec.scratch, _NOTES), notes)
        return {}
    unreadable = {str(path.relative_to(root)) for path in map(Path, hidden) if root in path.parents}
    if unreadable:
        # git would take them for deleted, and commit that.
        plain = (line[2:] for line in Git(root).fields("ls-files", "-z", "-v") if line[0] in "Hh")
        notes = notes.replace(skipped=[path for path in plain if is_within(path, unreadable)])
    store.write_json(Path(spec.scratch, _NOTES), notes)
    _mark(root, "--skip-worktree", notes.skipped)
    inner = [
        *unreadable,
        *(str(path.relative_to(root)) for path in mounted if root in path.parents),
    ]
    lines = [*excluded_lines(root), *(f"/{escaped(Path(path))}" for path in inner), "**/.claude/*"]
    (excludes := Path(spec.scratch, "excludes")).write_bytes(as_lines(lines))
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "core.excludesFile",
        f"GIT_CONFIG_VALUE_{count}": str(excludes),
    }


def clear_up_after_bash(spec: CliSpec, *, for_good: bool = True) -> None:
    """Once the CLI has ended. It leaves some empty folders, and if it is killed, empty files."""
    if spec.sandbox:
        spec.sandbox.set_aside_absent()
        if spec.worktree:
            from claude_orchestrator.workspace.gitdir import gitdir_in

            # After a keeper's death, the stored spec does not name this git directory.
            (gitdir_in(Path(spec.worktree.home)) / "commondir").unlink(missing_ok=True)
    if not (file := Path(spec.scratch, _NOTES)).exists():
        return
    notes, since = store.read_record(file, _Notes), file.stat().st_mtime_ns
    root = workspace_root(Path(spec.cwd))
    # The CLI also makes a `.claude` in each folder that Bash changes to.
    stamps = stamps_outside_caches(root)
    new = [p for p, s in stamps.items() if ".claude" in p.split("/") and s[CHANGED] >= since]
    for path in sorted([*(root / path for path in new), *map(Path, notes.missing)], reverse=True):
        with contextlib.suppress(OSError):
            status = path.lstat()
            is_placeholder = status.st_size == 0 and status.st_mode == stat.S_IFREG | 0o444
            is_of_git = path.parent.name == ".git" and status.st_size == 0
            path.unlink() if is_placeholder or is_of_git else path.rmdir()
    if for_good and notes.skipped:
        with contextlib.suppress(OrchestratorError, programs.ProgramStopped), programs.patiently():
            # git refuses a path that has left the index meanwhile.
            known = set(Git(root).fields("ls-files", "-z")).intersection(notes.skipped)
            _mark(root, "--no-skip-worktree", known)


def _mark(root: Path, flag: str, paths: Collection[str]) -> None:
    if paths:
        Git(root).run("update-index", flag, "-z", "--stdin", stdin=nul_joined(paths))
