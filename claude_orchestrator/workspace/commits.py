"""Making commits of folders, with no need of an identity and no change to their own index."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs import store
from claude_orchestrator.workspace.git import Git, as_lines, is_bare, nul_joined
from claude_orchestrator.workspace.history import log
from claude_orchestrator.workspace.patterns import store_in
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.stamps import blocker, is_within
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version

UNCOMMITTED_SUBJECT = "Uncommitted work in the checkout when the run began"
NAME, EMAIL = "claude-orchestrator", "claude-orchestrator@localhost"
ABSENT, SUBMODULE = "000000", "160000"
# With this, git looks at every path, and the index alone says which files are absent on purpose.
NOT_SPARSE = "core.sparseCheckout=false"
_READS_OF_FILES = 3
_DIFF = ("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none")


class Entry(NamedTuple):
    """One side of a difference between trees."""

    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        return self.mode not in (ABSENT, SUBMODULE)


def starting_commit(root: Path, base: str | None) -> str:
    """The commit that `base` names, or else one that holds the checkout as it is."""
    git = Git(root)
    # It fails, and says why, for a repository that git will not work in.
    index = root / git.text("rev-parse", "--git-path", "index")
    if base is not None or is_bare(root):
        if commit := git.commit_of("HEAD" if base is None else base):
            return commit
        raise GitError(f"base={base!r} names no commit in {root}. Check the name, or fetch it.")
    head, left_out = git.commit_of("HEAD"), store_in(root)
    with store.storing(root), tempfile.TemporaryDirectory() as scratch:
        git = git.using(GIT_INDEX_FILE=f"{scratch}/index")
        if index.exists():
            # The index's own time tells git which files it must look at again.
            shutil.copy2(index, f"{scratch}/index")
        elif head:
            git.run("read-tree", head)
        # In any other checkout, the user has hidden those edits on purpose.
        if git.attempt("config", "--type=bool", "core.sparseCheckout").stdout == b"true\n":
            reveal_edits(git, assumed_too=False)
        tree = tree_of_files(git, lambda path: is_within(path, left_out))
    if head and tree == git.text("rev-parse", f"{head}^{{tree}}"):
        return head
    return commit_tree(git, tree, [head] if head else [], UNCOMMITTED_SUBJECT)


def reveal_edits(git: Git, *, assumed_too: bool) -> None:
    """Clear the marks in the index with which git passes over a file that is there."""
    git = git.using(NOT_SPARSE)
    marked = [line for line in git.fields("ls-files", "-z", "-v") if line[0] in "Ssh"]
    skipped = [x[2:] for x in marked if x[0] in "Ss" and os.path.lexists(f"{git.folder}/{x[2:]}")]
    assumed = [line[2:] for line in marked if line[0] in "sh" and assumed_too]
    for flag, paths in (("--no-skip-worktree", skipped), ("--no-assume-unchanged", assumed)):
        if paths:
            git.run("update-index", flag, "-z", "--stdin", stdin=nul_joined(paths))


def tree_of_files(git: Git, is_left_out: Callable[[str], bool] = lambda _: False) -> str:
    """Do what `git add --all` does, less new repositories and what is left out, and write it."""
    git = git.using(NOT_SPARSE)
    # git fails, and stages nothing, if someone deletes or cuts short a file just as it reads it.
    for _ in range(_READS_OF_FILES - 1):
        with contextlib.suppress(GitError):
            return _write_files(git, is_left_out)
    return _write_files(git, is_left_out)


def _write_files(git: Git, is_left_out: Callable[[str], bool]) -> str:
    # `git add` would run `git status` in each inner repository, and with it that one's filters.
    said = git.fields("diff-files", "-z", "--name-status", "--ignore-submodules=dirty")
    changed = dict(zip(said[1::2], said[::2], strict=True))
    gone = {path for path, how in changed.items() if how == "D" or blocker(git.folder, path)}
    for flag, paths in (("--force-remove", gone), ("--remove", changed.keys() - gone)):
        if paths:
            git.run("update-index", "--add", flag, "-z", "--stdin", stdin=nul_joined(paths))
    listed = git.fields("ls-files", "-z", "--others", "--exclude-standard")
    if new := [path for path in listed if not (path.endswith("/") or is_left_out(path))]:
        adding = ("--add", "--remove", "--replace", "-z", "--stdin")
        git.run("update-index", *adding, stdin=nul_joined(new))
    return git.text("write-tree")


def parents_of(git: Git, commit: str) -> list[str]:
    return git.text("rev-parse", f"{commit}^@").split()


def submodules(git: Git) -> list[str]:
    staged = git.fields("ls-files", "-z", "--stage")
    return [line.partition("\t")[2] for line in staged if line.startswith(SUBMODULE)]


def differences(git: Git, old: str, new: str) -> dict[str, tuple[Entry, Entry]]:
    if old == new:
        return {}
    fields = git.fields(*_DIFF, old, new)
    return dict(zip(fields[1::2], map(_sides, fields[::2]), strict=True))


def many_differences(
    git: Git, pairs: Sequence[tuple[str, str]]
) -> list[dict[str, tuple[Entry, Entry]]]:
    """`differences` for each pair of commit ids, with one process for all."""
    asked = as_lines(f"{new} {old}" for old, new in pairs)
    fields = iter(git.fields(*_DIFF, "--always", "--stdin", stdin=asked))
    found: list[dict[str, tuple[Entry, Entry]]] = []
    for facts in fields:
        if facts.startswith(":"):
            found[-1][next(fields)] = _sides(facts)
        else:
            found.append({})
    return found


def _sides(facts: str) -> tuple[Entry, Entry]:
    old_mode, new_mode, old_blob, new_blob, _ = facts[1:].split()
    return Entry(old_mode, old_blob), Entry(new_mode, new_blob)


def stage(git: Git, entries: Mapping[str, Entry]) -> None:
    """Put the entries into the index. Removals sort first, and so make room for the rest."""
    lines = sorted(f"{entry.mode} {entry.blob}\t{path}" for path, entry in entries.items())
    git.run("update-index", "-z", "--replace", "--index-info", stdin=nul_joined(lines))


def tree_with(git: Git, commit: str, entries: Mapping[str, Entry], scratch_in: Path | None) -> str:
    """The commit's tree, with these paths changed."""
    with _index_of(git, commit, scratch_in) as (git, _):
        stage(git, entries)
        return git.text("write-tree")


