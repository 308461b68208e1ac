"""Bringing one pull request in line with its work: finding it, pushing, and opening it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import GitError, GitHubError, InvalidInput
from claude_orchestrator.github.api import Api, Facts, Pull
from claude_orchestrator.github.fetching import archived
from claude_orchestrator.github.gh import Gh
from claude_orchestrator.github.hosts import origin_of
from claude_orchestrator.publishing.branch import PullBranch
from claude_orchestrator.publishing.describing import Description
from claude_orchestrator.publishing.options import PublishConfig
from claude_orchestrator.publishing.pull_request import as_seen
from claude_orchestrator.publishing.record import PullRecord, Push, write_pull
from claude_orchestrator.publishing.spec import NOTHING_TO_PUBLISH, Source
from claude_orchestrator.workspace.ancestry import is_ancestor
from claude_orchestrator.workspace.branches import ref_word
from claude_orchestrator.workspace.remotes import PUSH_DENIED, Remote
from claude_orchestrator.workspace.replay import Change
from claude_orchestrator.workspace.store_clones import is_store_clone

LOST_WORK = "its branch was force-pushed, and no longer has the work as it was published"
_PUSH_TRIES = 4


class Publisher:
    """Each step is stored, and each can be done twice, so a later call finishes what one began.

    Attributes:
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
        self.description = Description(self)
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
        self.store(repo=self.api.slug)
        pull = self._find()
        if pull and pull.standing != "open":
            return
        self._check_may_push()
        self.store(base=self._base_for(pull))
        is_afresh = self._is_afresh()
        fetched = self.push(self._with_work) if self._must_fetch(pull) else None
        if pull is None:
            pull = self._open(fetched or self.fetch())
        elif self.has_lost_work():
            self._warn(f"The pull request may lack something: {LOST_WORK}.")
        if self.facts.fork and not is_store_clone(root):
            self._warn(f"It is in the fork {self.api.slug}, which is the checkout's {name!r}.")
        self.description.update(pull, fetched, self.source.title if is_afresh else None)
        self.description.add_labels_and_reviewers(pull.number)

    def unpublished(self) -> tuple[list[Change], list[Change]]:
        """What the branch lacks of the work, and what it has that has since been undone."""
        record, source = self.record, self.source
        repairs = {round_.commit for round_ in record.rounds if round_.end == "pushed"}
        has = repairs | {change.new for change in record.changes}
        wanted, is_whole = {c.new for c in source.changes}, source.is_whole or self._is_afresh()
        undone = [c for c in record.changes if c.new not in wanted]
        undone = [c for c in undone if is_whole or c.new in source.rewound]
        return [change for change in source.changes if change.new not in has], undone

    def has_lost_work(self) -> bool:
        """Whether the head that was last seen lacks what we pushed."""
        head, tip = self.record.head, self.record.tip
        if tip is None or head == tip:
            return False
        if self.record.state == "open":
            return not self.fetch().has_content_of(tip)
        return is_ancestor(self._remote.git, str(head), tip)

    def fetch(self) -> PullBranch:
        record = self.record
        branch = PullBranch(self._remote, self.source, str(record.base), str(record.branch))
        self._confirm(branch.has)
        if branch.head is None and record.number is None:
            self.store(changes=(), tip=None, push=None)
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
            self.save(self.record.with_head(commit).replace(tip=commit))
            self._confirm(commit.__eq__)
            return branch
        raise GitError(
            f"{self.record.branch} moved on GitHub each time before the push. Publish again.",
            code="PUSH_FAILED",
        )

    def _confirm(self, is_on_branch: Callable[[str], bool]) -> None:
        if (push := self.record.push) and is_on_branch(push.tip):
            self.store(**vars(push), push=None)

    def _find(self) -> Pull | None:
        record, source = self.record, self.source
        if self._is_other_work() and max(source.origins) < max(record.origins):
            raise InvalidInput(
                f"Newer work has replaced this in {record.url}. Publish that.",
                code=NOTHING_TO_PUBLISH,
            )
        word = ref_word(source.title, " ".join([record.key, *source.origins[:1]]))
        self.store(branch=record.branch or f"claude-pull/{word}")
        branch = str(self.record.branch)
        pull = self.api.pull(record.number) if record.number else self.api.pull_from(branch)
        if pull and pull.standing != "open" and self._is_other_work():
            kept = ("key", "name", "job_id", "host", "repo", "warnings")
            self.save(PullRecord(**{name: getattr(self.record, name) for name in kept}))
            return self._find()
        if pull:
            self.save(as_seen(self.record, pull))
            self._confirm(lambda tip: tip == pull.head.sha)
        return pull

    def _is_other_work(self) -> bool:
        """Whether it shares no run with what was published, as after a task was run afresh."""
        published = set(self.record.origins)
        return bool(published) and published.isdisjoint(self.source.origins)

    def _is_afresh(self) -> bool:
        """Other work that was begun on top of the published work only adds to it."""
        newest, git = self.record.changes[-1:], self._remote.git
        return self._is_other_work() and not any(
            is_ancestor(git, change.new, self.source.began_on) for change in newest
        )

    def _must_fetch(self, pull: Pull | None) -> bool:
        return pull is None or bool(self.record.push) or any(self.unpublished())

    def _with_work(self, branch: PullBranch) -> str | None:
        record, (added, undone) = self.record, self.unpublished()
        if not (added or undone or branch.head is None):
            return None
        changes = [*(c for c in record.changes if c not in undone), *added]
        repairs = [round_.pushed_as for round_ in record.rounds if round_.pushed_as]
        replaceable = [*record.commits, *(repairs if self._is_afresh() else ())]
        if undone and branch.head:
            commit = branch.rebuilt(changes, replaceable, repairs)
        else:
            commit = branch.with_work(added)
        if (undone or not record.number) and branch.adds_nothing(commit):
            advice = f" Close {record.url}, which has earlier work." if record.number else ""
            raise InvalidInput(
                f"The work adds nothing to {record.base} as it is on GitHub, so there is nothing "
                f"to publish.{advice}",
                code=NOTHING_TO_PUBLISH,
            )
        before = set(branch.own_commits(branch.head) if branch.head else ())
        push = Push(
            tip=commit,
            changes=changes,
            commits=[*replaceable, *(c for c in branch.own_commits(commit) if c not in before)],
            origins=sorted({*self.source.origins, *(() if self._is_afresh() else record.origins)}),
        )
        # The conversation of the repairs so far knows nothing of the new work.
        self.store(push=push, session_id=None)
        self._confirm(lambda tip: tip == branch.head)
        return commit

    def _warn(self, text: str) -> None:
        self.store(warnings=[*self.record.warnings, text])

    def _open(self, branch: PullBranch) -> Pull:
        record = self.record
        fields = {**self.description.first(branch), "base": record.base, "draft": self.config.draft}
        pull = self.api.open_pull(str(record.branch), **fields)
        self.save(as_seen(self.record, pull))
        self.tell(f"opened {pull.html_url}")
        return pull

    def _base_for(self, pull: Pull | None) -> str:
        record, asked = self.record, self.config.base
        asked = asked and (self._branch_named(asked) or asked)
        if pull and asked not in (None, pull.base.ref):
            raise InvalidInput(
                f"{pull.html_url} is open against {pull.base.ref}. Leave `base` out, or change "
                "its base on GitHub."
            )
        if pull or (not asked and (record.changes or record.push)):
            return str(record.base)
        return asked or self._branch_named(self.source.base) or self.facts.default_branch

    def _branch_named(self, ref: str | None) -> str | None:
        """The branch on GitHub that a ref such as "origin/main" stands for, if there is one."""
        name = (ref or "").removeprefix("refs/heads/").removeprefix("refs/remotes/")
        names = dict.fromkeys(filter(None, [name, name.removeprefix(f"{self._remote.name}/")]))
        return next(filter(self._remote.has_branch, names), None)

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
