"""Making trees, commits, branches and bundles, with no identity and no use of the user's index."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs import store
from claude_orchestrator.workspace.git import Git, find_root, nul_joined

UNCOMMITTED_SUBJECT = "Uncommitted work in the checkout when the run began"
_NAME, _EMAIL = "claude-orchestrator", "claude-orchestrator@localhost"


class Entry(NamedTuple):
    """One side of a difference between trees."""

    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        return self.mode not in ("000000", "160000")


def required_root(cwd: Path) -> Path:
    root = find_root(cwd)
    if root is None:
        raise GitError(
            f"{cwd} is not in a git repository, and a worktree needs one. Run `git init` there, "
            "or work in the folder itself with worktree=False."
        )
    return root


def starting_commit(root: Path, base: str | None) -> str:
    """The commit that `base` names, or else one that holds the checkout as it is."""
    git = Git(root)
    if base is not None:
        if commit := git.commit_of(base):
            return commit
        raise GitError(f"base={base!r} names no commit in {root}. Check the name, or fetch it.")
    head = git.commit_of("HEAD")
    with store.storing(root), tempfile.TemporaryDirectory() as scratch:
        index = root / git.text("rev-parse", "--git-path", "index")
        if index.exists():
            # The index's own time tells git which files it must look at again.
            shutil.copy2(index, f"{scratch}/index")
        inside = store.home().is_relative_to(root)
        left_out = [str(store.home().relative_to(root))] if inside else []
        tree = tree_of_files(git.using(GIT_INDEX_FILE=f"{scratch}/index"), left_out)
    if head and tree == git.text("rev-parse", f"{head}^{{tree}}"):
        return head
    return commit_tree(git, tree, head, UNCOMMITTED_SUBJECT)


def tree_of_files(git: Git, left_out: Collection[str] = (), also: Collection[str] = ()) -> str:
    """Bring git's index up to date with the files, and write it as a tree.

    New nested repositories and all at or below `left_out` are passed over. Paths in `also` are
    added even if git ignores them.
    """
    listed = git.fields("ls-files", "-z", "--modified", "--others", "--exclude-standard")
    prefixes = tuple(f"{path.removesuffix('/')}/" for path in left_out)
    paths = {p for p in listed if not p.endswith("/") and not f"{p}/".startswith(prefixes)}
    # What a file or folder has replaced must leave the index before the new thing can enter.
    gone = {path for path in paths if _is_gone(git.folder, path)}
    for action, chosen in (("--force-remove", gone), ("--add", {*paths, *also} - gone)):
        if chosen:
            arguments = (action, "--remove", "--replace", "-z", "--stdin")
            git.run("update-index", *arguments, stdin=nul_joined(sorted(chosen)))
    return git.text("write-tree")


def _is_gone(root: Path, path: str) -> bool:
    where = root / path
    if Path(os.path.realpath(where.parent)) != root.resolve() / Path(path).parent:
        return True
    return not (where.is_symlink() or where.is_file() or (where / ".git").exists())


def differences(git: Git, old: str, new: str) -> dict[str, tuple[Entry, Entry]]:
    fields = git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
    found = {}
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = facts[1:].split()
        found[path] = (Entry(old_mode, old_blob), Entry(new_mode, new_blob))
    return found


def commit_tree(git: Git, tree: str, parent: str | None, message: str) -> str:
    if git.attempt("var", "GIT_AUTHOR_IDENT").returncode:
        git = git.using(GIT_AUTHOR_NAME=_NAME, GIT_AUTHOR_EMAIL=_EMAIL)
    if git.attempt("var", "GIT_COMMITTER_IDENT").returncode:
        git = git.using(GIT_COMMITTER_NAME=_NAME, GIT_COMMITTER_EMAIL=_EMAIL)
    parents = ["-p", parent] if parent else []
    text = message.replace("\0", "").rstrip() + "\n"
    return git.text(
        "commit-tree", "--no-gpg-sign", *parents, tree, stdin=text.encode(errors="replace")
    )


def ref_word(text: str, unique: str) -> str:
    """One part of a branch name: readable, valid whatever `text` is, and distinct for `unique`."""
    slug = re.sub(r"[^a-z0-9]+", "-", text[:200].lower()).strip("-")[:40].rstrip("-")
    suffix = hashlib.sha256(unique.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{slug}-{suffix}" if slug else suffix


def branch_tip(root: Path, branch: str) -> str | None:
    return Git(root).commit_of(f"refs/heads/{branch}")


def is_checked_out(root: Path, branch: str) -> bool:
    holder = Git(root).text("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
    return bool(holder)


def delete_branch(root: Path, branch: str) -> None:
    if is_checked_out(root, branch):
        raise GitError(f"{branch} is checked out. Switch to another branch, then discard it.")
    Git(root).run("update-ref", "-d", f"refs/heads/{branch}")


class Bundle(NamedTuple):
    """One ref and its commits. `shallow` lists where a shallow clone's history is cut off."""

    ref: str
    data: bytes
    shallow: bytes


def make_bundle(root: Path, ref: str, since: str | None = None) -> Bundle:
    """`since` is a commit that the other side already has."""
    git = Git(root)
    data = git.run("bundle", "create", "--quiet", "-", ref, *([f"^{since}"] if since else []))
    cut = root / git.text("rev-parse", "--git-path", "shallow")
    return Bundle(ref, data, cut.read_bytes() if cut.exists() and not since else b"")


def receive_bundle(root: Path, bundle: Bundle) -> None:
    """Add the commits and the ref to the repository at `root`, which is made if there is none."""
    git = Git(root)
    if not (root / ".git").exists():
        root.mkdir(parents=True, exist_ok=True)
        git.run("init", "--template=")
    if bundle.shallow:
        (root / ".git/shallow").write_bytes(bundle.shallow)
    with tempfile.NamedTemporaryFile() as file:
        file.write(bundle.data)
        file.flush()
        commit = git.text("bundle", "unbundle", file.name).split()[0]
    git.run("update-ref", bundle.ref, commit)