def merged_tree(
    git: Git, base: str, ours: str, theirs: str, *, with_markers: bool = False
) -> tuple[str, list[str]]:
    """The tree, and the paths that conflict. No checkout is touched.

    Those stay as in `ours`, or `with_markers` are as `git merge` would leave them.
    """
    git = git.using(GIT_DIR=git.text("rev-parse", "--absolute-git-dir"))
    with _index_of(git, ours, None) as (git, scratch):
        (files := scratch / "files").mkdir()
        settings = ("merge.renames=true", "merge.directoryRenames=false")
        # An older git finds the merge drivers through the index, and a newer one must be told.
        git = git.using(*settings, GIT_WORK_TREE=files, GIT_ATTR_SOURCE=ours).inside(files)
        git.run("merge-recursive", base, "--", ours, theirs, ok=(0, 1))
        conflicts: dict[str, Entry] = {}
        for line in git.fields("ls-files", "-z", "--unmerged"):
            facts, _, path = line.partition("\t")
            mode, blob, side = facts.split()
            conflicts.setdefault(path, Entry(ABSENT, "0" * len(blob)))
            if side == "2":
                conflicts[path] = Entry(mode, blob)
        if conflicts:
            stage(git, conflicts)
        if marked := [path for path in conflicts if with_markers and (files / path).is_file()]:
            git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_joined(marked))
        return git.text("write-tree"), sorted(conflicts)


