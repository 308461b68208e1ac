"""The work of a run or a conversation, as `publish` takes it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import GitError, InvalidInput, StoreError
from claude_orchestrator.github.hosts import origin_of
from claude_orchestrator.headless.on_behalf import check_place
from claude_orchestrator.headless.options import stored_values
from claude_orchestrator.headless.spec import ConversationState, ResultRecord, RunSpec, RunState
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy
from claude_orchestrator.publishing import record as records
from claude_orchestrator.publishing.spec import NOTHING_TO_PUBLISH, Source
from claude_orchestrator.publishing.wording import inert, shortened
from claude_orchestrator.text import one_line
from claude_orchestrator.tokens import without_secrets
from claude_orchestrator.workspace.branches import branch_tip
from claude_orchestrator.workspace.git import Git, as_lines
from claude_orchestrator.workspace.planning import worktree_of
from claude_orchestrator.workspace.replay import Change
from claude_orchestrator.workspace.spec import WorktreePlan
from claude_orchestrator.workspace.versions import archive_of
from claude_orchestrator.workspace.worktree import WorktreeState


def key_of(job: JobFolder) -> str:
    """A conversation has one pull request, whichever of its results is published."""
    with contextlib.suppress(StoreError):
        return records.key_for(job.read_state(RunState).session_id or job.job_id)
    return records.key_for(job.job_id)


def options_of_job(job: JobFolder) -> dict[str, Any]:
    """The job's options, as far as they are stored."""
    return stored_values(job.path / "spec.json", job.read("spec", RunSpec).options)


def check_policy(options: Sequence[Mapping[str, Any]], of_caller: Policy | None) -> None:
    """Raise unless work that ran with these options may be published."""
    for policy in filter(None, (of_caller, *(given.get("policy") for given in options))):
        policy.check_publish()
    if of_caller:
        for given in options:
            check_place(of_caller, given)


class Lineage:
    """A run, a conversation or one of its turns, with the jobs whose work it went on from.

    Making one raises unless there is work to publish.

    Attributes:
        job: The run or the conversation.
        runs: The runs and turns that can still be read, oldest first, without repairs.
    """

    def __init__(self, job: JobFolder) -> None:
        state = JobLink(job, ConversationState).state()
        self.job = JobFolder.of(state.turn_of) if state.turn_of else job
        turns = JobLink(self.job, ConversationState).state().turns
        if state.turn_of and job.job_id not in turns:
            raise _nothing(f"{job.job_id} was rewound, so its work is gone")
        self._turns = list(turns[: turns.index(job.job_id) + 1] if state.turn_of else turns)
        self._is_conversation = state.kind == "conversation"
        if (plan := worktree_of(self.job)) is None:
            raise _not_isolated(self.job)
        self.plan: WorktreePlan = plan
        self._earlier = [f for f in map(JobFolder.of, plan.earlier) if f.has("state")]
        self._repairs = [f for f in (*self._earlier, self.job) if f.read_state(RunState).repair_of]
        own = list(map(JobFolder.of, self._turns)) if turns or self._is_conversation else [job]
        if not own:
            url = records.read_pull(key_of(job)).url
            raise _nothing("The conversation has no turn", f" Close {url}." if url else "")
        self.runs = [*(run for f in self._earlier for run in _runs_in(f)), *own]
        self.runs = [
            r for r in self.runs if r.has("result") and not r.read_state(RunState).repair_of
        ]
        if (last := JobLink(own[-1], RunState).state()).status != "done" or not self.runs:
            raise InvalidInput(
                f"The status of {last.job_id} is {last.status!r}, and only work that is done can "
                "be published. Wait for it, or finish it with a follow-up.",
                code=NOTHING_TO_PUBLISH,
            )

    def source(self, key: str) -> Source:
        manifest = archive_of(self.job).read()
        root, specs = Path(manifest.root), [run.read("spec", RunSpec) for run in self.runs]
        results = [run.read("result", ResultRecord) for run in self.runs]
        if not root.is_dir():
            raise GitError(f"The checkout {root} is gone. Put it back there to publish the work.")
        origin, record = next(iter(self.plan.earlier), self.job.job_id), records.read_pull(key)
        is_published = origin in record.origins
        commits, left_out = self._commits([c for c, _ in manifest.commits], is_published)
        if commits and not branch_tip(root, str(manifest.branch)):
            if not is_published:
                raise _nothing(f"The branch {manifest.branch} was deleted")
            commits = []
        elif not (commits or is_published):
            advice = f" Close {record.url}, which has earlier work." * (record.state == "open")
            raise _nothing("The work changed no file that git has", advice)
        origin_of(root)
        states = [job.read_state(ConversationState) for job in (*self._earlier, self.job)]
        rewound = (JobFolder.of(turn) for state in states for turn in state.rewound)
        options = [options_of_job(f) for f in (*self._earlier, self.job) if _runs_in(f)]
        chosen = [str(o["commit_message"]) for o in options if o.get("commit_message")]
        costs = [result.cost_usd for result in results]
        own_title = one_line(chosen[0].strip().partition("\n")[0]) if chosen else ""
        first = worktree_of(self._earlier[0]) if self._repairs else None
        return Source(
            key=key,
            root=str(root),
            began_on=(first or self.plan).base,
            changes=changes_of(Git(root), commits, chosen),
            rewound=[c for turn in rewound if archive_of(turn).exists() for c in _made_by(turn)],
            origins=[origin],
            had_shell=any(spec.shell for spec in specs),
            started_at=states[0].created_at,
            base=next((str(o["base"]) for o in options if o.get("base")), None),
            title=own_title or title_for(specs[0].prompt),
            asked=[shortened(spec.prompt) for spec in specs],
            said=shortened(results[-1].text.replace(f"{self.plan.folder}/", "")),
            checks=[without_secrets(c.command or str(c.function)) for c in specs[-1].checks],
            cost_usd=None if None in costs else sum(filter(None, costs)),
            warnings=[_left_out(manifest.branch, left_out)] if left_out else [],
        )

    def _commits(self, on_branch: list[str], is_published: bool) -> tuple[list[str], list[str]]:
        """Those that the jobs made, and those that someone else put between them."""
        if self._turns and not self._is_conversation:
            made = [c for turn in map(JobFolder.of, self._turns) for c in _made_by(turn)]
            made += [c for job in self._earlier for c in _made_by(job)]
            end = max((on_branch.index(c) + 1 for c in made if c in on_branch), default=0)
            on_branch = on_branch[:end]
        if self._repairs and is_published:
            # The pull request has what lies under a repair.
            start = self._repairs[-1].read("worktree", WorktreePlan).start
            on_branch = on_branch[on_branch.index(start) + 1 :] if start in on_branch else on_branch
        if not archive_of(self.job).read().has_foreign:
            return on_branch, []
        own = {commit for job in (*self._earlier, self.job) for commit in _made_by(job)}
        return [c for c in on_branch if c in own], [c for c in on_branch if c not in own]


