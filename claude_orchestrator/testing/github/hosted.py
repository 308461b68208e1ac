"""All that the stand-in holds of one repository, shared by the routes and the Python API."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from claude_orchestrator.testing.github.bare import Bare, MergeMethod
from claude_orchestrator.testing.github.checks import Checks
from claude_orchestrator.testing.github.pull import Post, ScriptedPull

Access = Literal["admin", "write", "read", "none"]
Permission = Literal["admin", "write", "read"]

ME = "me"


@dataclass
class Hosted:
    name: str
    url: str
    bare: Bare
    checks: Checks
    default_branch: str
    archived: bool
    access: Access
    merge_methods: Sequence[MergeMethod]
    required_approvals: int
    drafts: bool
    people: dict[str, str] = field(default_factory=dict)
    private_members: set[str] = field(default_factory=set)
    pulls: list[ScriptedPull] = field(default_factory=list)
    posts: dict[int, list[Post]] = field(default_factory=dict)
    on_pull: list[Callable[[ScriptedPull], object]] = field(default_factory=list)
    # By base and head: the commit, or None for a conflict.
    trial_merges: dict[tuple[str, str], str | None] = field(default_factory=dict)
    # By number: the commit, and when it was made.
    merges: dict[int, tuple[str, float]] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    def permission(self, login: str) -> str:
        return self.people.get(login.lower(), "read")

    def association(self, login: str) -> str:
        if login.lower() in self.private_members:
            return "CONTRIBUTOR"
        return "COLLABORATOR" if login.lower() in self.people else "NONE"

    def add_pull(
        self,
        branch: str,
        head: str,
        *,
        base: str,
        title: str,
        author: str,
        body: str = "",
        draft: bool = False,
        fork_of: str | None = None,
    ) -> ScriptedPull:
        """Call it with the lock held, and `announce` afterwards without."""
        number = len(self.pulls) + 1
        pull = ScriptedPull(
            number=number,
            url=f"{self.url}/pull/{number}",
            repo=self.name,
            title=title,
            body=body,
            branch=branch,
            base=base,
            draft=draft,
            author=author,
            fork_of=fork_of,
            _bare=self.bare,
            _posts=self.posts.setdefault(number, []),
            _head=head,
        )
        self.pulls.append(pull)
        self.bare.git("update-ref", f"refs/pull/{number}/head", head)
        return pull

    def announce(self, pull: ScriptedPull) -> None:
        for callback in list(self.on_pull):
            callback(pull)

    def refusal(self, branch: str, base: str) -> str | None:
        """Why no pull request can be opened between these branches, which both exist."""
        for pull in self.pulls:
            if (pull.state, pull.branch, pull.base, pull.fork_of) == ("open", branch, base, None):
                return f"A pull request already exists for {self.owner}:{branch}."
        shared = self.bare.ask("merge-base", f"refs/heads/{base}", f"refs/heads/{branch}")
        if shared is None:
            return f"The {branch} branch has no history in common with {base}"
        if shared == self.bare.tip(branch):
            return f"No commits between {base} and {branch}"
        return None

    def follow_branches(self) -> None:
        """After a push: start the checks' clocks, and move or close the pull requests."""
        with self.lock:
            listed = self.bare.git(
                "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"
            )
            tips = dict(line.split(" ") for line in listed.split("\n") if line)
            for sha in tips.values():
                self.checks.see(sha)
            for pull in self.pulls:
                if pull.state != "open" or pull.fork_of:
                    continue
                self.bare.git("update-ref", f"refs/pull/{pull.number}/head", pull.head)
                if not {pull.branch, pull.base} <= tips.keys():
                    pull.close()

    def lacks_approval(self, pull: ScriptedPull) -> bool:
        """A reviewer's last verdict stands, through pushes and their own later comments."""
        verdicts = {
            post.user.lower(): post.details["state"]
            for post in self.posts[pull.number]
            if post.kind == "review"
            and post.details["state"] != "COMMENTED"
            and self.permission(post.user) != "read"
        }
        standing = list(verdicts.values())
        too_few = standing.count("APPROVED") < self.required_approvals
        return self.required_approvals > 0 and (too_few or "CHANGES_REQUESTED" in standing)
