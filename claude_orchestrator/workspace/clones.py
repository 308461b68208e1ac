"""Our own clones of GitHub repositories, in which the CLI may switch branches freely."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.repository import GITHUB, Repository
from claude_orchestrator.tokens import without_secrets
from claude_orchestrator.workspace.remotes import unattended

# Written into each clone, so that they hold for the CLI's git commands as well as ours.
_SETTINGS = {"core.hooksPath": "/dev/null", "core.fsmonitor": "false", "gc.autoDetach": "false"}
# Set in our clones alone. People switch hooks off in their own checkouts too.
_MARK = "claude-orchestrator.cache"


def default_cache() -> Path:
    return store.home() / "repos"


def make_folder(cache: Path, folder: Path) -> None:
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise GitError(
            f"The cache folder {folder} cannot be made: {error.strerror}. Choose another `cache`."
        ) from None


class Clone:
    """One repository's place in the cache. Use it only while it is `locked`."""

    def __init__(self, cache: Path, repository: Repository) -> None:
        self.repository = repository
        self._cache = cache
        # No owner's or repository's name can hold an @.
        host = "" if repository.host == GITHUB else f"@{repository.host}"
        self.path = cache / host / repository.slug.lower()
        self.lock = self.path.with_name(f"{self.path.name}@lock")

    @contextlib.contextmanager
    def locked(self, keeper: AnyKeeper) -> Iterator[None]:
        make_folder(self._cache, self.path.parent)
        with locks.locking(self.lock, wait=None):
            try:
                yield
            finally:
                # No process of this job may still use the clone when the next job gets it.
                keeper.children.sweep()

    def prepare(self, branch: str | None, option: str = "base_branch") -> tuple[bool, str]:
        """Clone or fetch, and leave a clean checkout of `branch`, or of the default branch.

        Args:
            option: The one that named the branch, for a message.

        Returns:
            Whether it had to be cloned, and the name of the default branch.
        """
        cloned = not os.path.lexists(self.path)
        if cloned:
            self._clone()
        else:
            origin = self._checked_origin()
            self._remove_stale_locks()
            if self.repository.ssh and not origin.ssh:
                self._git(
                    "remote", "set-url", "origin", replace(origin, ssh=self.repository.ssh).url
                )
            self._git("fetch", "--quiet", "--prune", "origin")
        default = self._default_branch(refresh=not cloned)
        branch = branch or default
        start = f"refs/remotes/origin/{branch}"
        if start not in self._git("for-each-ref", "--format=%(refname)", start).splitlines():
            raise GitError(
                f"{self.repository.slug} has no branch {branch!r}. Push it, or name another "
                f"{option}."
            )
        self._git("checkout", "--quiet", "--force", "--detach", start)
        # A session's branch from an earlier look would hide its newer commits, and an old
        # "release" would be in the way of "release/1".
        local = self._git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        if local:
            self._git("branch", "--quiet", "-D", "--", *local.split("\n"))
        self._git("checkout", "--quiet", "--track", "-b", branch, start)
        self._git("clean", "-ffdxq")
        return cloned, default

    def _clone(self) -> None:
        """Under another name first, so that a clone that was stopped is never used."""
        draft = self.path.with_name(f"{self.path.name}@draft")
        shutil.rmtree(draft, ignore_errors=True)
        options = ["--quiet", "--filter=blob:none", "--no-checkout", "--origin=origin"]
        options += [f"--config={name}={value}" for name, value in _SETTINGS.items()]
        options.append(f"--config={_MARK}=true")
        _run(self.path.parent, "clone", *options, "--", self.repository.url, str(draft))
        draft.rename(self.path)

    def _checked_origin(self) -> Repository:
        """What follows throws away uncommitted work, so it must be nobody's checkout."""
        config = self.path / ".git" / "config"
        read = ("config", f"--file={config}", "--default=", "--get")
        origin = Repository.on_any_host(_run(self.path.parent, *read, "remote.origin.url"))
        if origin is None or origin.identity != self.repository.identity:
            problem = f"its origin is not {self.repository.slug} on GitHub"
        elif _run(self.path.parent, *read, _MARK) != "true":
            problem = "it was not made by the clone cache"
        else:
            return origin
        raise GitError(
            f"{self.path} is left alone, because {problem}. Move it away, or choose another "
            "cache folder."
        )

    def _remove_stale_locks(self) -> None:
        """We hold the clone's lock, so these were left by a git that was killed."""
        for pattern in ("*.lock", "packed-refs.new", "logs/**/*.lock", "refs/**/*.lock"):
            for path in (self.path / ".git").glob(pattern):
                path.unlink(missing_ok=True)

    def _default_branch(self, *, refresh: bool) -> str:
        if not self._git("for-each-ref", "--count=1", "refs/remotes/origin"):
            raise GitError(f"{self.repository.slug} has no commits. Push one first.")
        if refresh:
            self._git("remote", "set-head", "origin", "--auto")
        head = self._git("symbolic-ref", "refs/remotes/origin/HEAD")
        return head.removeprefix("refs/remotes/origin/")

    def _git(self, *arguments: str) -> str:
        try:
            return _run(self.path, *arguments, GIT_CEILING_DIRECTORIES=str(self.path.parent))
        except GitError as error:
            error.args = (f"{error} If this clone is damaged, delete it: it is only a cache.",)
            raise


def _run(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        return unattended(folder, **variables).text(*arguments)
    except GitError as error:
        error.args = (
            f"{without_secrets(str(error))}\nCheck the repository's name, and that `git clone` "
            "can read it without asking for a password.",
        )
        raise