def commit_tree(
    git: Git,
    tree: str,
    parents: Sequence[str],
    message: str,
    identity_of: Git | None = None,
    *,
    signs: bool = False,
) -> str:
    for role in ("AUTHOR", "COMMITTER"):
        name, email = identity(identity_of or git, role)
        git = git.using(**{f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": email})
    flags = [
        "--gpg-sign" if signs else "--no-gpg-sign",
        *(word for parent in parents for word in ("-p", parent)),
    ]
    git = git.using("i18n.commitEncoding=UTF-8")
    return git.text("commit-tree", *flags, tree, stdin=message_bytes(message))


def identity(git: Git, role: str) -> tuple[str, str]:
    """The name and address of the "AUTHOR" or the "COMMITTER": the user's, or else ours."""
    known = re.match(r"(.+) <(.*)> ", os.fsdecode(git.attempt("var", f"GIT_{role}_IDENT").stdout))
    return (known[1], known[2]) if known else (NAME, EMAIL)


def message_bytes(message: str) -> bytes:
    return (message.replace("\0", "").rstrip() + "\n").encode(errors="replace")


def manifest_between(
    git: Git, plan: WorktreePlan, new: str, archive: Archive, *, with_filtered: bool = True
) -> Manifest:
    """The work up to `new`. The files go into the archive, and submodules are only named.

    Unless `with_filtered`, no filter is run, and the files that have one are only named too.
    """
    old, changed = plan.under_base or plan.base, differences(git, plan.base, new)
    if plan.under_base:
        changed = {p: sides for p, sides in differences(git, old, new).items() if p in changed}
    unread = [] if with_filtered else list(_with_attribute(git, "filter", changed))
    for path in unread:
        del changed[path]
    unread += [path for path, sides in changed.items() if SUBMODULE in (e.mode for e in sides)]
    before = _checked_out(git, old, [p for p, (was, _) in changed.items() if was.is_file], archive)
    after = _checked_out(git, new, [p for p, (_, now) in changed.items() if now.is_file], archive)
    edits = [Edit(path, before.get(path), after.get(path)) for path in sorted(changed)]
    real = [edit for edit in edits if edit.before != edit.after]
    commits = log(git, [new], [plan.base], "--first-parent")
    return Manifest(str(git.folder), real, commits, sorted(unread))


def with_merge_driver(git: Git, commit: str, paths: Iterable[str]) -> list[str]:
    with _index_of(git, commit, None) as (git, _):
        return list(_with_attribute(git, "merge", paths, "--cached"))


def in_large_file_storage(git: Git, commit: str, paths: Iterable[str]) -> bool:
    with _index_of(git, commit, None) as (git, _):
        return "lfs" in _with_attribute(git, "filter", paths, "--cached").values()


def _with_attribute(git: Git, name: str, paths: Iterable[str], *flags: str) -> dict[str, str]:
    said = git.fields("check-attr", "-z", "--stdin", *flags, name, stdin=nul_joined(paths))
    values = zip(said[::3], said[2::3], strict=True)
    return {path: value for path, value in values if value != "unspecified"}


def _checked_out(
    git: Git, commit: str, paths: list[str], archive: Archive
) -> dict[str, Version | None]:
    if not paths:
        return {}
    with _index_of(git, commit, archive.folder.parent) as (git, scratch):
        prefix = f"--prefix={scratch}/files/"
        git.run("checkout-index", "-z", "--stdin", prefix, stdin=nul_joined(paths))
        return {path: archive.add_path(scratch / "files" / path) for path in paths}


@contextlib.contextmanager
def _index_of(git: Git, commit: str, scratch_in: Path | None) -> Iterator[tuple[Git, Path]]:
    """git with an index that holds the commit, and the temporary folder that this is in."""
    with tempfile.TemporaryDirectory(dir=scratch_in) as scratch:
        git = git.using(NOT_SPARSE, GIT_INDEX_FILE=f"{scratch}/index")
        git.run("read-tree", commit)
        yield git, Path(scratch)
