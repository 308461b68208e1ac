"""`CloudSession`: Claude Code in Anthropic's cloud, from a script."""

from __future__ import annotations

import builtins
import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from claude_orchestrator.checking import StrPath, check_positive, check_text, check_type
from claude_orchestrator.claude.call import CliCall
from claude_orchestrator.claude.cloud_output import session_url
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options import MAX_PROMPT_BYTES
from claude_orchestrator.cloud import names
from claude_orchestrator.cloud.cache import CacheUse, cache_folder, read_record, write_record
from claude_orchestrator.cloud.calls import (
    DEFAULT_TIMEOUT,
    USER_SETTINGS_ONLY,
    errand,
    recorded_call,
)
from claude_orchestrator.cloud.inspection import CloudInspection
from claude_orchestrator.cloud.polling import poll_for_pull_request
from claude_orchestrator.cloud.start import CloudOptions, start_session
from claude_orchestrator.errors import (
    CloudError,
    DeadlineExceeded,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    StoreError,
    WaitTimeout,
)
from claude_orchestrator.git.clones import Repository
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.listing import list_jobs

Status = Literal["cloning", "starting", "running", "done", "failed", "cancelled"]


@dataclass(frozen=True)
class SentMessage:
    """The service has queued the message. Claude has not answered it yet."""

    session_id: str
    url: str
    cli: CliCall = field(repr=False)


