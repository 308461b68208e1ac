"""What a test can do to a repository, as its people and its CI would."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.testing.github.arguments import check_amount, check_branch
from claude_orchestrator.testing.github.bare import Files
from claude_orchestrator.testing.github.checks import Check, Conclusion, Kind, Progress, Verdict
from claude_orchestrator.testing.github.hosted import Hosted, Permission
from claude_orchestrator.testing.github.pull import ScriptedPull


class ScriptedRepository:
    """A repository on a `ScriptedGitHub`, in which you play its people and its CI.

    Get one from `ScriptedGitHub.add_repository`.

    Attributes:
        name: Its name, as "owner/name".
        url: Its https address.
        path: The folder of the bare git repository that holds it.
    """

    def __init__(self, hosted: Hosted) -> None:
        self.name = hosted.name
        self.url = hosted.url
        self.path = hosted.bare.path
        self._hosted = hosted
        self._bare = hosted.bare

    @property
    def pulls(self) -> list[ScriptedPull]:
        """Its pull requests, oldest first."""
        return list(self._hosted.pulls)

    def clone(self, folder: StrPath) -> Path:
        """Make a checkout in a new or empty folder, with `url` as its origin. Return its path."""
        check_type("folder", folder, StrPath)
        root = Path(folder).resolve()
        if root.exists() and (not root.is_dir() or os.listdir(root)):
            raise InvalidInput(f"{root} is in use. Name a new or empty folder.")
        self._bare.git("clone", "--no-local", str(self.path), str(root))
        self._bare.git("-C", str(root), "remote", "set-url", "origin", self.url)
        return root

    def commit(
        self, branch: str, files: Files, message: str = "Change some files", author: str = "octo"
    ) -> str:
        """Push a commit to `branch` as another person would, and return its id.

        `files` has the new content of each file by its path, where None deletes the file. A branch
        that does not exist starts from the default branch.
        """
        check_branch("branch", branch)
        check_type("files", files, Files)
        check_type("message", message, str)
        check_type("author", author, str)
        with self._hosted.lock:
            tip = self.tip(branch)
            parent = tip or self.tip(self._hosted.default_branch)
            sha = self._bare.commit(parent, files, message, author)
            if self._bare.ask("update-ref", f"refs/heads/{branch}", sha, tip or "") is None:
                raise InvalidInput(f"{branch!r} has just moved, or clashes with another's name.")
            self._hosted.follow_branches()
        return sha

    def tip(self, branch: str) -> str | None:
        """Return the id of the branch's newest commit, or None if there is no such branch."""
        check_branch("branch", branch)
        return self._bare.tip(branch)

    def read(self, path: str, ref: str | None = None) -> str | None:
        """Return a file's text, or None if there is no such file.

        `ref` is the branch or commit to read from. By default it is the default branch.
        """
        check_type("path", path, str)
        check_type("ref", ref, str | None)
        try:
            content = self._bare.run("cat-file", "blob", f"{ref or 'HEAD'}:{path}")
        except subprocess.CalledProcessError:
            return None
        return content.decode(errors="replace")

    def add_person(
        self, login: str, permission: Permission = "write", *, private: bool = False
    ) -> None:
        """Add a collaborator with this permission. Anyone who was not added is a stranger.

        With `private=True` the person's membership is hidden, so their reviews show them as a mere
        contributor.
        """
        check_type("login", login, str)
        check_type("permission", permission, Permission)
        check_type("private", private, bool)
        self._hosted.people[login.lower()] = permission
        if private:
            self._hosted.private_members.add(login.lower())

    def check(
        self,
        name: str,
        verdict: Verdict = True,
        *,
        after: float = 0,
        takes: float = 0,
        kind: Kind = "actions",
        conclusion: Conclusion = "failure",
    ) -> None:
        """Add a CI check, which runs on every commit.

        A second check with the same name replaces the first, on the commits that have no result
        yet.

        Args:
            name: The check's name.
            verdict: True passes, False fails, and a string fails with that text as its log. A
                function is called once for each commit, with a folder that holds the commit's
                files. It returns one of those values, or None to pass.
            after: The seconds from a commit's push until the check appears. They are divided by the
                `speed` of the `ScriptedGitHub`.
            takes: The seconds for which it is then in progress, divided likewise.
            kind: "actions" for a job of GitHub Actions, "app" for another app's check run, or
                "status" for a commit status.
            conclusion: What it reports when it does not pass.
        """
        check_type("name", name, str)
        check_type("verdict", verdict, Verdict)
        check_type("kind", kind, Kind)
        check_type("conclusion", conclusion, Conclusion)
        check_amount("after", after)
        check_amount("takes", takes)
        self._hosted.checks.by_name[name] = Check(name, verdict, after, takes, kind, conclusion)

    def checks_of(self, sha: str) -> dict[str, Progress]:
        """Return how each check stands on a commit. One that has yet to appear is "pending"."""
        check_type("sha", sha, str)
        if (commit := self._bare.resolve(sha)) is None:
            raise InvalidInput(f"{self.name} has no commit {sha!r:.80}. Push it first.")
        return {run.check.name: run.progress for run in self._hosted.checks.runs(commit)}

    def on_pull(self, callback: Callable[[ScriptedPull], object]) -> None:
        """Call `callback` with each new pull request, before whoever opened it gets the answer."""
        check_type("callback", callback, Callable)
        self._hosted.on_pull.append(callback)

    def open_pull(
        self,
        branch: str,
        title: str = "Change some files",
        fork_of: str | None = None,
        *,
        base: str | None = None,
    ) -> ScriptedPull:
        """Open a pull request from `branch` as another person would, and return it.

        `base` is the branch to merge into, by default the default branch. With `fork_of`, the pull
        request comes from the fork of the owner with that login.
        """
        check_type("title", title, str)
        check_type("fork_of", fork_of, str | None)
        hosted, author = self._hosted, fork_of or "octo"
        base = hosted.default_branch if base is None else base
        with hosted.lock:
            if self.tip(base) is None:
                raise InvalidInput(f"{self.name} has no branch {base!r}. Name another base.")
            head = self.tip(branch)
            if fork_of:
                head = self._bare.commit(self.tip(base), {"fork.txt": branch}, title, author)
            elif head is None:
                raise InvalidInput(f"{self.name} has no branch {branch!r}. Make it with commit().")
            elif refusal := hosted.refusal(branch, base):
                raise InvalidInput(f"{refusal.rstrip('.')}. Use another branch.")
            pull = hosted.add_pull(
                branch, head, base=base, title=title, author=author, fork_of=fork_of
            )
        hosted.announce(pull)
        return pull
