"""The routes of GitHub's REST API that we use, and the fields that we read in their answers."""

from __future__ import annotations

import contextlib
import email.utils
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import pydantic

from claude_orchestrator.errors import GitHubError
from claude_orchestrator.github.gh import Answer, Gh
from claude_orchestrator.text import one_line

M = TypeVar("M", bound=pydantic.BaseModel)
# GitHub gives null for a text that is empty.
Text = Annotated[str, pydantic.BeforeValidator(lambda value: value or "")]
CheckState = Literal["pending", "passed", "failed"]

_PASSING = ("success", "neutral", "skipped")
# A check that ends in any other way, such as by being cancelled, says nothing of the code.
_ABOUT_THE_CODE = ("failure", "timed_out", "error")


class Facts(pydantic.BaseModel):
    """A repository. GitHub leaves out what the token may not see."""

    full_name: str = ""
    default_branch: str = ""
    archived: bool = False
    fork: bool = False
    permissions: dict[str, bool] = {}
    allow_merge_commit: bool | None = None
    allow_squash_merge: bool | None = None
    allow_rebase_merge: bool | None = None

    @property
    def merge_methods(self) -> list[str]:
        """Those that keep more of people's commits come first."""
        allowed = (self.allow_merge_commit, self.allow_squash_merge, self.allow_rebase_merge)
        methods = zip(("merge", "squash", "rebase"), allowed, strict=True)
        return [method for method, is_allowed in methods if is_allowed is not False]


class Side(pydantic.BaseModel):
    ref: str = ""
    sha: Text = ""
    repo: Facts | None = Facts()


class Pull(pydantic.BaseModel):
    """`mergeable` is None while GitHub works it out, and in a list."""

    number: int
    html_url: str
    state: str
    head: Side
    base: Side = Side()
    title: Text = ""
    body: Text = ""
    draft: bool | None = None
    merged: bool | None = None
    merged_at: str | None = None
    mergeable: bool | None = None
    mergeable_state: Text = ""

    @property
    def standing(self) -> Literal["open", "merged", "closed"]:
        if self.merged or self.merged_at:
            return "merged"
        return "open" if self.state == "open" else "closed"


class Person(pydantic.BaseModel):
    login: str = ""
    type: str = "User"


class Remark(pydantic.BaseModel):
    """A review, a comment on a line, or a comment on the whole pull request."""

    id: int = 0
    user: Person | None = None
    author_association: Text = ""
    body: Text = ""
    state: Text = ""
    path: Text = ""
    line: int | None = None

    @property
    def login(self) -> str:
        return self.user.login if self.user else ""


class Check(NamedTuple):
    """A check run, or a status from the other system.

    Attributes:
        id: It differs for a check that is run again.
        result: GitHub's word for how it ended.
        age: The seconds since it ended, or else began, if GitHub says.
        job: The job of GitHub Actions that has its log.
    """

    id: str
    name: str
    result: str | None
    text: str = ""
    age: float | None = None
    job: int | None = None

    @property
    def state(self) -> CheckState:
        return "pending" if not self.result else "passed" if self.result in _PASSING else "failed"

    @property
    def blames_the_code(self) -> bool:
        return self.result in _ABOUT_THE_CODE


class _CheckRun(pydantic.BaseModel):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    app: dict[str, Any] | None = None
    output: dict[str, Any] | None = None


class _Status(pydantic.BaseModel):
    context: str
    state: str
    description: Text = ""
    created_at: datetime | None = None


