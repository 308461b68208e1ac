"""Finding the user's uncommitted and unpushed work in commits that are about to be pushed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from claude_orchestrator.errors import GitError, name_some
from claude_orchestrator.publishing.spec import Source
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import as_lines
from claude_orchestrator.workspace.remotes import Remote
from claude_orchestrator.workspace.replay import Change

UNPUSHED_WORK = "UNPUSHED_WORK"
_OUR_BRANCHES = ("claude-run", "claude-batch", "claude-repair")
_ADVICE = "so nothing was pushed. Push that yourself if it may be seen, and publish again."


class PrivateWork:
    """What GitHub lacks, by what this repository has fetched. `public` are tips that it has."""

    def __init__(self, remote: Remote, source: Source, public: Sequence[str]) -> None:
        self._git = remote.git
        self._source = source
        self._public = public
        self._known = (*public, f"--remotes={remote.name}")
        self._on_branches = functools.cache(self._read_branches)

    @functools.cached_property
    def paths(self) -> set[str]:
        """The files in which the work began with some of it."""
        if not self._began_with:
            return set()
        differing = commits.differences(self._git, self._public[0], self._source.began_on)
        return {path for path, (_, own) in differing.items() if own.blob in self._began_with}

    def copies(self, old: str, new: str, made_at: int) -> list[str]:
        """The files that `new` has from it, whole.

        A branch's commits count only if they are older than the work, since the user may have
        applied and committed that very work since.
        """
        blobs = self._began_with
        if self._source.had_shell:
            blobs = blobs | self._on_branches(max(made_at - 1, int(self._source.started_at)))
        changed = commits.differences(self._git, old, new) if blobs else {}
        return [path for path, (_, entry) in changed.items() if entry.blob in blobs]

    def check_merges(self, changes: Iterable[Change]) -> None:
        """A merge of what the work began with adds nothing to its changes."""
        merged = [p for change in changes for p in commits.parents_of(self._git, change.new)[1:]]
        if merged and self._unpushed(merged) - self._unpushed([self._source.began_on]):
            raise GitError(
                f"The run merged a branch that GitHub lacks, {_ADVICE}", code=UNPUSHED_WORK
            )

    @functools.cached_property
    def _began_with(self) -> set[str]:
        return self._blobs([self._source.began_on, *self._source.also_began_on])

    def _read_branches(self, until: int) -> set[str]:
        """A shell can read the user's other branches too."""
        own = [f"^{change.new}" for change in self._source.changes]
        others = (*(f"--exclude={name}[/-]*" for name in _OUR_BRANCHES), "--branches", "--tags")
        return self._blobs(own, f"--min-age={until}", *others)

    def _blobs(self, tips: Sequence[str], *options: str) -> set[str]:
        found = self._unpushed(tips, "--objects", "--missing=allow-promisor", *options)
        return found - {self._git.text("hash-object", "--stdin")}

    def _unpushed(self, tips: Sequence[str], *options: str) -> set[str]:
        listing = ("rev-list", "--ignore-missing", *options, "--stdin", "--not", *self._known)
        said = self._git.text(*listing, stdin=as_lines(tips))
        return {line.partition(" ")[0] for line in said.split("\n") if line}


def copied(paths: Sequence[str]) -> GitError:
    return GitError(
        f"The run copied uncommitted or unpushed work of yours into {name_some(paths)}, {_ADVICE}",
        code=UNPUSHED_WORK,
    )
