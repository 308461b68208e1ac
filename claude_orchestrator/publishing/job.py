"""`PublishJob`: starting a `publish`, and the handle on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from claude_orchestrator import loops
from claude_orchestrator.display.progress import JobWithProgress
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.github.hosts import find_gh
from claude_orchestrator.jobs.call_server import Handler
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.state import Private, State
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.jobs.traced import traced
from claude_orchestrator.publishing.pull_request import PullRequest
from claude_orchestrator.publishing.record import read_pull
from claude_orchestrator.publishing.spec import PublishRecord, PublishSpec
from claude_orchestrator.tracing.facts import OURS

P_co = TypeVar("P_co", covariant=True, default=Any)


class PublishJob(JobWithProgress, Generic[P_co]):
    """A handle on a call of `publish`, from `publish(wait=False)`, `attach` or `list`.

    Its `status` is "starting", "running", "done", "failed" or "cancelled". It is "done" only if no
    pull request has an `error`. However it ends, the next `publish` goes on where it stopped.
    """

    _KIND = "publish"

    @property
    def pull_requests(self) -> list[PullRequest]:
        """The pull requests as they now stand, or after the end as the job left them."""
        folder = self._link.folder
        if self.ended and folder.has("result"):
            return list(map(PullRequest, folder.read("result", PublishRecord).pulls))
        return [PullRequest(read_pull(source.key)) for source in self._spec().sources]

    @property
    def result(self) -> P_co | None:
        """The pull request, or for a batch the list of them. It is None until the job has ended."""
        if not self.ended:
            return None
        pulls = self.pull_requests
        return cast(P_co, pulls if self._spec().is_batch else pulls[0])

    @property
    def error(self) -> OrchestratorError | None:
        """Why the job stopped early, or else the first `error` of a pull request, or None."""
        stored = self._link.state().error
        return stored.rebuilt(self.result) if stored else None

    def wait(self, timeout: float | None = None) -> P_co:
        """Wait until the job has ended, and return the pull request, or for a batch the list.

        Raises:
            WaitTimeout: `timeout` seconds passed first. The job goes on.
            OrchestratorError: Whatever `publish` would have raised, had it waited. The error's
                `result` holds the pull request or the list.
        """
        self._wait_for_end(timeout)
        folder, error = self._link.folder, self.error
        if error and (not folder.has("result") or folder.read("result", PublishRecord).raises):
            raise error
        return cast(P_co, self.result)

    def __await__(self) -> Generator[Any, None, P_co]:
        return super().__await__()

    def _spec(self) -> PublishSpec:
        return self._link.folder.read("spec", PublishSpec)

    def _outcome_text(self) -> str:
        pulls = self.pull_requests
        counts = Counter[str](pull.state or "not opened" for pull in pulls)
        counts["with an error"] = sum(bool(pull.error and pull.url) for pull in pulls)
        told = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        return str(pulls[0]) if len(pulls) == 1 else f"Pull requests: {told or 'none'}"


def start_publishing(
    spec: PublishSpec,
    title: str,
    cwd: str,
    handlers: Mapping[str, Handler],
    loop: loops.Loop,
    *,
    progress: bool,
    wait: bool,
) -> Any:
    """Return the job, or with `wait` what it gives."""
    find_gh()
    if wait:
        loops.check_may_block(loop)
    state, deadline = State.first("publish", title, cwd), Deadline(spec.config.timeout)
    with traced(f"{OURS}publish", JobFolder.of(state.job_id)) as trace:
        state = state.replace(trace=trace)
        folder = launch(state, spec, Private(env={}), deadline, handlers=handlers, loop=loop)
    job = PublishJob[Any](folder)
    if progress:
        job._show_progress()
    if not wait:
        return job
    with job:
        return job.wait()
