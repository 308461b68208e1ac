"""A git directory for a worktree alone, which borrows the objects of the user's repository.

It starts with a copy of the user's refs, config, hooks and keys. Whatever git then writes stays in
it.
"""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.commits import EMAIL, NAME
from claude_orchestrator.workspace.git import Git, as_lines
from claude_orchestrator.workspace.gitconfig import copy_config
from claude_orchestrator.workspace.stamps import MODIFIED, SIZE, is_folder, walk

OUR_REFS = "refs/claude-orchestrator/"
_UNSHARED_REFS = (OUR_REFS, "refs/bisect/", "refs/rewritten/", "refs/worktree/")
# What git rewrites as it works, or what is too large to copy.
_WORKING_FILES = ("objects", "refs", "packed-refs", "logs", "index", "modules", "lfs")
_NOT_COPIED = (
    *_WORKING_FILES,
    *("annex", "commondir", "config", "config.worktree", "fsmonitor*", "gc.*", "gitdir", "locked"),
    *("*.lock", "rebase-*", "reftable", "rr-cache", "sequencer", "sharedindex.*", "worktrees"),
)
_MOST_COPIED_FILES, _MOST_COPIED_BYTES = 200, 16 * 1024**2
# From this many objects on, a fetch keeps them as a pack.
_MOST_LOOSE_OBJECTS, _MOST_LOOSE_BYTES = 100, 4 * 1024**2
_OBJECT_COUNT = slice(8, 12)  # In the header of a pack.


def gitdir_in(home: Path) -> Path:
    """Where it goes. Unless it is named `.git`, Claude Code asks before each `git log`."""
    return home / "git/.git"


def create(root: Path, folder: Path, gitdir: Path, start: str) -> None:
    """Make `folder` an empty checkout that sees the repository at `root`."""
    theirs = Git(root)
    asked = ("rev-parse", "--git-common-dir", "--git-dir", "--show-object-format")
    *places, object_format = theirs.text(*asked).split("\n")
    common, private = ((root / place).resolve() for place in places)
    folder.mkdir(parents=True)
    gitdir.parent.mkdir()
    flags = ("--template=", f"--object-format={object_format}", f"--separate-git-dir={gitdir}")
    Git(folder, GIT_DEFAULT_REF_FORMAT="files").run("init", "--quiet", *flags)
    (gitdir / "objects/info/alternates").write_bytes(as_lines([str(common / "objects")]))
    ours = Git(folder)
    _copy_refs(theirs, ours, gitdir, start)
    _copy_small_files(common, gitdir)
    if private != common:
        (gitdir / "info/sparse-checkout").unlink(missing_ok=True)
        _copy_small_files(private, gitdir)
    copy_config(theirs, ours, common, gitdir)


def release(gitdir: Path, root: Path | None) -> None:
    """Let the user's `git gc` have what was borrowed. `root` serves if `gitdir` is gone."""
    if repository := _lender(gitdir) or root:
        with contextlib.suppress(GitError):
            git = Git(repository, "safe.bareRepository=all")
            git.attempt("update-ref", "-d", _holding_ref(gitdir))


def drop_refs(git: Git, prefix: str) -> None:
    if refs := git.text("for-each-ref", "--format=%(refname)", prefix).split():
        git.run("update-ref", "--stdin", stdin=as_lines(f"delete {ref}" for ref in refs))


def send_back(gitdir: Path, root: Path, commit: str, parents: Sequence[str]) -> None:
    """Copy the commit to the user's repository."""
    # Only protocol 2 gives out a commit that no ref names.
    settings = ("protocol.version=2", "protocol.file.allow=always", "fetch.fsckObjects=false")
    git = Git(root, *settings, "fetch.writeCommitGraph=false", GIT_REF_PARANOIA="0")
    # On this look a partial clone gets a parent from its remote, which has the blobs that we lack.
    shared = [f"--negotiation-tip={parent}" for parent in parents if git.commit_of(parent)]
    # A fetch reads every branch, and each task of a batch adds one.
    if shared and len(parents) == 1 and (pack := _small_pack(gitdir, commit, parents[0])):
        git.run("unpack-objects", "-q", stdin=pack)
        if not git.attempt("rev-list", "--objects", "--quiet", commit, f"^{parents[0]}").returncode:
            return  # It is whole, as a fetch would have checked.
    flags = "--quiet --no-tags --no-prune --no-write-fetch-head --no-recurse-submodules"
    git.using(GIT_ALLOW_PROTOCOL="file").run("fetch", *flags.split(), *shared, gitdir, commit)


def send_large_files(gitdir: Path) -> None:
    """Copy what Git LFS has stored for the job's commits and stashes."""
    if lender := _lender(gitdir):
        for file in gitdir.glob("lfs/objects/*/*/*"):
            if not (target := lender / file.relative_to(gitdir)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copy(file, target.with_name(f".{os.urandom(8).hex()}")), target)


