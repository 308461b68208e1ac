"""A pull request's title, body, labels and reviewers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from claude_orchestrator.errors import GitHubError
from claude_orchestrator.github.api import Api, Pull
from claude_orchestrator.publishing import wording
from claude_orchestrator.publishing.branch import PullBranch
from claude_orchestrator.publishing.options import PublishConfig
from claude_orchestrator.publishing.record import PullRecord, key_for
from claude_orchestrator.publishing.spec import Source
from claude_orchestrator.text import dollars


class _Publisher(Protocol):
    api: Api
    config: PublishConfig
    record: PullRecord
    source: Source

    def store(self, **facts: Any) -> None: ...

    def fetch(self) -> PullBranch: ...


class Description:
    """`error` says why a label or a reviewer could not be added, which holds nothing else up."""

    def __init__(self, publisher: _Publisher) -> None:
        self._publisher = publisher
        self._config = publisher.config
        self.error: GitHubError | None = None

    def first(self, branch: PullBranch) -> dict[str, str]:
        """The title and the body to open it with."""
        body = self._config.body
        if body is None:
            self._note_default(body := self._default_body(branch))
        return {"title": self._config.title or self._publisher.source.title, "body": body}

    def update(self, pull: Pull, branch: PullBranch | None, title: str | None = None) -> None:
        """The default body replaces only itself. `title` is a default that is to replace any."""
        config, publisher, record = self._config, self._publisher, self._publisher.record
        fields = {"title": config.title or title, "body": config.body}
        is_stale = record.default_body == _digest(pull.body) and record.described != self._told_of()
        if is_stale := is_stale and config.body is None:
            fields["body"] = self._default_body(branch or publisher.fetch())
        wanted = {name: text for name, text in fields.items() if text is not None}
        if new := {n: t for n, t in wanted.items() if _digest(t) != _digest(getattr(pull, n))}:
            publisher.api.edit_pull(pull.number, **new)
            publisher.store(title=new.get("title", pull.title))
        if is_stale:
            self._note_default(wanted["body"])

    def add_labels_and_reviewers(self, number: int) -> None:
        api = self._publisher.api
        self._add("labels", number, api.add_labels, self._config.labels)
        self._add("reviewers", number, api.request_reviews, self._config.reviewers)

    def _default_body(self, branch: PullBranch) -> str:
        record, source = self._publisher.record, self._publisher.source
        count, cost = len(record.rounds), dollars(record.repairs_cost_usd)
        repairs = f" Repairs since then: {count}, at {cost}." if count else ""
        return wording.default_body(source, branch.changed_files(), repairs, branch.template())

    def _told_of(self) -> list[str]:
        record = self._publisher.record
        return [*(change.new for change in record.changes), *(r.job_id for r in record.rounds)]

    def _note_default(self, body: str) -> None:
        self._publisher.store(default_body=_digest(body), described=self._told_of())

    def _add(
        self, field: str, number: int, add: Callable[[int, list[str]], None], names: Sequence[str]
    ) -> None:
        """Each is added once, so that one which a person has removed stays off."""
        added = getattr(self._publisher.record, field)
        if not (new := [name for name in names if name not in added]):
            return
        try:
            add(number, new)
            self._publisher.store(**{field: [*added, *new]})
        except GitHubError as error:
            if error.code != GitHubError.code:
                raise
            if error.status == 422 and len(new) > 1:
                # GitHub refuses all for the sake of one.
                for name in new:
                    self._add(field, number, add, [name])
            else:
                error.args = (f"The {field} {', '.join(new)} could not be added. {error}",)
                self.error = self.error or error


def _digest(text: str) -> str:
    """GitHub may change the line ends."""
    return key_for(text.replace("\r\n", "\n").strip())
