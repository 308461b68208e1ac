"""`CloudSession`: Claude Code in Anthropic's cloud, from a script."""

from __future__ import annotations

import builtins
import contextlib
import functools
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, Unpack, cast

from claude_orchestrator.checking import StrPath, check_positive, check_text, check_type, check_wait
from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.claude.locate import find_cli
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES
from claude_orchestrator.claude.screen.cloud_output import session_url
from claude_orchestrator.cloud import names
from claude_orchestrator.cloud.cache import cache_folder, read_record, write_record
from claude_orchestrator.cloud.calls import (
    DEFAULT_TIMEOUT,
    recorded_call,
    run_short_job,
    user_settings_only,
)
from claude_orchestrator.cloud.spec import CacheUse, CloudInspection, CloudSpec, CloudState
from claude_orchestrator.cloud.start import CloudOptions, cloud_config, start_session
from claude_orchestrator.errors import (
    CloudError,
    DeadlineExceeded,
    GitError,
    InvalidInput,
    JobNotFound,
    OrchestratorError,
    WaitTimeout,
)
from claude_orchestrator.github.hosts import GH_MISSING
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.job import KeeperJob
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.repository import Repository

Status = Literal["cloning", "starting", "running", "done", "failed", "cancelled"]

_STARTED_ELSEWHERE = CloudState.first("cloud", "", "", action="create", status="done")
_BACK_OFF = 1.5
_LONGEST_PAUSE = 120


@dataclass(frozen=True)
class SentMessage:
    """A receipt for a message that the service has queued. Claude has not answered it yet.

    Attributes:
        session_id: The id of the session that it was sent to.
        url: The session's page, where the answer will appear.
        cli: The call of the CLI that sent it.
    """

    session_id: str
    url: str
    cli: CliCall = field(repr=False)


