"""Where a job has taken its worktree's HEAD, and what that means for its commit."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from claude_orchestrator.workspace.commits import UNCOMMITTED_SUBJECT, differences
from claude_orchestrator.workspace.git import Git, as_lines
from claude_orchestrator.workspace.history import refs_of


def merged_commits(git: Git, gitdir: Path, start: str, known: Iterable[str]) -> list[str]:
    """What the job merged or moved on to. `known` are the tips of the refs before the work."""
    refs, found = refs_of(git), _commits_in(gitdir / "MERGE_HEAD")
    if (head := refs.get("HEAD", start)) != start:
        fetched = [tip for name, tip in refs.items() if name.startswith("refs/remotes/")]
        others = {start, *known, *fetched, *_commits_in(gitdir / "FETCH_HEAD")}
        listing = ("rev-list", "--first-parent", "--parents", "--ignore-missing", "--stdin")
        said = git.text(*listing, stdin=as_lines([head, *(f"^{tip}" for tip in others)]))
        parents_of_own = [line.split()[1:] for line in said.splitlines()]
        found += [parent for parents in parents_of_own for parent in parents[1:]]
        found += parents_of_own[-1][:1] if parents_of_own else [head]
    if not (found := list(set(found) - {start})):
        return []
    return sorted(set(git.text("merge-base", "--independent", start, *found).split()) - {start})


def with_whole_history(git: Git, gitdir: Path, theirs: Git, commits: list[str]) -> list[str]:
    """Less those that a shallow fetch brought: their missing parents would break a repository."""
    cuts = _commits_in(gitdir / "shallow") if commits else []
    new_cuts = [cut for cut in cuts if not theirs.commit_of(cut)]
    return [c for c in commits if not any(is_ancestor(git, cut, c) for cut in new_cuts)]


def commit_under_uncommitted(git: Git, base: str) -> str | None:
    """The user's own commit, if `base` holds their uncommitted work and HEAD has left it."""
    if not git.commit_of("HEAD") or is_ancestor(git, base, "HEAD"):
        return None
    subject = git.text("rev-list", "--max-count=1", "--format=%s", base).partition("\n")[2]
    return git.commit_of(f"{base}^") if subject == UNCOMMITTED_SUBJECT else None


def uncommitted_paths(git: Git, bases: Iterable[str], onto: str) -> set[str]:
    """The files in which these commits hold uncommitted work of the user's that `onto` lacks."""
    listing = ("rev-list", "--parents", "--fixed-strings", f"--grep={UNCOMMITTED_SUBJECT}")
    paths: set[str] = set()
    for line in git.text(*listing, "--stdin", stdin=as_lines([*bases, f"^{onto}"])).splitlines():
        commit, *parents = line.split()
        lacking = differences(git, onto, commit).keys()
        paths |= lacking & differences(git, parents[0], commit).keys() if parents else lacking
    return paths


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    return not git.attempt("merge-base", "--is-ancestor", older, newer).returncode


def _commits_in(file: Path) -> list[str]:
    lines = file.read_bytes().splitlines() if file.exists() else []
    return [line.split()[0].decode() for line in lines if line.strip()]
