"""The commits of a pull request's branch. They are made with no checkout, on what GitHub has."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from claude_orchestrator.errors import Conflict, GitError, name_some
from claude_orchestrator.publishing.spec import Source
from claude_orchestrator.text import decoded
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.git import as_lines
from claude_orchestrator.workspace.remotes import Remote
from claude_orchestrator.workspace.replay import Change, Replayer

UNPUSHED_WORK = "UNPUSHED_WORK"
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

    def has(self, commit: str) -> bool:
        return bool(self.head) and is_ancestor(self._git, commit, str(self.head))

    def branching_point(self, commit: str) -> str | None:
        return self._git.text("merge-base", self.base_tip, commit, ok=(0, 1)) or None

    def with_work(self, added: Sequence[Change], undone: Sequence[Change]) -> str:
        """The commit to push. Raises if the work does not fit, or would bring private work."""
        self._check_merges(added)
        steps = [*(c.replace(old=c.new, new=c.old) for c in reversed(undone)), *added]
        replayer = Replayer(self._git.folder, f"{self._remote.refs}new", steps, self._private_paths)
        conflicts: Sequence[str] = ()
        for start in filter(None, (make() for make in (self._first_start, self._second_start))):
            replay, messages = replayer.on(start), []
            for step in steps:
                has_commit, conflicts = replay.add(step)
                if conflicts:
                    break
                messages += [step.message] if has_commit else []
            else:
                self._check_content(start, replay.tip())
                made = list(zip(replay.commits(), messages, strict=True))
                for commit, message in [(replay.tip(), _UPDATE)] if undone and made else made:
                    start = self._commit(commit, [start], message)
                return start
        raise self._conflict(conflicts)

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
        self._check_content(self.head, tree)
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
        """A line for each."""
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

    def _first_start(self) -> str:
        return self.head or self.base_tip

    def _second_start(self) -> str | None:
        """For work that is older than the base has become, or newer than the branch."""
        if self.head is None:
            return self.branching_point(self._source.began_on)
        merge, conflicts = ("", [""]) if self.has(self.base_tip) else self.with_base(self.head)
        return None if conflicts else merge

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

    def _not_on_github(self, tips: Sequence[str], *options: str) -> set[str]:
        """By what this repository has fetched."""
        known = (
            "--not",
            self.base_tip,
            *filter(None, [self.head]),
            f"--remotes={self._remote.name}",
        )
        listing = ("rev-list", *options, "--stdin", *known)
        said = self._git.text(*listing, stdin=as_lines(tips)) if tips else ""
        return {line.partition(" ")[0] for line in said.split("\n") if line}

    @functools.cached_property
    def _private_blobs(self) -> set[str]:
        began_on = [self._source.began_on, *self._source.also_began_on]
        blobs = self._not_on_github(
            began_on, "--objects", "--missing=allow-promisor", "--ignore-missing"
        )
        return blobs - {self._git.text("hash-object", "--stdin")}

    @functools.cached_property
    def _private_paths(self) -> set[str]:
        if not self._private_blobs:
            return set()
        differing = commits.differences(self._git, self.base_tip, self._source.began_on)
        return {path for path, (_, own) in differing.items() if own.blob in self._private_blobs}

    def _check_merges(self, changes: Sequence[Change]) -> None:
        merged = [p for c in changes for p in commits.parents_of(self._git, c.new)[1:]]
        if self._not_on_github(merged) - self._not_on_github([self._source.began_on]):
            raise GitError(
                "The run merged commits that are not on GitHub, so nothing was pushed. Push those "
                "yourself if they may be seen, and publish again.",
                code=UNPUSHED_WORK,
            )

    def _check_content(self, start: str, commit: str) -> None:
        changed = commits.differences(self._git, start, commit)
        if copies := [
            path for path, (_, new) in changed.items() if new.blob in self._private_blobs
        ]:
            raise GitError(
                f"The run copied your uncommitted or unpushed work into {name_some(copies)}, so "
                "nothing was pushed. Push that work yourself if it may be seen, and publish again.",
                code=UNPUSHED_WORK,
            )

    def _conflict(self, paths: Sequence[str]) -> Conflict:
        advice = (
            "The work builds on changes that are not there. Push those first, or name the branch "
            "that has them as `base`."
        )
        if self.head and not self._private_paths.intersection(paths):
            advice = "Resolve that on the branch yourself, or close the pull request."
        return Conflict(
            f"The work conflicts with {self._name if self.head else self._base} on GitHub in "
            f"{name_some(paths)}, so nothing was pushed. {advice}",
            paths=list(paths),
        )