class Api:
    """One repository."""

    def __init__(self, gh: Gh, slug: str) -> None:
        self.gh = gh
        self.slug = slug
        self._writers: dict[str, bool | None] = {}

    def facts(self) -> Facts:
        """From here on, a repository that was renamed goes by its new name."""
        try:
            facts = _parsed(Facts, self.gh.get(f"repos/{self.slug}").data)
        except GitHubError as error:
            if error.status != 404:
                raise
            raise GitHubError(
                f"{self.slug} does not exist on {self.gh.host}, or `gh` may not see it. Check the "
                "name, and `gh auth status`.",
                code="REPO_NOT_FOUND",
            ) from None
        self.slug = facts.full_name or self.slug
        return facts

    def pull_from(self, branch: str) -> Pull | None:
        """The open one, or else the newest. A fork may have a branch of the same name."""
        query = urlencode({"head": f"{self.slug.partition('/')[0]}:{branch}", "state": "all"})
        ours = [
            pull
            for pull in self._list(Pull, f"pulls?{query}")
            if pull.head.ref == branch
            and pull.head.repo
            and pull.head.repo.full_name.lower() in ("", self.slug.lower())
        ]
        return max(ours, key=lambda pull: (pull.state == "open", pull.number), default=None)

    def pull(self, number: int) -> Pull:
        return _parsed(Pull, self.gh.get(self._path(f"pulls/{number}")).data)

    def open_pull(self, branch: str, **fields: object) -> Pull:
        try:
            return _parsed(Pull, self._write("POST", "pulls", head=branch, **fields))
        except GitHubError as error:
            # An earlier try may have got through, and its answer not.
            if error.status == 422 and (pull := self.pull_from(branch)):
                return pull
            raise

    def edit_pull(self, number: int, **fields: object) -> None:
        self._write("PATCH", f"pulls/{number}", **fields)

    def add_labels(self, number: int, labels: Sequence[str]) -> None:
        self._write("POST", f"issues/{number}/labels", labels=list(labels))

    def request_reviews(self, number: int, names: Sequence[str]) -> None:
        """A team is named as "organization/team"."""
        fields = {"reviewers": [name for name in names if "/" not in name]}
        if teams := [name.partition("/")[2] for name in names if "/" in name]:
            fields["team_reviewers"] = teams
        self._write("POST", f"pulls/{number}/requested_reviewers", **fields)

    def merge(self, number: int, commit: str, method: str) -> None:
        """GitHub refuses unless the head is still `commit`."""
        fields = {"sha": commit, "merge_method": method}
        self.gh.write("PUT", self._path(f"pulls/{number}/merge"), fields, once=True)

    def checks(self, commit: str) -> list[Check]:
        found = []
        for page in self.gh.pages(self._path(f"commits/{commit}/check-runs")):
            for run in _items(_CheckRun, page, "check_runs"):
                result = (run.conclusion or "unknown") if run.status == "completed" else None
                said = ((run.output or {}).get(part) for part in ("title", "summary", "text"))
                text, age = (
                    "\n".join(map(str, filter(None, said))),
                    _age(run.completed_at or run.started_at, page),
                )
                job = run.id if (run.app or {}).get("slug") == "github-actions" else None
                found.append(Check(str(run.id), run.name, result, text, age, job))
        found = without_superseded(found)
        for page in self.gh.pages(self._path(f"commits/{commit}/status")):
            for status in _items(_Status, page, "statuses"):
                name, result = status.context, None if status.state == "pending" else status.state
                age = _age(status.created_at, page)
                found.append(Check(f"status {name}", name, result, status.description, age))
        return found

    def log(self, check: Check) -> bytes:
        """A log expires, and then the check's own summary is all that there is."""
        with contextlib.suppress(GitHubError):
            if check.job:
                return self.gh.download(self._path(f"actions/jobs/{check.job}/logs"))
        return check.text.encode(errors="replace")

    def reviews(self, number: int) -> list[Remark]:
        return self._list(Remark, f"pulls/{number}/reviews")

    def comments(self, number: int) -> list[Remark]:
        return [
            c for of in ("pulls", "issues") for c in self._list(Remark, f"{of}/{number}/comments")
        ]

    def may_write(self, remark: Remark) -> bool | None:
        """Whether its author has write access. None for a bot, or if GitHub does not tell."""
        if not remark.user or not remark.login:
            return False
        if remark.user.type == "Bot":
            return None
        if remark.login not in self._writers:
            self._writers[remark.login] = self._ask_permission(remark)
        return self._writers[remark.login]

    def _ask_permission(self, remark: Remark) -> bool | None:
        """A comment's own field cannot tell: a member may only read, or be shown as an outsider."""
        try:
            said = self.gh.get(self._path(f"collaborators/{quote(remark.login, '')}/permission"))
        except GitHubError as error:
            if error.status == 404:
                return remark.author_association in ("OWNER", "MEMBER", "COLLABORATOR")
            if error.status == 403 and error.code == GitHubError.code:
                return remark.author_association == "OWNER" or None
            raise
        data = said.data
        return isinstance(data, dict) and data.get("permission") in ("admin", "maintain", "write")

    def _list(self, kind: type[M], path: str) -> list[M]:
        return [item for page in self.gh.pages(self._path(path)) for item in _items(kind, page)]

    def _write(self, method: str, path: str, **fields: object) -> Any:
        return self.gh.write(method, self._path(path), fields).data

    def _path(self, path: str) -> str:
        return f"repos/{self.slug}/{path}"


def without_superseded(runs: Sequence[Check]) -> list[Check]:
    """A workflow that starts again may cancel its earlier run, which stays in the list."""
    newest = {run.name: int(run.id) for run in sorted(runs, key=lambda run: int(run.id))}
    return [
        r for r in runs if r.result not in ("cancelled", "stale") or int(r.id) == newest[r.name]
    ]


def _items(kind: type[M], page: Answer, key: str | None = None) -> list[M]:
    data = page.data
    listed = data.get(key) if key and isinstance(data, dict) else data
    if not isinstance(listed, list):
        raise _unreadable(f"{page.reason!r} is no list")
    return [_parsed(kind, item) for item in listed]


def _parsed(kind: type[M], data: object) -> M:
    try:
        return kind.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise _unreadable(f"{'.'.join(map(str, first['loc']))} {first['msg']}") from None


def _unreadable(why: str) -> GitHubError:
    return GitHubError(f"GitHub's answer cannot be read: {one_line(why, 300)}. Try again later.")


def _age(began: datetime | None, page: Answer) -> float | None:
    """By GitHub's clock."""
    with contextlib.suppress(KeyError, ValueError):
        now = email.utils.parsedate_to_datetime(page.headers["date"]).replace(tzinfo=UTC)
        return now.timestamp() - began.timestamp() if began else None
    return None
