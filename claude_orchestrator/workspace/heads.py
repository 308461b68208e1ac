"""Taking HEAD, or a branch, back to where it was before some turns of a conversation."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.errors import Conflict
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.git import Git, git_directories

_REASON = "claude-orchestrator: rewind"
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


class Tip(NamedTuple):
    """A branch's full name, or "" for a detached HEAD, and its commit, or "" if it has none."""

    ref: str
    commit: str


class Move(NamedTuple):
    before: Tip
    after: Tip


def ref_of_head(root: Path) -> str:
    """Each turn asks twice, so git is only run where a plain file does not say."""
    with contextlib.suppress(OSError):
        said = os.fsdecode((root / ".git/HEAD").read_bytes()).strip()
        if not said.endswith("/.invalid"):
            return said.removeprefix("ref: ") if said.startswith("ref: ") else ""
    return Git(root).text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1, 128))


def joined(moves: Sequence[Move], now: Tip) -> Move:
    """The moves, which are given oldest first, as one. Raises if anything else moved it too."""
    is_unbroken = all(a.after == b.before for a, b in itertools.pairwise(moves))
    if now != moves[0].before and not (is_unbroken and moves[-1].after == now):
        name = now.ref.removeprefix("refs/heads/") or "HEAD"
        raise Conflict(
            f"Cannot rewind: the later turns have moved {name}, and so has someone else. Nothing "
            f"was touched. Put it back at {moves[0].before.commit[:12] or 'its start'} yourself, "
            "keeping the commits that you want, and try again."
        )
    return Move(moves[0].before, now)


def head_move(root: Path, moves: Sequence[Move]) -> Move:
    """`joined` for HEAD. Raises unless `take_head_back` can undo it."""
    git = Git(root)
    move = joined(moves, Tip(ref_of_head(root), git.commit_of("HEAD") or ""))
    ref, tip = move.before.ref, move.before.ref and git.commit_of(move.before.ref)
    if ref != move.after.ref and tip and tip != move.before.commit:
        # The turns left that branch. What it has gained is theirs only if HEAD has it too.
        theirs = tip if is_ancestor(git, tip, move.after.commit or tip) else ""
        joined([Move(move.before, Tip(ref, theirs))], Tip(ref, tip))
    return move


def check_at_rest(root: Path) -> None:
    """Raise during a merge or the like, whose state would fit no files after a rewind."""
    _, gitdir = git_directories(root)
    for name in (name for name in _UNDER_WAY if (gitdir / name).exists()):
        raise Conflict(
            f"Cannot rewind: git is in the middle of a merge, a rebase or the like in {root} "
            f"({name}). Nothing was touched. Finish or abort that, and try again."
        )


def take_head_back(root: Path, move: Move, undo: contextlib.ExitStack) -> None:
    """The files and the index are left alone."""
    git, (before, after) = Git(root), move
    if before.ref:
        now = Tip(before.ref, git.commit_of(before.ref) or "")
        take_branch_back(root, Move(before, now), undo)
    if before.ref != after.ref or not before.ref:
        _point_head(git, before)
        undo.callback(_point_head, git, after)


def take_branch_back(root: Path, move: Move, undo: contextlib.ExitStack) -> None:
    """Raises if it has moved meanwhile. The commits stay in git's reflog."""
    _swap(Git(root), move.after, move.before.commit)
    undo.callback(_swap, Git(root), move.before, move.after.commit)


def _swap(git: Git, now: Tip, commit: str) -> None:
    if commit != now.commit:
        change = (now.ref, commit) if commit else ("-d", now.ref)
        git.run("update-ref", "-m", _REASON, *change, now.commit)


def _point_head(git: Git, tip: Tip) -> None:
    if tip.ref:
        git.run("symbolic-ref", "-m", _REASON, "HEAD", tip.ref)
    else:
        git.run("update-ref", "-m", _REASON, "--no-deref", "HEAD", tip.commit)