class CloudSession:
    """A handle on a cloud session, and on the job that creates it. Threads may share one.

    `status`, `wait` and `cancel` are about that job: nothing tells when the session's own work
    ends. Facts that only the job knows are None for a session that was started elsewhere.
    """

    def __init__(
        self, job: Job | None, session_id: str | None, cache: Path, claude: StrPath | None
    ) -> None:
        self._job = job
        self._session_id = session_id
        self._cache = cache
        self._claude = claude

    @classmethod
    def start(cls, description: str, **options: Unpack[CloudOptions]) -> CloudSession:
        """Begin to create a session, and return at once. Bad options raise here."""
        return cls._of_job(Job(start_session(description, options)), options.get("claude"))

    @classmethod
    def attach(
        cls, session: str, *, cache: StrPath | None = None, claude: StrPath | None = None
    ) -> CloudSession:
        """The handle for a session's id, its URL, or the id of the job that started it.

        The service is not asked, so a session that does not exist is found out by the next call.
        """
        check_type("session", session, str)
        check_type("claude", claude, StrPath | None)
        folder = cache_folder(cache)
        if session.strip().startswith("job_"):
            return cls._of_job(Job.find(session, "cloud"), claude)
        session_id, job = names.session_id_in(session), None
        with contextlib.suppress(JobNotFound, InvalidInput):
            job = Job.find(read_record(folder, session_id).get("job_id", ""), "cloud")
        return cls(job, session_id, folder, claude)

    @classmethod
    def list(cls, limit: int | None = None) -> builtins.list[CloudSession]:
        """The sessions that were started from this store, newest first."""
        check_type("limit", limit, int | None)
        check_positive("limit", limit)
        return builtins.list(itertools.islice(cls._stored(), limit))

    @property
    def job_id(self) -> str | None:
        return self._job.job_id if self._job else None

    @property
    def status(self) -> Status:
        """How far the creation has come. "done" means that the session exists."""
        status: Status = self._state().get("status", "done")
        return status

    @property
    def session_id(self) -> str | None:
        """None until the CLI has named it."""
        return self._session_id or self._state().get("session_id")

    @property
    def url(self) -> str | None:
        session_id = self.session_id
        return session_id and session_url(session_id)

    @property
    def title(self) -> str | None:
        return self._state().get("session_title")

    @property
    def warnings(self) -> builtins.list[str]:
        """The CLI's notices, such as that the branch is not on GitHub."""
        return builtins.list(self._state().get("warnings", ()))

    @property
    def repo(self) -> str | None:
        """The GitHub repository as "owner/name", if it is known."""
        repository = self._origin()[0]
        return repository.slug if repository else None

    @property
    def base_branch(self) -> str | None:
        """The branch of a GitHub repository that the session started from."""
        return self._origin()[1]

    @property
    def environment(self) -> str | None:
        return self._state().get("environment")

    @property
    def cwd(self) -> Path | None:
        """Where the CLI ran: the caller's folder, or our clone."""
        return Path(self._state()["cwd"]) if self._job else None

    @property
    def cache_use(self) -> CacheUse | None:
        """None unless our clone has been prepared for this session."""
        facts = self._state().get("cache_use")
        return CacheUse(**facts) if facts else None

    @property
    def elapsed(self) -> float | None:
        """Seconds that the creation has taken."""
        state = self._state()
        return state.get("ended_at", time.time()) - state["created_at"] if state else None

    @property
    def cli(self) -> CliCall | None:
        """The call that creates the session, once it has printed something."""
        return recorded_call(self._job.folder) if self._job else None

    @property
    def error(self) -> OrchestratorError | None:
        """What `wait` would raise. Its `.result` is `cli`."""
        return self._job.error(self.cli) if self._job and self._state().get("error") else None

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the session exists.

        Raises:
            WaitTimeout: `timeout` passed. The creation goes on.
            OrchestratorError: The creation failed or was cancelled.
        """
        if self._job:
            self._job.wait(timeout)
        if error := self.error:
            raise error
        return self

    def cancel(self) -> None:
        """Stop the creation, and return when its processes are gone. A session goes on."""
        if self._job:
            self._job.cancel()

    def send(self, message: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> SentMessage:
        """Queue a message for the session, once that exists."""
        check_text("message", message, MAX_PROMPT_BYTES)
        session_id, left = self._created_within(timeout)
        argv = [find_cli(self._claude), "-p", f"--cloud={session_id}", "--output-format=json"]
        spec = {"argv": [*argv, *USER_SETTINGS_ONLY]}
        _, call = errand("send", f"Send to {session_id}", spec, left, message)
        return SentMessage(session_id, session_url(session_id), call)

    def inspect(
        self, *, repo: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> CloudInspection:
        """Find the session's branch and pull request. No checkout of yours is touched.

        Args:
            repo: Its GitHub repository, for a session that was started elsewhere.
        """
        named = None if repo is None else names.github_repository(repo)
        session_id, left = self._created_within(timeout)
        recorded, base_branch = self._origin()
        repository = named or recorded
        if repository is None:
            raise CloudError(
                f"The GitHub repository of {session_id} is not known. Pass repo='owner/name'.",
                code="SESSION_REPO_UNKNOWN",
            )
        is_recorded = recorded is not None and recorded.slug.lower() == repository.slug.lower()
        spec = {
            "argv": [find_cli(self._claude), f"--teleport={session_id}", *USER_SETTINGS_ONLY],
            "repo": repository.slug,
            "remote": repository.url,
            # The base may have been deleted since, and a teleport can start from any branch.
            "base_branch": None,
            "cache": str(self._cache),
        }
        state, call = errand("inspect", f"Inspect {session_id}", spec, left)
        found = state["found"]
        if is_recorded:
            found["base_branch"] = base_branch or found["base_branch"]
        elif found["branch"] and recorded is None:
            write_record(self._cache, session_id, repo=repository.url)
        cache_use = CacheUse(**state["cache_use"])
        return CloudInspection(session_id, repository.slug, **found, cache_use=cache_use, cli=call)

    def wait_for_pull_request(
        self, timeout: float | None = 1800, *, repo: str | None = None, interval: float = 10
    ) -> CloudInspection:
        """Inspect until there is a pull request, with pauses that grow from `interval` seconds.

        Raises:
            WaitTimeout: There was none in time. `.result` is the last inspection, if any.
            OrchestratorError: The creation failed, or waiting cannot help.
        """
        return poll_for_pull_request(
            lambda seconds: self.session_id or self.wait(seconds),
            lambda seconds: self.inspect(repo=repo, timeout=seconds),
            timeout,
            interval,
        )

    def __repr__(self) -> str:
        return f"<CloudSession {self.session_id or self.job_id}: {self.status}>"

    @classmethod
    def _of_job(cls, job: Job, claude: StrPath | None) -> CloudSession:
        if job.folder.read_state()["action"] != "create":
            raise JobNotFound(f"{job.job_id} started no session. Attach by the session's id.")
        return cls(job, None, Path(job.folder.read("spec")["cache"]), claude)

    @classmethod
    def _stored(cls) -> Iterator[CloudSession]:
        for info in list_jobs(kind="cloud"):
            # A send or an inspection is a job too, for as long as it runs.
            with contextlib.suppress(JobNotFound, StoreError):
                yield cls._of_job(Job.find(info.job_id, "cloud"), None)

    def _state(self) -> dict[str, Any]:
        return self._job.state() if self._job else {}

    def _origin(self) -> tuple[Repository | None, str | None]:
        """The session's repository and base branch, from its job or else from the record."""
        session_id = self.session_id
        record = read_record(self._cache, session_id) if session_id else {}
        remote = self._job.folder.read("spec")["remote"] if self._job else None
        branch = self._state().get("base_branch") or record.get("base_branch")
        return Repository.parse(str(remote or record.get("repo"))), branch

    def _created_within(self, timeout: float | None) -> tuple[str, float | None]:
        """The session's id, and what is left of `timeout` once there is one."""
        check_positive("timeout", timeout)
        if session_id := self.session_id:
            return session_id, timeout
        began = time.monotonic()
        try:
            session_id = self.wait(timeout).session_id
        except WaitTimeout:
            raise DeadlineExceeded(
                f"The session did not exist after {timeout:g} s. Call wait() first."
            ) from None
        assert session_id is not None
        return session_id, timeout and max(0.001, timeout - (time.monotonic() - began))
