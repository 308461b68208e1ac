"""A stand-in for what needs an account: the cloud service, GitHub, and the plan's usage."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, Self

from claude_orchestrator.checking import check_type
from claude_orchestrator.claude.locate import locate
from claude_orchestrator.cloud.names import github_repository
from claude_orchestrator.errors import InvalidInput, SessionNotFound
from claude_orchestrator.repository import checked_branch
from claude_orchestrator.testing import cloud_programs as programs
from claude_orchestrator.testing import variables
from claude_orchestrator.testing.cloud_github import serving_sessions
from claude_orchestrator.testing.cloud_programs import State
from claude_orchestrator.testing.github.service import ScriptedGitHub

Call = Literal["create", "send", "teleport", "gh"]
Wording = Literal["new", "old"]


@dataclass(frozen=True)
class ScriptedSession:
    """A snapshot of one session on a `ScriptedCloud`.

    Attributes:
        session_id: Its id.
        description: The task that it was created with.
        repo: Its repository as "owner/name", or None if the stand-in does not hold that.
        base_branch: The branch that it started from.
        environment: The id of the environment that was asked for, or None.
        messages: The messages that have been sent to it.
        branch: The branch that it has pushed, or None.
        pr_url: The address of its pull request, or None.
        archived: Whether it has been archived, and so refuses messages.
    """

    session_id: str
    description: str
    repo: str | None
    base_branch: str
    environment: str | None
    messages: list[str]
    branch: str | None
    pr_url: str | None
    archived: bool


class ScriptedCloud:
    """A stand-in for the cloud service, for testing code that uses `CloudSession`.

    Use it in a `with` block inside that of a `ScriptedModel`. The CLI's cloud calls and `gh` then
    go to the stand-in, and GitHub's repositories are folders on disk. All other calls still reach
    the real CLI.

    Args:
        repositories: The repositories to make, each as "owner/name", with one commit on "main".
        finishes: Have each new session push a branch and open a pull request at once.
        asks_trust: Show the trust dialog in a folder until it has been accepted there.
        wording: With "old", print what earlier versions of the CLI did.
        stays_open: Have the CLI keep running after it has created a session.
        announces_pull_requests: Have the CLI name a session's pull request when the session is
            inspected, so that `gh` is not needed.
        github: An active `ScriptedGitHub` to hold the repositories and pull requests. The real `gh`
            is then used, and a repository that is there already is left as it is.
    """

    def __init__(
        self,
        repositories: Sequence[str] = (),
        *,
        finishes: bool = True,
        asks_trust: bool = True,
        wording: Wording = "new",
        stays_open: bool = False,
        announces_pull_requests: bool = False,
        github: ScriptedGitHub | None = None,
    ) -> None:
        check_type("repositories", repositories, Sequence[str])
        check_type("wording", wording, Wording)
        check_type("github", github, ScriptedGitHub | None)
        if github and github.host != "github.com":
            raise InvalidInput(
                f"Cloud sessions work on github.com, not {github.host}. Drop `host`."
            )
        self._repositories = repositories
        self._github = github
        self._options = {
            "finishes": finishes,
            "asks_trust": asks_trust,
            "wording": wording,
            "stays_open": stays_open,
            "announces_pull_requests": announces_pull_requests,
        }
        self._entered: Path | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def sessions(self) -> list[ScriptedSession]:
        """The sessions that have been created, oldest first."""
        stored = programs.snapshot(self._folder)["sessions"]
        return [ScriptedSession(**session) for session in stored.values()]

    def add_repository(self, repo: str, *, branches: Sequence[str] = ()) -> Path:
        """Make "owner/name" with "main" and these branches. Return its bare repository's path."""
        check_type("branches", branches, Sequence[str])
        folder, slug = self._folder, github_repository(repo).slug
        if self._github is None:
            remote = _make_bare(programs.remote_path(folder, slug))
        elif slug in self._github:
            remote = self._github[slug].path
        else:
            remote = self._github.add_repository(slug, {}).path
        for branch in branches:
            programs.git(remote, "update-ref", f"refs/heads/{checked_branch(branch)}", "HEAD")
        return remote

    def push(self, session_id: str, branch: str | None = None) -> str:
        """Have the session push a commit, and return the name of the branch."""
        with self._session(session_id, needs_repository=True) as (state, session):
            return programs.push(self._folder, state, session, checked_branch(branch))

    def open_pull_request(self, session_id: str) -> str:
        """Have the session open a pull request, and return its URL. It pushes first if need be."""
        with self._session(session_id, needs_repository=True) as (state, session):
            return programs.open_pull_request(self._folder, state, session)

    def archive(self, session_id: str) -> None:
        """Make the session refuse further messages."""
        with self._session(session_id) as (_, session):
            session["archived"] = True

    def fail(self, call: Call, reason: str | None) -> None:
        """Make every call of this kind fail with the text `reason`. None lets them work again."""
        check_type("call", call, Call)
        if call == "gh" and self._github:
            raise InvalidInput("The real `gh` is in use. Call the ScriptedGitHub's fail() instead.")
        with programs.changing(self._folder) as state:
            state["failures"][call] = reason

    def pause(self, paused: bool = True) -> None:
        """Have the CLI fall silent before it creates a session, until `pause(False)`."""
        with programs.changing(self._folder) as state:
            state["paused"] = paused

    def set_usage(self, *, session: float = 0, weekly: float = 0) -> None:
        """Set the percentages that `plan_usage()` reads once its cached reading has expired."""
        windows = [("session", "session", session, 5), ("weekly_all", "weekly", weekly, 168)]
        now = datetime.now(UTC).replace(microsecond=0)
        limits = [
            {
                "kind": kind,
                "group": group,
                "percent": percent,
                "resets_at": (now + timedelta(hours=hours)).isoformat(),
                "severity": "normal",
                "is_active": True,
                "scope": None,
            }
            for kind, group, percent, hours in windows
        ]
        with programs.changing(self._folder) as state:
            state["usage"] = {"limits": limits, "extra_usage": {"is_enabled": False}}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            folder = self._entered = Path(tempfile.mkdtemp(prefix="claude-cloud-")).resolve()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            state = {"sessions": {}, "trusted": [], "failures": {}, "paused": False, "usage": None}
            github = stack.enter_context(serving_sessions(self._github)) if self._github else None
            (folder / "state.json").write_text(
                json.dumps({**state, **self._options, "claude": locate(), "github": github})
            )
            stack.enter_context(
                variables.changed(_install(folder, stands_in_for_github=not github))
            )
            for repo in self._repositories:
                self.add_repository(repo)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._entered = None
        self._cleanup.close()

    @property
    def _folder(self) -> Path:
        if self._entered is None:
            raise InvalidInput("This ScriptedCloud is not active. Use it inside its `with` block.")
        return self._entered

    @contextlib.contextmanager
    def _session(
        self, session_id: str, *, needs_repository: bool = False
    ) -> Iterator[tuple[State, State]]:
        with programs.changing(self._folder) as state:
            session = state["sessions"].get(session_id)
            if session is None:
                raise SessionNotFound(f"There is no {session_id!r}. Wait until it is created.")
            if needs_repository and not session["repo"]:
                raise InvalidInput(f"{session_id} has no repository. Start it from one of ours.")
            yield state, session


def _make_bare(remote: Path) -> Path:
    remote.mkdir(parents=True, exist_ok=True)
    programs.git(remote, "init", "--quiet", "--bare", "--initial-branch=main")
    programs.git(remote, "config", "uploadpack.allowFilter", "true")
    commit = programs.git(remote, "commit-tree", "-m", "Start", programs.git(remote, "mktree"))
    programs.git(remote, "update-ref", "refs/heads/main", commit)
    return remote


def _install(folder: Path, *, stands_in_for_github: bool) -> dict[str, str]:
    """Write the programs, and return the variables that put them and the repositories in use."""
    (folder / "bin").mkdir()
    for name in ("claude", "gh") if stands_in_for_github else ("claude",):
        argv = shlex.join([sys.executable, "-IS", programs.__file__, str(folder), name])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {argv} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    programs_in_use = {
        "CLAUDE_BIN": str(folder / "bin" / "claude"),
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }
    if not stands_in_for_github:
        return programs_in_use
    return programs_in_use | variables.git_redirection("github.com", (folder / "github").as_uri())