class CloudSession(KeeperJob):
    """A handle on a Claude Code session that runs in Anthropic's cloud.

    `status`, `wait` and `cancel` are about creating the session, since the service does not tell
    when the session's own work ends. To follow that work, use `inspect` or `wait_for_pull_request`.
    If the session was started elsewhere, the facts about its creation are None. Threads may share a
    handle.
    """

    _KIND, _STATE = "cloud", CloudState

    def __init__(self, folder: JobFolder | None) -> None:
        if folder:
            super().__init__(folder)
        self._creation: JobLink[CloudState] | None = self._link if folder else None
        self._session_id: str | None = None
        self._claude: StrPath | None = None

    @functools.cached_property
    def _cache(self) -> Path:
        """The cache folder. It is read late, so that a job with a damaged spec can be cancelled."""
        job = self._creation
        return Path(job.folder.read("spec", CloudSpec).cache) if job else cache_folder(None)

    @classmethod
    def start(cls, description: str, **options: Unpack[CloudOptions]) -> CloudSession:
        """Begin to create a session, and return its handle at once. `description` is its task.

        Call `wait` to know that the session exists.

        Raises:
            InvalidInput: An option is unknown or wrong. Nothing was started.
        """
        config = cloud_config(description, options)
        session = cls(start_session(description, config))
        session._claude = config.claude
        return session

    @classmethod
    def attach(
        cls, session: str, *, cache: StrPath | None = None, claude: StrPath | None = None
    ) -> CloudSession:
        """Return the handle of a session that was started here or elsewhere.

        The service is not asked, so if the session does not exist, only the next call says so.

        Args:
            session: The session's id, its URL, or the id of the job that started it.
            cache: The folder in which clones of repositories are kept, if it is not the default.
            claude: The path of the Claude Code program. By default it is looked for.
        """
        check_type("session", session, str)
        check_type("claude", claude, StrPath | None)
        folder = cache_folder(cache)
        if session.strip().startswith("job_"):
            handle = super().attach(session)
        else:
            session_id = names.session_id_in(session)
            try:
                handle = super().attach(read_record(folder, session_id).get("job_id", ""))
            except (JobNotFound, InvalidInput):
                handle = cls(None)
            handle._session_id, handle._cache = session_id, folder
        handle._claude = claude
        return handle

    @property
    def job_id(self) -> str | None:  # type: ignore[override]
        """The id of the job that created the session, or None if it was started elsewhere."""
        return self._creation.job_id if self._creation else None

    @property
    def status(self) -> Status:
        """How far the creation has come. "done" means that the session exists."""
        return cast(Status, self._state().status)

    @property
    def ended(self) -> bool:
        """Whether the creation is over. The session's own work may go on."""
        return self._creation is None or super().ended

    @property
    def session_id(self) -> str | None:
        """The session's id. It is None until the session has been created."""
        return self._session_id or self._state().session_id

    @property
    def url(self) -> str | None:
        """The address of the session's page. It is None until the session has been created."""
        session_id = self.session_id
        return session_id and session_url(session_id)

    @property
    def title(self) -> str | None:
        """The title that the CLI printed for the session, or None."""
        return self._state().session_title

    @property
    def warnings(self) -> builtins.list[str]:
        """The CLI's notices, such as that the branch is not on GitHub."""
        return builtins.list(self._state().warnings)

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
        """The id of the self-hosted environment that was asked for, or None."""
        return self._state().environment

    @property
    def cwd(self) -> Path | None:
        """The local folder in which the CLI ran: your checkout, or the library's clone."""
        return Path(self._state().cwd) if self._creation else None

    @property
    def cache_use(self) -> CacheUse | None:
        """How the library's clone was prepared for this session, or None if none was."""
        return self._state().cache_use

    @property
    def elapsed(self) -> float | None:
        """The seconds that the creation took, or has taken so far."""
        state = self._state()
        return (state.ended_at or time.time()) - state.created_at if self._creation else None

    @property
    def cli(self) -> CliCall | None:
        """The call of the CLI that creates the session. It is None until that has printed."""
        return recorded_call(self._creation.folder) if self._creation else None

    @property
    def error(self) -> OrchestratorError | None:
        """The error that `wait` would raise, or None. Its `result` is the same as `cli`."""
        return stored.rebuilt(self.cli) if (stored := self._state().error) else None

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the session exists, and return this handle.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The creation goes on.
            OrchestratorError: The creation failed or was cancelled.
        """
        if self._creation:
            self._creation.wait(timeout)
        if error := self.error:
            raise error
        return self

    def cancel(self) -> None:
        """Stop the creation, and return when its processes are gone.

        A session that exists already is not stopped.
        """
        if self._creation:
            self._creation.cancel()

    def send(self, message: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> SentMessage:
        """Queue a message for the session, and return without waiting for an answer.

        If the session is still being created, this waits for that first.

        Raises:
            CloudError: The service refused the message.
            DeadlineExceeded: `timeout` seconds passed first.
        """
        check_text("message", message, MAX_PROMPT_BYTES)
        session_id, left = self._created_within(timeout)
        argv = [find_cli(self._claude), "-p", f"--cloud={session_id}", "--output-format=json"]
        state = CloudState.first("cloud", f"Send to {session_id}", "/", action="send")
        spec = CloudSpec(argv=[*argv, *user_settings_only()])
        _, call = run_short_job(state, spec, left, message)
        return SentMessage(session_id, session_url(session_id), call)

    def inspect(
        self, *, repo: str | None = None, timeout: float | None = DEFAULT_TIMEOUT
    ) -> CloudInspection:
        """Find out which branch and pull request the session has made so far.

        It works in the library's own clone, so no checkout of yours is touched.

        Args:
            repo: The session's repository as "owner/name". Give it for a session that was started
                elsewhere.
            timeout: The most seconds that this may take.

        Raises:
            CloudError: The repository is not known, or the service refused the call.
            DeadlineExceeded: `timeout` seconds passed first.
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
        # The base branch is left out: it may be gone, and a teleport can start from any branch.
        spec = CloudSpec(
            argv=[find_cli(self._claude), f"--teleport={session_id}", *user_settings_only()],
            repo=repository.slug,
            remote=repository.url,
            cache=str(self._cache),
        )
        state = CloudState.first("cloud", f"Inspect {session_id}", "/", action="inspect")
        state, call = run_short_job(state, spec, left)
        assert state.found is not None and state.cache_use is not None
        found = dict(state.found)
        if is_recorded:
            found["base_branch"] = base_branch or found["base_branch"]
        elif found["branch"] and recorded is None:
            write_record(self._cache, session_id, repo=repository.url)
        return CloudInspection(
            session_id, repository.slug, **found, cache_use=state.cache_use, cli=call
        )

    def wait_for_pull_request(
        self, timeout: float | None = 1800, *, repo: str | None = None, interval: float = 10
    ) -> CloudInspection:
        """Call `inspect` until the session has opened a pull request, and return that inspection.

        Args:
            timeout: The most seconds to wait. With 0 it looks once, and with None for ever.
            repo: As for `inspect`.
            interval: The seconds of the first pause between looks. Later pauses are longer.

        Raises:
            WaitTimeout: There was none in time. The error's `result` is the last inspection, if
                any.
            OrchestratorError: The creation failed, or something is wrong that waiting cannot mend,
                such as a missing `gh`.
        """
        check_wait(timeout)
        check_type("interval", interval, float)
        check_positive("interval", interval)
        deadline = Deadline(timeout)
        # This is outside the loop, which would retry a failed creation.
        if not self.session_id:
            self.wait(DEFAULT_TIMEOUT if timeout == 0 else timeout)
        last, reason, pause = None, "No inspection ended in that time.", interval
        while True:
            # A timeout of zero asks for one look.
            left = DEFAULT_TIMEOUT if timeout == 0 else max(deadline.within(DEFAULT_TIMEOUT), 0.001)
            try:
                last = self.inspect(repo=repo, timeout=left)
            except DeadlineExceeded:
                pass
            except (CloudError, GitError) as error:
                # A teleport may fail until the branch is pushed, and a fetch may fail for a while.
                if not (error.code == "CLI_EXIT_NONZERO" or (last and isinstance(error, GitError))):
                    raise
                reason = str(error)
            else:
                if last.pr_url:
                    return last
                if last.pr_error == GH_MISSING:
                    raise CloudError(GH_MISSING, code="GH_NOT_FOUND", result=last)
                branch = last.branch or "not pushed yet"
                reason = last.pr_error or f"The session's branch is {branch}."
            time.sleep(deadline.within(pause))
            pause = min(pause * _BACK_OFF, max(interval, _LONGEST_PAUSE))
            if deadline.passed:
                raise WaitTimeout(
                    f"No pull request was found in {timeout:g} s. {reason}\nWait again, or ask the "
                    "session to open one.",
                    result=last,
                )

    def __repr__(self) -> str:
        state = self._creation.peek() if self._creation else _STARTED_ELSEWHERE
        name = self._session_id or (state and state.session_id) or self.job_id
        return f"<CloudSession {name}: {state.status if state else 'lost or damaged'}>"

    def _is_over(self) -> bool:
        return self._creation is None or super()._is_over()

    def _is_at_rest(self) -> bool:
        return self._creation is None or super()._is_at_rest()

    def _ask_to_stop(self) -> None:
        if self._creation:
            self._creation.ask_to_stop()

    def _keeper_pipe(self) -> contextlib.AbstractContextManager[int | None]:
        return self._creation.control() if self._creation else contextlib.nullcontext()

    def _loops(self) -> tuple[()]:
        return ()

    @classmethod
    def _of(cls, folder: JobFolder) -> Self:
        session = super()._of(folder)
        # A send or an inspection is a job too, for as long as it runs.
        if folder.read_state(CloudState).action != "create":
            raise JobNotFound(f"{folder.job_id} started no session. Attach by the session's id.")
        return session

    def _state(self) -> CloudState:
        return self._creation.state() if self._creation else _STARTED_ELSEWHERE

    def _origin(self) -> tuple[Repository | None, str | None]:
        """Return the session's repository and base branch, from its job or else from the record."""
        session_id = self.session_id
        record = read_record(self._cache, session_id) if session_id else {}
        remote = self._creation.folder.read("spec", CloudSpec).remote if self._creation else None
        branch = self._state().base_branch or record.get("base_branch")
        return Repository.parse(str(remote or record.get("repo"))), branch

    def _created_within(self, timeout: float | None) -> tuple[str, float | None]:
        """Wait until the session exists. Return its id, and what is left of `timeout`."""
        check_positive("timeout", timeout)
        if session_id := self.session_id:
            return session_id, timeout
        deadline = Deadline(timeout)
        try:
            session_id = self.wait(timeout).session_id
        except WaitTimeout:
            raise DeadlineExceeded(
                f"The session did not exist after {timeout:g} s. Call wait() first."
            ) from None
        assert session_id is not None
        return session_id, deadline.left