def move_into(gitdir: Path, folder: Path) -> None:
    """Make it the `.git` of the folder, which has a `.git` file that stands for it."""
    Git(Path("/")).attempt("config", f"--file={gitdir}/config", "--unset", "core.worktree")
    (folder / ".git").unlink()
    gitdir.rename(folder / ".git")


def fingerprint(gitdir: Path) -> str:
    """A digest that changes with the config, the hooks or an open merge, and not with commits."""
    passing = (*_WORKING_FILES, "HEAD", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG")
    stamps, _ = walk(gitdir, [""], passing, lambda _: True)
    files = sorted((p, s[SIZE], s[MODIFIED]) for p, s in stamps.items() if not is_folder(s))
    return hashlib.sha256(repr(files).encode()).hexdigest()


def _small_pack(gitdir: Path, commit: str, parent: str) -> bytes | None:
    """What the commit adds to its parent, if that is little enough to be kept as loose objects."""
    git, between = Git(gitdir, GIT_DIR=gitdir), as_lines([commit, f"^{parent}"])
    size = git.text("rev-list", "--objects", "--disk-usage", "--stdin", stdin=between)
    if int(size) > _MOST_LOOSE_BYTES:
        return None
    pack = git.run("pack-objects", "--revs", "--stdout", "--quiet", stdin=between)
    return pack if int.from_bytes(pack[_OBJECT_COUNT]) < _MOST_LOOSE_OBJECTS else None


def _lender(gitdir: Path) -> Path | None:
    with contextlib.suppress(OSError, IndexError):
        borrowed = (gitdir / "objects/info/alternates").read_bytes().splitlines()[0]
        return Path(os.fsdecode(borrowed)).parent
    return None


def _holding_ref(gitdir: Path) -> str:
    return f"{OUR_REFS}worktrees/{ref_word(gitdir.parents[1].name, str(gitdir))}"


def _copy_refs(theirs: Git, ours: Git, gitdir: Path, start: str) -> None:
    listed = theirs.text("for-each-ref", "--format=%(objectname) %(refname) %(symref)")
    refs = [line.split(" ") for line in listed.split("\n") if line]
    refs = [r for r in refs if r[1] != "refs/stash" and not r[1].startswith(_UNSHARED_REFS)]
    # A branch may point at a tag, or at nothing.
    branches = [ref for ref in refs if ref[1].startswith(("refs/heads/", "refs/remotes/"))]
    asked = as_lines(f"{tip}^{{commit}}" for tip, _, _ in branches)
    peeled = theirs.text("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    broken = {ref[1] for ref, said in zip(branches, peeled, strict=True) if " " in said}
    refs, tips = [r for r in refs if r[1] not in broken], {s for s in peeled if " " not in s}
    _hold(theirs, _holding_ref(gitdir), start, tips - {start})
    # One file, however many refs there are. `git update-ref` would write one for each.
    packed = (f"{tip} {name}" for tip, name, target in refs if not target)
    (gitdir / "packed-refs").write_bytes(as_lines(packed))
    for _, name, target in refs:
        if target:
            ours.run("symbolic-ref", name, target)


def _hold(git: Git, ref: str, start: str, others: Iterable[str]) -> None:
    """Keep the commits from the user's `git gc`, even if they delete or rewrite their branches."""
    commit, signature = start, f"{NAME} <{EMAIL}> {int(time.time())} +0000"
    if parents := sorted(others):
        # There may be more parents than a command line can hold.
        lines = [f"tree {git.text('rev-parse', f'{start}^{{tree}}')}"]
        lines += [f"parent {parent}" for parent in (start, *parents)]
        lines += [f"author {signature}", f"committer {signature}", ""]
        lines += ["Keep what a running job has borrowed"]
        commit = git.text("hash-object", "-w", "-t", "commit", "--stdin", stdin=as_lines(lines))
    git.run("update-ref", ref, commit)


def _copy_small_files(source: Path, gitdir: Path) -> None:
    """Hooks, `info`, `shallow`, and whatever other tools keep there, such as a filter's keys."""
    for path in source.iterdir():
        is_state = path.name.isupper() or any(fnmatch.fnmatch(path.name, n) for n in _NOT_COPIED)
        if is_state or not os.access(path, os.R_OK) or os.path.lexists(path / ".git"):
            continue
        target = gitdir / path.name
        # A tool's own file may vanish meanwhile, or be a socket. Links are copied as files, so that
        # nothing is written through them.
        with contextlib.suppress(FileNotFoundError, FileExistsError, shutil.Error):
            if target.is_symlink() or not (path.name in ("hooks", "info") or _is_small(path)):
                target.symlink_to(path)
            elif path.is_dir():
                shutil.copytree(path, target, dirs_exist_ok=True)
            elif path.is_file():
                shutil.copy2(path, target)


def _is_small(path: Path) -> bool:
    size = path.stat().st_size
    for number, inner in enumerate(path.rglob("*")):
        size += inner.lstat().st_size
        if number > _MOST_COPIED_FILES:
            return False
    return size <= _MOST_COPIED_BYTES
