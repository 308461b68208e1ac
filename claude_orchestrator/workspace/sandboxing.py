"""What a `Sandbox` comes to in one workspace: its folders, its git files and its secrets."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from claude_orchestrator.checking import StrPath, is_below
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs.bubblewrap import SandboxSpec
from claude_orchestrator.tokens import secret_names
from claude_orchestrator.workspace.git import Git, find_root, git_directories
from claude_orchestrator.workspace.gitconfig import settings_of
from claude_orchestrator.workspace.spec import WorktreePlan

if TYPE_CHECKING:
    from claude_orchestrator.sandbox import Sandbox

# Each CLI writes its state anew several times as it starts.
_STATE_OF_CLAUDE = ("/.claude.json", "/.config.json")
_KEYS_OF_CLAUDE = [".config.json", ".credentials.json", "backups", "settings.json"]
_KEYS_AT_HOME = """.aws .azure .cargo/credentials.toml .claude.json .config/anthropic .config/gcloud
.config/gh .config/git/credentials .docker/config.json .git-credentials .gnupg .kube
.local/share/keyrings .netrc .npmrc .password-store .pypirc .ssh"""
# Each variable moves some of those.
_KEYS_BY_VARIABLE = {
    "AWS_SHARED_CREDENTIALS_FILE": [""],
    "CLAUDE_CONFIG_DIR": [".claude.json", *_KEYS_OF_CLAUDE],
    "GH_CONFIG_DIR": [""],
    "GNUPGHOME": [""],
    "GOOGLE_APPLICATION_CREDENTIALS": [""],
    "XDG_CONFIG_HOME": ["anthropic", "gcloud", "gh", "git/credentials"],
}
_RUN_OUTSIDE = ("bash", "bwrap", "gh", "git", "rg", "sh", "socat")
_OF_TOOLS = (".claude", ".mcp.json")
_OF_EDITORS = (".idea", ".vscode")
# With one of these in its directory, git reads another config.
_REDIRECTING = ("commondir", "config.worktree")


def sandbox_in(
    sandbox: Sandbox,
    cwd: Path,
    env: Mapping[str, str],
    worktree: WorktreePlan | None = None,
    add_dirs: Sequence[Path] = (),
) -> SandboxSpec:
    """`cwd` is the caller's folder. A worktree's git directory is for `with_git` to add."""

    def in_workspace(path: Path) -> Path:
        if worktree and path.is_relative_to(worktree.root):
            return worktree.folder / path.relative_to(worktree.root)
        return path

    named = [resolved(path, cwd) for path in sandbox.hidden]
    keys = _key_files(env)
    hidden = [*map(str, (*named, *map(in_workspace, named))), *keys]
    folder, writable = in_workspace(cwd), [*add_dirs]
    for given in sandbox.writable:
        path = resolved(given, cwd)
        writable.append(path if os.path.isabs(os.path.expanduser(given)) else in_workspace(path))
    for path in (folder, *writable):
        if path == Path("/"):
            raise InvalidInput("With '/' writable, the sandbox protects nothing. Name a folder.")
        if is_below(path, hidden):
            raise InvalidInput(
                f"Commands are to write in {path}, and the sandbox hides it. Hide only folders "
                "that do not hold it."
            )
    outside = [path for path in writable if not path.is_relative_to(folder)]
    places = list(map(str, (folder, *outside)))
    on_path = [Path(os.path.realpath(p)) for p in os.get_exec_path(env) if os.path.isabs(p)]
    on_path = [path for path in {*on_path, *map(in_workspace, on_path)} if is_below(path, places)]
    return SandboxSpec(
        writable=places,
        programs=sorted(str(path / name) for path in on_path for name in _RUN_OUTSIDE),
        hidden=list(dict.fromkeys(hidden)),
        often_replaced=[
            p for p in keys if p.endswith(_STATE_OF_CLAUDE) and resolved(p, cwd) not in named
        ],
        domains=sandbox.domains,
        # This process, its keepers and `landlock.py` go on importing from there.
        read_only=sorted(p for p in {sys.prefix, sys.base_prefix} if is_below(p, [cwd, *outside])),
        of_tools=[str(folder / name) for name in _OF_TOOLS],
        withheld=secret_names(env),
    )


def with_git(sandbox: SandboxSpec, cwd: Path) -> SandboxSpec:
    """Once the workspace exists: let commands commit, but change nothing by which git runs code."""
    _make_folders(sandbox.writable)
    # The CLI can guard a missing file too, if it may put a placeholder there.
    programs = [path for path in sandbox.programs if os.path.isdir(os.path.dirname(path))]
    sandbox = sandbox.replace(
        read_only=[*sandbox.read_only, *programs],
        absent=[path for path in sandbox.programs if not os.path.lexists(path)],
    )
    if (root := find_root(cwd)) is None:
        return sandbox
    common, own = git_directories(root)
    hooks, named = [common / "hooks"], [common / "config"]
    for _, file, key, value in settings_of(Git(root)):
        named.append(root / file)
        if key == "core.hookspath":
            hooks.append(root / os.path.expanduser(value))
        elif key.startswith("include") and key.endswith(".path"):
            named.append((root / file).parent / os.path.expanduser(value))
    modules = list(_submodule_directories(own))
    hooks += [module / "hooks" for module in modules]
    named += [module / "config" for module in modules]
    named += [git_dir / name for git_dir in (common, own, *modules) for name in _REDIRECTING]
    others = [path for path in common.glob("worktrees/*") if path != own]
    kept = [*hooks, *others, common / "objects/info/alternates", *(cwd / n for n in _OF_EDITORS)]
    kept += [common / "modules"] if common != own else []
    kept += [root / ".git"] if (root / ".git").is_file() else []
    writable = [*sandbox.writable, str(common)]
    _make_folders([path for path in hooks if is_below(os.path.realpath(path), writable)])
    guarded = {path for path in map(os.path.realpath, (*named, *kept)) if is_below(path, writable)}
    missing = {p for p in guarded & set(map(os.path.realpath, named)) if not os.path.exists(p)}
    return sandbox.replace(
        writable=writable,
        read_only=[*sandbox.read_only, *sorted(filter(os.path.exists, guarded))],
        absent=[*sandbox.absent, *sorted(missing)],
    )


def resolved(path: StrPath, cwd: Path) -> Path:
    return Path(os.path.realpath(cwd / os.path.expanduser(path)))


def _submodule_directories(git_dir: Path) -> Iterator[Path]:
    for top, subfolders, names in os.walk(git_dir / "modules"):
        if "HEAD" in names:
            yield Path(top)
            subfolders[:] = {"modules"}.intersection(subfolders)


def _key_files(env: Mapping[str, str]) -> list[str]:
    homes = dict.fromkeys(filter(None, (env.get("HOME"), os.path.expanduser("~"))))
    paths = [Path(home, name) for home in homes for name in _KEYS_AT_HOME.split()]
    paths += [Path(home, ".claude", name) for home in homes for name in _KEYS_OF_CLAUDE]
    for variable, names in _KEYS_BY_VARIABLE.items():
        paths += [Path(env[variable], name) for name in names] if env.get(variable) else []
    # Older CLIs keep their file tools only from the path that a rule names, not from a link's end.
    pairs = [(str(path), os.path.realpath(path)) for path in paths if path.is_absolute()]
    return [path for pair in pairs if os.devnull not in pair for path in dict.fromkeys(pair)]


def _make_folders(paths: Sequence[StrPath]) -> None:
    for path in (path for path in paths if not os.path.lexists(path)):
        try:
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                f"The sandbox needs the folder {path}, which cannot be made: {error.strerror}. "
                "Make it, or name another."
            ) from None
