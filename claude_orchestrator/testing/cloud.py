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
    """What the stand-in holds of one session. `repo` is None unless it is on the stand-in."""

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
    """While its `with` block runs, cloud calls and `gh` go to a stand-in, and GitHub is on disk.

    Enter it inside a `ScriptedModel`. All other calls still reach the real CLI.

    Args:
        repositories: Each "owner/name" is made, with one commit on "main".
        finishes: A new session pushes a branch and opens a pull request at once.
        asks_trust: Show the trust dialog in a folder until it has been accepted there.
        wording: "old" prints what earlier versions of the CLI did.
        stays_open: The CLI does not exit once it has created a session.
        announces_pull_requests: A teleport prints the pull request, so `gh` is not needed.
        github: An active `ScriptedGitHub` to hold the repositories and pull requests. The real
            `gh` is then used, and a repository that is there already is left as it is.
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
        """Make "owner/name", with "main" and these branches. Returns the bare repository."""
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
        """Have the session push a commit. Returns the branch."""
        with self._session(session_id, needs_repository=True) as (state, session):
            return programs.push(self._folder, state, session, checked_branch(branch))

    def open_pull_request(self, session_id: str) -> str:
        """Have the session open a pull request, pushing first if it has not. Returns the URL."""
        with self._session(session_id, needs_repository=True) as (state, session):
            return programs.open_pull_request(self._folder, state, session)

    def archive(self, session_id: str) -> None:
        """Make the session refuse further messages."""
        with self._session(session_id) as (_, session):
            session["archived"] = True

    def fail(self, call: Call, reason: str | None) -> None:
        """Make calls of this kind fail with this text, until it is set to None."""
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
