"""Bringing one pull request in line with its work: pushing, opening and describing it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import GitError, GitHubError, InvalidInput, OrchestratorError
from claude_orchestrator.github.api import Api, Facts, Pull
from claude_orchestrator.github.fetching import archived
from claude_orchestrator.github.gh import Gh
from claude_orchestrator.github.hosts import origin_of
from claude_orchestrator.publishing import wording
from claude_orchestrator.publishing.branch import PullBranch
from claude_orchestrator.publishing.options import PublishConfig
from claude_orchestrator.publishing.pull_request import as_seen
from claude_orchestrator.publishing.record import PullRecord, Push, key_for, write_pull
from claude_orchestrator.publishing.spec import NOTHING_TO_PUBLISH, Source
from claude_orchestrator.text import dollars
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.remotes import PUSH_DENIED, Remote
from claude_orchestrator.workspace.replay import Change
from claude_orchestrator.workspace.store_clones import is_store_clone

_PUSH_TRIES = 4


class Publisher:
    """Each step is stored, and each can be done twice, so a later call finishes what one began.

    Attributes:
        slight_error: What went wrong without holding the pull request up.
        replaced: The heads that we have pushed over, which GitHub may still report for a while.
    """

    api: Api
    facts: Facts

    def __init__(
        self, source: Source, record: PullRecord, config: PublishConfig, tell: Callable[[str], None]
    ) -> None:
        self.source = source
        self.record = record
        self.config = config
        self.tell = tell
        self.slight_error: OrchestratorError | None = None
        self.replaced: set[str | None] = set()

    def store(self, **facts: Any) -> None:
        self.save(self.record.replace(**facts))

    def save(self, record: PullRecord) -> None:
        if record != self.record:
            write_pull(record)
            self.record = record

    def publish(self, gh_for: Callable[[str], Gh], refs: str) -> None:
        """Afterwards the pull request exists, and if it is open it has all the work."""
        root, record = Path(self.source.root), self.record
        name, repository, push_to = origin_of(root)
        self.store(host=repository.host, repo=record.repo or repository.slug)
        self._remote = Remote(root, name, push_to, refs, with_blobs=is_store_clone(root))
        self.api = Api(gh_for(repository.host), repository.slug)
        self.facts = self.api.facts()
        self._check_same_repository()
        branch = record.branch or f"claude-pull/{ref_word(self.source.title, record.key)}"
        self.store(repo=self.api.slug, branch=branch)
        pull = self.api.pull(record.number) if record.number else self.api.pull_from(branch)
        if pull:
            self.save(as_seen(self.record, pull))
        if pull and pull.standing != "open":
            return None
        self._check_may_push()
        self.store(base=self._base_for(pull))
        fetched = self.push(self._with_work) if self._must_fetch(pull) else None
        if pull is None:
            pull = self._open(fetched or self.fetch())
        self.describe(pull, fetched)
        return self._add_people_and_labels(pull.number)

    def unpublished(self) -> tuple[list[Change], list[Change]]:
        """What the branch lacks of the work, and what it has that has since been undone."""
        record, work = self.record, self.source.changes
        has = {c.new for c in record.changes} | {
            r.commit for r in record.rounds if r.end == "pushed"
        }
        wanted = {change.new for change in work}
        undone = [c for c in record.changes if c.new not in wanted and self.source.is_whole]
        return [change for change in work if change.new not in has], undone

    def fetch(self) -> PullBranch:
        record = self.record
        branch = PullBranch(self._remote, self.source, str(record.base), str(record.branch))
        if record.push and branch.has(record.push.commit):
            self.store(changes=record.push.changes, push=None)
        elif branch.head is None and record.number is None:
            self.store(changes=(), push=None)
        return branch

    def push(self, commit_for: Callable[[PullBranch], str | None]) -> PullBranch:
        """Push what `commit_for` makes. If someone else pushes first, it is asked again."""
        for _ in range(_PUSH_TRIES):
            branch = self.fetch()
            if branch.head is None and self.record.number:
                raise GitError(f"{self.record.branch} was deleted on GitHub. Restore it there.")
            head, commit = branch.head, commit_for(branch)
            if commit is None or commit == head:
                return branch
            try:
                if not branch.push(commit):
                    continue
            except GitError as error:
                raise self._no_access(str(error)) if error.code == PUSH_DENIED else error from None
            self.replaced.add(head)
            self.store(head=commit, head_seen_at=time.time(), checks="pending", check_states=None)
            if (push := self.record.push) and push.commit == commit:
                self.store(changes=push.changes, push=None)
            return branch
        raise GitError(
            f"{self.record.branch} moved on GitHub each time before the push. Publish again.",
            code="PUSH_FAILED",
        )

    def describe(self, pull: Pull, branch: PullBranch | None) -> None:
        """A default never replaces what a person has written, or what an earlier call was given."""
        config = self.config
        fields = {n: text for n in ("title", "body") if (text := getattr(config, n)) is not None}
        is_ours = self.record.default_body == _digest(pull.body)
        if config.body is None and is_ours and list(self.record.described) != self._told_of():
            fields["body"] = self._default_body(branch or self.fetch())
        if new := {n: t for n, t in fields.items() if _digest(t) != _digest(getattr(pull, n))}:
            self.api.edit_pull(pull.number, **new)
            self.store(title=new.get("title", pull.title))
        if config.body is None and "body" in fields:
            self._note_default(fields["body"])

    def _must_fetch(self, pull: Pull | None) -> bool:
        return pull is None or bool(self.record.push) or any(self.unpublished())

    def _with_work(self, branch: PullBranch) -> str | None:
        added, undone = self.unpublished()
        commit = branch.with_work(added, undone) if added or undone else branch.head
        if branch.head is None and (commit is None or branch.branching_point(commit) == commit):
            raise InvalidInput(
                f"{self.record.base} on GitHub has all of this work already, so there is nothing "
                "to publish.",
                code=NOTHING_TO_PUBLISH,
            )
        changes = [*(c for c in self.record.changes if c not in undone), *added]
        # The conversation of the repairs so far knows nothing of the new work.
        self.store(session_id=None if added else self.record.session_id)
        if commit == branch.head:
            self.store(changes=changes, push=None)
        else:
            self.store(push=Push(commit=str(commit), changes=changes))
        return commit

    def _open(self, branch: PullBranch) -> Pull:
        config, record = self.config, self.record
        body = self._default_body(branch) if config.body is None else config.body
        if config.body is None:
            self._note_default(body)
        title = config.title or self.source.title
        fields = {"title": title, "body": body, "base": record.base, "draft": config.draft}
        pull = self.api.open_pull(str(record.branch), **fields)
        self.save(as_seen(self.record, pull))
        self.tell(f"opened {pull.html_url}")
        return pull

    def _default_body(self, branch: PullBranch) -> str:
        count, cost = len(self.record.rounds), dollars(self.record.repairs_cost_usd)
        repairs = f" Repairs since then: {count}, at {cost}." if count else ""
        return wording.default_body(self.source, branch.changed_files(), repairs, branch.template())

    def _told_of(self) -> list[str]:
        record = self.record
        return [*(change.new for change in record.changes), *(r.job_id for r in record.rounds)]

    def _note_default(self, body: str) -> None:
        self.store(default_body=_digest(body), described=self._told_of())

    def _add_people_and_labels(self, number: int) -> None:
        self._add("labels", number, self.api.add_labels, self.config.labels)
        self._add("reviewers", number, self.api.request_reviews, self.config.reviewers)

    def _add(
        self, field: str, number: int, add: Callable[[int, list[str]], None], names: Sequence[str]
    ) -> None:
        """Each is added once, so that one which a person has removed stays off."""
        if not (new := [name for name in names if name not in getattr(self.record, field)]):
            return
        try:
            add(number, new)
            self.store(**{field: [*getattr(self.record, field), *new]})
        except GitHubError as error:
            if error.code != GitHubError.code:
                raise
            # GitHub refuses all for the sake of one.
            for name in new if len(new) > 1 and error.status == 422 else ():
                self._add(field, number, add, [name])
            if len(new) == 1 or error.status != 422:
                error.args = (f"The {field} {', '.join(new)} could not be added. {error}",)
                self.slight_error = self.slight_error or error

    def _base_for(self, pull: Pull | None) -> str:
        asked, own = self.config.base, self.source.base
        if pull and asked not in (None, pull.base.ref):
            raise InvalidInput(
                f"{pull.html_url} is open against {pull.base.ref}. Leave `base` out, or change "
                "its base on GitHub."
            )
        if pull or (self.record.base and (self.record.changes or self.record.push) and not asked):
            return (pull and pull.base.ref) or str(self.record.base)
        remote = self._remote
        own = own and own.removeprefix("refs/heads/").removeprefix("refs/remotes/")
        own = own and own.removeprefix(f"{remote.name}/")
        listing = ("show-ref", "--quiet", "--verify", f"refs/remotes/{remote.name}/{own}")
        is_there = own and own != "HEAD" and not remote.git.attempt(*listing).returncode
        return asked or (str(own) if is_there else self.facts.default_branch)

    def _check_same_repository(self) -> None:
        """The same number would be someone else's pull request in another."""
        record, slug = self.record, self.api.slug.lower()
        if not record.number or str(record.repo).lower() == slug:
            return
        if Api(self.api.gh, str(record.repo)).facts().full_name.lower() != slug:
            raise InvalidInput(
                f"This work was published as {record.url}, and the remote is now {self.api.slug}. "
                "Point the remote back to go on with it."
            )

    def _check_may_push(self) -> None:
        if self.facts.archived:
            raise archived(self.api.slug)
        # The token of an app, as in GitHub Actions, has every permission shown as false.
        if self.facts.permissions.get("push") is False and self.facts.permissions.get("pull", True):
            raise self._no_access("Nothing was pushed.")

    def _no_access(self, detail: str) -> GitHubError:
        return GitHubError(
            f"You may not push to {self.api.slug}. {detail} Ask for write access, or use the fork "
            f"workflow: `gh repo fork {self.api.slug} --clone`, apply `changes.patch` there, and "
            "run `gh pr create`.",
            code=PUSH_DENIED,
        )


def _digest(text: str) -> str:
    """GitHub may change the line ends."""
    return key_for(text.replace("\r\n", "\n").strip())