def changes_of(git: Git, commits: Sequence[str], chosen: Collection[str]) -> list[Change]:
    """A message that is not among those that the user has `chosen` comes from a prompt."""
    if not commits:
        return []
    listing = ("rev-list", "--no-walk=unsorted", "--format=%P%n%B%x00", "--encoding=UTF-8")
    said = git.run(*listing, "--stdin", stdin=as_lines(commits)).decode(errors="replace")
    changes = []
    for entry in said.split("\0\n")[:-1]:
        first, parents, message = entry.split("\n", 2)
        if not parents:
            raise GitError("The work begins a new history, so it fits on no branch of GitHub's.")
        is_chosen = message.strip() in map(str.strip, chosen)
        message = message if is_chosen else inert(message)
        changes.append(Change(old=parents.split()[0], new=first.split()[1], message=message))
    return changes


def title_for(prompt: str) -> str:
    return inert(one_line(without_secrets(prompt.lstrip()[:2000]).partition("\n")[0], 72))


def _runs_in(job: JobFolder) -> list[JobFolder]:
    """The run itself, or a conversation's turns. An interactive session has none."""
    state = job.read_state(ConversationState)
    return [job] if state.kind == "local" else list(map(JobFolder.of, state.turns))


def _made_by(job: JobFolder) -> list[str]:
    """The commits on the branch that hold a job's own work."""
    state, made = job.read_state(ConversationState), []
    for turn in map(JobFolder.of, state.turns):
        made += _made_by(turn) if archive_of(turn).exists() else []
    tree = job.read("worktree", WorktreeState) if job.has("worktree") else None
    if state.turn_of or (tree and tree.tip not in (None, tree.parent)):
        made += [commit for commit, _ in archive_of(job).read().commits[-1:]]
    return made


def _left_out(branch: str | None, commits: Sequence[str]) -> str:
    ids = " ".join(commit[:12] for commit in commits[:10])
    return (
        f"{branch} has commits that no run made, which were not published: {ids}. Push them to the "
        "pull request's branch yourself, if they belong there."
    )


def _not_isolated(job: JobFolder) -> InvalidInput:
    """A batch isolates only the tasks that may write, so there the mode is what is missing."""
    archive = archive_of(job)
    is_editing = job.read("spec", RunSpec).permission_mode in ("acceptEdits", "auto")
    if is_editing or (archive.exists() and archive.read().edits):
        return InvalidInput(
            "Only isolated work can be published, since work in place is mixed with yours. "
            "Run it with worktree=True."
        )
    return InvalidInput(
        "The work changed no file, and its permission mode accepts no edits. Run it with "
        'permission_mode="acceptEdits" and, outside a batch, with worktree=True.'
    )


def _nothing(why: str, advice: str = "") -> InvalidInput:
    return InvalidInput(f"{why}, so there is nothing to publish.{advice}", code=NOTHING_TO_PUBLISH)
