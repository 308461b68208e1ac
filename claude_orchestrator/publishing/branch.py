"""The commits of a pull request's branch. They are made with no checkout, on what GitHub has."""

from __future__ import annotations

import functools
import itertools
import re
import time
from collections.abc import Container, Iterator, Sequence

from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.publishing.privacy import PrivateWork, copied
from claude_orchestrator.publishing.spec import Source
from claude_orchestrator.text import decoded
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.history import log
from claude_orchestrator.workspace.remotes import Remote
from claude_orchestrator.workspace.replay import Change, Replayer

_TEMPLATE = re.compile(r"(?:\.github/|docs/)?pull_request_template(?:\.md|\.txt)?", re.IGNORECASE)
_MOST_TEMPLATE_BYTES = 1 << 20
_UPDATE = "Bring the branch up to date with the work"


class PullBranch:
    """Making one fetches the base and the branch.

    Attributes:
        base_tip: Where the base branch is.
        head: Where the branch is, if GitHub has it.
    """

    def __init__(self, remote: Remote, source: Source, base: str, name: str) -> None:
        self._remote = remote
        self._git = remote.git
        self._source = source
        self._base = base
        self._name = name
        self.base_tip, self.head = remote.fetch(base, name)
        self._private = PrivateWork(remote, source, [self.base_tip, *filter(None, [self.head])])

    def has(self, commit: str) -> bool:
        return bool(self.head) and is_ancestor(self._git, commit, str(self.head))

    def branching_point(self, commit: str) -> str | None:
        return self._git.text("merge-base", self.base_tip, commit, ok=(0, 1)) or None

    def has_content_of(self, commit: str) -> bool:
        """Whether the branch has the commit, or its changes after a rebase."""
        if self.has(commit):
            return True
        if not (self.head and (point := self.branching_point(commit))):
            return False
        tree, conflicts = commits.merged_tree(self._git, point, self.head, commit)
        return not (conflicts or commits.differences(self._git, self.head, tree))

    def adds_nothing(self, commit: str) -> bool:
        point = self.branching_point(commit)
        return bool(point) and not commits.differences(self._git, str(point), commit)

    def own_commits(self, tip: str) -> list[str]:
        """Those that lead from the base to `tip`, oldest first."""
        return [commit for commit, _ in log(self._git, [tip], [self.base_tip], "--first-parent")]

    def with_work(self, changes: Sequence[Change]) -> str:
        """The commit to push. Raises if the work does not fit, or would bring private work."""
        start, made = self._fitted(changes, self._starts())
        for commit, change in made:
            start = self._commit(commit, [start], change.message)
        return start

    def rebuilt(
        self, changes: Sequence[Change], dropped: Container[str], repairs: Container[str]
    ) -> str:
        """One more commit, after which the branch has just these changes and what people added.

        Args:
            dropped: The branch's commits that are to be taken back.
            repairs: Those that stay only if they still fit.
        """
        head = str(self.head)
        starts = dict.fromkeys(filter(None, [self.branching_point(head), self.base_tip]))
        start, made = self._fitted(changes, iter(starts))
        tree = made[-1][0] if made else start
        for commit in (commit for commit in self.own_commits(head) if commit not in dropped):
            first, *merged = commits.parents_of(self._git, commit)
            # A merge of the base is in `start` already, and any other brings someone's work.
            if merged and is_ancestor(self._git, merged[0], self.base_tip):
                continue
            with_it, conflicts = commits.merged_tree(self._git, first, tree, commit)
            if not conflicts:
                tree = commits.commit_tree(self._git, with_it, [tree], _UPDATE)
            elif commit not in repairs:
                raise self._conflict(conflicts)
        parents = [head, *([] if self.has(start) else [start])]
        is_same = len(parents) == 1 and not commits.differences(self._git, head, tree)
        return head if is_same else self._commit(tree, parents, _UPDATE)

    def with_base(self, commit: str) -> tuple[str, list[str]]:
        """The base merged into the commit, and the files that then have conflict markers."""
        point = self.branching_point(commit)
        if point is None:
            raise GitError(f"{self._name} has no commit in common with {self._base}. Close it.")
        tree, conflicts = commits.merged_tree(
            self._git, point, commit, self.base_tip, with_markers=True
        )
        return self._commit(tree, [commit, self.base_tip], f"Merge {self._base}"), conflicts

    def with_repair(self, was: str, commit: str, merged: str | None, message: str) -> str | None:
        """A repair of `was`, on top of what people have pushed since. None if the two conflict."""
        assert self.head is not None
        tree, conflicts = commit, list[str]()
        if self.head != was:
            tree, conflicts = commits.merged_tree(self._git, was, self.head, commit)
        if conflicts:
            return None
        self._private.check_merges([Change(old=was, new=commit, message=message)])
        if copies := self._private.copies(self.head, tree, int(time.time()) + 1):
            raise copied(copies)
        parents = [self.head, *([merged] if merged and not self.has(merged) else [])]
        is_empty = len(parents) == 1 and not commits.differences(self._git, self.head, tree)
        return self.head if is_empty else self._commit(tree, parents, message)

    def unresolved(self, start: str, commit: str, conflicts: Sequence[str]) -> list[str]:
        """Those of the files that are as they were at `start`, or still have its markers."""
        changed, found = commits.differences(self._git, start, commit), []
        for path in conflicts:
            new = changed[path][1] if path in changed else None
            text = self._git.run("cat-file", "blob", new.blob) if new and new.is_file else b""
            if new is None or re.search(rb"^(<{7}|>{7}) [0-9a-f]{40}", text, re.MULTILINE):
                found.append(path)
        return found

    def push(self, commit: str) -> bool:
        """Returns False if someone else has pushed since the fetch."""
        changed = commits.differences(self._git, self.head or self.base_tip, commit)
        if is_pushed := self._remote.push(commit, self._name, changed):
            self.head = commit
        return is_pushed

    def changed_files(self) -> list[str]:
        """A line such as "M a.py" for each file that the branch changes."""
        point = self.branching_point(str(self.head)) or self.base_tip
        return [
            f"{'A' if old.mode == commits.ABSENT else 'D' if new.mode == commits.ABSENT else 'M'} "
            + path
            for path, (old, new) in commits.differences(self._git, point, str(self.head)).items()
        ]

    def template(self) -> str:
        """The repository's template for pull requests, where GitHub looks for it, or ""."""
        listing = ("ls-tree", "-z", self.base_tip, "--", ".", ".github/", "docs/")
        entries = (line.partition("\t") for line in self._git.fields(*listing))
        found = [
            (p, f.split()[2]) for f, _, p in entries if f[:3] == "100" and _TEMPLATE.fullmatch(p)
        ]
        for _, blob in sorted(found, key=lambda file: (file[0][0] != ".", "/" in file[0])):
            return decoded(self._git.run("cat-file", "blob", blob)[:_MOST_TEMPLATE_BYTES])
        return ""

    def _starts(self) -> Iterator[str]:
        """Where the work may go: on the tip, else on an older base or with the base merged in."""
        yield self.head or self.base_tip
        if self.head is None:
            yield from filter(None, [self.branching_point(self._source.began_on)])
        elif not self.has(self.base_tip):
            merge, conflicts = self.with_base(self.head)
            yield from [] if conflicts else [merge]

    def _fitted(
        self, changes: Sequence[Change], starts: Iterator[str]
    ) -> tuple[str, list[tuple[str, Change]]]:
        """The first start that the changes fit on, and a commit there for each that adds any.

        They are joined if one of them conflicts or has private work, and a later one undoes that.
        """
        self._private.check_merges(changes)
        replayer = Replayer(self._git, f"{self._remote.refs}new", changes, self._private.paths)
        joined, errors = _joined(changes), list[Conflict | GitError]()
        for start in starts:
            for steps in [changes, joined] if len(joined) < len(changes) else [changes]:
                replay = replayer.on(start)
                added = list(map(replay.add, steps))
                if conflicts := [path for step in added for path in step.conflicts]:
                    errors.append(self._conflict(list(dict.fromkeys(conflicts))))
                    continue
                with_commit = [step for step, it in zip(steps, added, strict=True) if it.has_commit]
                made = list(zip(replay.commits(), with_commit, strict=True))
                pairs = zip(
                    itertools.pairwise([start, *replay.commits()]), with_commit, strict=True
                )
                copies = [
                    path
                    for (old, new), step in pairs
                    for path in self._private.copies(old, new, replayer.time_of(step.new))
                ]
                if not copies:
                    return start, made
                errors.append(copied(copies))
        raise errors[-1]

    def _commit(self, content: str, parents: Sequence[str], message: str) -> str:
        tree = f"{content}^{{tree}}"
        try:
            return commits.commit_tree(self._git, tree, parents, message, signs=self._signs)
        except GitError as error:
            if self._signs:
                error.args = (
                    f"{error}\nYour git signs commits, so nothing was pushed. Unlock the key in "
                    "its agent, so that signing needs no prompt, and publish again.",
                )
            raise

    @functools.cached_property
    def _signs(self) -> bool:
        return self._git.attempt("config", "--type=bool", "commit.gpgSign").stdout == b"true\n"

    def _conflict(self, paths: Sequence[str]) -> Conflict:
        advice = (
            "The work builds on changes that are not there. Push those first, or name the branch "
            "that has them as `base`."
        )
        if self.head and not self._private.paths.intersection(paths):
            advice = "Resolve that on the branch yourself, or close the pull request."
        return Conflict(
            f"The work conflicts with {self._name if self.head else self._base} on GitHub in "
            f"{name_some(paths)}, so nothing was pushed. {advice}",
            paths=list(paths),
        )


def _joined(changes: Sequence[Change]) -> list[Change]:
    joined: list[Change] = []
    for change in changes:
        if joined and joined[-1].new == change.old:
            joined[-1] = joined[-1].replace(new=change.new)
        else:
            joined.append(change)
    return joined
