"""A pull request, and what people write on it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from claude_orchestrator.checking import check_type
from claude_orchestrator.testing.github.bare import Bare

ReviewVerdict = Literal["changes", "approve", "comment"]

_REVIEW_STATES = {"changes": "CHANGES_REQUESTED", "approve": "APPROVED", "comment": "COMMENTED"}
_post_ids = itertools.count(5001)


@dataclass(frozen=True)
class Post:
    """A review or a comment. `details` are the fields that only its kind has in the API."""

    kind: Literal["review", "line", "comment"]
    user: str
    body: str
    details: Mapping[str, object] = field(default_factory=dict)
    id: int = field(default_factory=lambda: next(_post_ids))
    at: float = field(default_factory=time.time)


@dataclass(eq=False)
class ScriptedPull:
    """A pull request on a `ScriptedGitHub`, which you can inspect, review or close.

    To edit it as a person would, assign to `title`, `body` or `draft`.

    Attributes:
        number: Its number in the repository.
        url: Its address.
        repo: Its repository, as "owner/name".
        title: Its title.
        body: Its description.
        branch: The branch that holds the work.
        base: The branch that it is to be merged into.
        draft: Whether it is a draft.
        author: The login of whoever opened it.
        fork_of: The owner of the fork that has the branch, or None if it is not from a fork.
        labels: Its labels.
        reviewers: Who has been asked to review it. A team is written as "owner/team".
        merged_head: The id of the branch's commit that was merged, or None if it is not merged.
    """

    number: int
    url: str
    repo: str
    title: str
    body: str
    branch: str
    base: str
    draft: bool
    author: str
    fork_of: str | None
    _bare: Bare = field(repr=False)
    _posts: list[Post] = field(repr=False)
    _head: str
    labels: list[str] = field(default_factory=list)
    reviewers: list[str] = field(default_factory=list)
    merged_head: str | None = None
    _closed: bool = False

    @property
    def state(self) -> Literal["open", "merged", "closed"]:
        """Whether it is "open", "merged" or "closed"."""
        return "merged" if self.merged_head else "closed" if self._closed else "open"

    @property
    def head(self) -> str:
        """The id of the branch's newest commit. It stays fixed once the pull request is closed."""
        if self.state == "open" and not self.fork_of:
            self._head = self._bare.tip(self.branch) or self._head
        return self.merged_head or self._head

    def review(
        self,
        user: str,
        verdict: ReviewVerdict = "changes",
        body: str = "",
        comments: Mapping[str, str] | None = None,
    ) -> None:
        """Add a review of the newest commit.

        Args:
            user: The reviewer's login.
            verdict: "changes" asks for changes, "approve" approves, and "comment" does neither.
            body: The review's text.
            comments: Remarks by a file's path. Each is put on the first line of its file.
        """
        check_type("user", user, str)
        check_type("verdict", verdict, ReviewVerdict)
        check_type("body", body, str)
        check_type("comments", comments, Mapping[str, str] | None)
        commit = {"commit_id": self.head}
        review = Post("review", user, body, {**commit, "state": _REVIEW_STATES[verdict]})
        place = {**commit, "line": 1, "pull_request_review_id": review.id}
        remarks = (comments or {}).items()
        lines = [Post("line", user, text, {**place, "path": path}) for path, text in remarks]
        self._posts.extend([review, *lines])

    def comment(self, user: str, text: str) -> None:
        """Add a comment by `user` to the conversation, outside any review."""
        check_type("user", user, str)
        check_type("text", text, str)
        self._posts.append(Post("comment", user, text))

    def close(self) -> None:
        """Close it without merging."""
        self._head = self.head
        self._closed = True

    def reopen(self) -> None:
        """Open it again, unless it was merged."""
        self._closed = False
