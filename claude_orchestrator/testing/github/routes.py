"""The REST routes. Each is as awkward as GitHub's own, so that a client's mistakes show."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from claude_orchestrator.checking import fits
from claude_orchestrator.testing.github import views
from claude_orchestrator.testing.github.bare import MergeMethod
from claude_orchestrator.testing.github.hosted import ME, Hosted
from claude_orchestrator.testing.github.pull import ScriptedPull
from claude_orchestrator.testing.github.server import Response
from claude_orchestrator.testing.github.views import Json

_LONGEST = {"title": 256, "body": 65_536}


class _Refused(Exception):
    def __init__(self, status: int, message: str, **more: object) -> None:
        self.response = Response.error(status, message, **more)


def _invalid(**reason: str) -> _Refused:
    """The reason is not in the message, so `gh` does not print it."""
    error = {"resource": "PullRequest", "code": "custom", **reason}
    return _Refused(422, "Validation Failed", errors=[error])


@dataclass(frozen=True)
class _Call:
    repo: Hosted
    address: str
    query: dict[str, str]
    data: Json
    downloads: str

    def field(self, name: str, hint: Any, default: Any = None) -> Any:
        value = default if self.data.get(name) is None else self.data[name]
        if not fits(value, hint):
            raise _Refused(422, f"Invalid request.\n\n{name!r} is missing or of the wrong type.")
        if name in _LONGEST and len(value) > _LONGEST[name]:
            raise _invalid(message=f"{name} is too long (maximum is {_LONGEST[name]} characters)")
        if name == "title" and not value.strip():
            raise _invalid(field=name, code="missing_field")
        return value

    def pull(self, number: str) -> ScriptedPull:
        if not 0 < int(number) <= len(self.repo.pulls):
            raise _Refused(404, "Not Found")
        return self.repo.pulls[int(number) - 1]

    def commit(self, ref: str) -> str:
        if sha := self.repo.bare.resolve(ref):
            return sha
        raise _Refused(422, f"No commit found for SHA: {ref}")

    def page(self, items: Sequence[Json], key: str | None = None, **more: object) -> Response:
        """One page of a list, which some routes wrap in an object under `key`."""
        size, number = min(self._count("per_page", 30), 100), self._count("page", 1)
        shown = items[(number - 1) * size : number * size]
        response = Response.json({**more, "total_count": len(items), key: shown} if key else shown)
        last = -(-len(items) // size)
        pages = {"prev": number - 1, "first": 1} if number > 1 else {}
        pages |= {"next": number + 1, "last": last} if number < last else {}
        if pages:
            response.headers["Link"] = ", ".join(
                f'<{self.address}?{urlencode({**self.query, "page": page})}>; rel="{relation}"'
                for relation, page in pages.items()
            )
        return response

    def _count(self, name: str, default: int) -> int:
        text = self.query.get(name, "")
        return (int(text) if text.isdecimal() else 0) or default


def route(
    repositories: Mapping[str, Hosted],
    method: str,
    target: str,
    body: bytes,
    *,
    root: str,
    downloads: str,
) -> Response:
    """Answer one call. `root` is the API's own address, and `downloads` that of the logs."""
    path, _, query = target.partition("?")
    if (method, path) == ("GET", "user"):
        return Response.json(views.user(ME))
    named = re.fullmatch(r"repos/([^/]+/[^/]+)(.*)", unquote(path))
    repo = repositories.get(named[1].lower()) if named else None
    if named is None or repo is None or repo.access == "none":
        return Response.error(404, "Not Found")
    for verb, pattern, handler in _ROUTES:
        if verb == method and (found := re.fullmatch(pattern, named[2])):
            if method != "GET" and repo.archived:
                return Response.error(403, "Repository was archived so is read-only.")
            if repo.access == "read" and handler in _FOR_WRITERS:
                return Response.error(403, "Must have push access to this repository.")
            try:
                call = _Call(repo, f"{root}/{path}", dict(parse_qsl(query)), _json(body), downloads)
                return handler(call, *found.groups())
            except _Refused as refused:
                return refused.response
    return Response.error(404, "Not Found")


def serve_log(repositories: Mapping[str, Hosted], target: str) -> Response:
    """The download that a job's log is redirected to."""
    name, _, run_id = target.removeprefix("/logs/").rpartition("/")
    repo = repositories.get(name.lower())
    run = repo.checks.find(int(run_id)) if repo and run_id.isdecimal() else None
    return Response.text(views.job_log(run)) if run else Response.text("Not Found", 404)


def _json(body: bytes) -> Json:
    try:
        data = json.loads(body or "{}")
    except ValueError:
        data = None
    if not isinstance(data, dict):
        raise _Refused(400, "Problems parsing JSON")
    return data


def _get_repository(call: _Call) -> Response:
    return Response.json(views.repository(call.repo))


def _get_permission(call: _Call, login: str) -> Response:
    if views.user(login)["type"] == "Bot":
        raise _Refused(404, f"{login} is not a user")
    permission = call.repo.permission(login)
    return Response.json(
        {"permission": permission, "role_name": permission, "user": views.user(login)}
    )


def _list_pulls(call: _Call) -> Response:
    repo, state = call.repo, call.query.get("state", "open")
    pulls = repo.pulls[::-1]
    owner, has_owner, branch = call.query.get("head", "").partition(":")
    # Without an owner, GitHub ignores the filter.
    if has_owner:
        wanted = (owner.lower(), branch)
        pulls = [p for p in pulls if ((p.fork_of or repo.owner).lower(), p.branch) == wanted]
    listed = [views.listed_pull(repo, p) for p in pulls if call.query.get("base", p.base) == p.base]
    return call.page([item for item in listed if state in ("all", item["state"])])


def _open_pull(call: _Call) -> Response:
    repo, base, draft = call.repo, call.field("base", str), call.field("draft", bool, False)
    title, body = call.field("title", str), call.field("body", str, "")
    owner, _, branch = call.field("head", str).rpartition(":")
    with repo.lock:
        head = repo.bare.tip(branch) if owner.lower() in ("", repo.owner.lower()) else None
        if head is None or repo.bare.tip(base) is None:
            raise _invalid(field="base" if head else "head", code="invalid")
        if refusal := repo.refusal(branch, base):
            raise _invalid(message=refusal)
        if draft and not repo.drafts:
            raise _invalid(message="Draft pull requests are not supported in this repository.")
        pull = repo.add_pull(
            branch, head, base=base, title=title, author=ME, body=body, draft=draft
        )
        response = Response.json(_whole(repo, pull), 201)
    repo.announce(pull)
    return response


def _get_pull(call: _Call, number: str) -> Response:
    repo, pull = call.repo, call.pull(number)
    with repo.lock:
        view = _whole(repo, pull)
        pair = base, head = view["base"]["sha"], view["head"]["sha"]
        if pull.state != "open" or base is None:
            return Response.json(view)
        if pair not in repo.trial_merges:
            # The first ask only sets GitHub working it out.
            repo.trial_merges[pair] = repo.bare.merge(base, head, "merge", "Trial merge")
            return Response.json(view)
    states = {
        "dirty": repo.trial_merges[pair] is None,
        "draft": pull.draft,
        "blocked": repo.lacks_approval(pull),
        "unstable": any(run.progress != "passed" for run in repo.checks.shown(head)),
    }
    state = next((name for name, holds in states.items() if holds), "clean")
    return Response.json(view | {"mergeable": state != "dirty", "mergeable_state": state})


def _whole(repo: Hosted, pull: ScriptedPull) -> Json:
    unknown = {"mergeable": None, "mergeable_state": "unknown"}
    return {**views.listed_pull(repo, pull), "merged": pull.state == "merged", **unknown}


def _edit_pull(call: _Call, number: str) -> Response:
    """`draft` is ignored: only GraphQL can change it."""
    pull = call.pull(number)
    title, body = call.field("title", str, pull.title), call.field("body", str, pull.body)
    base, state = call.field("base", str, pull.base), call.field("state", str, "")
    if base != pull.base and call.repo.bare.tip(base) is None:
        raise _invalid(field="base", code="invalid")
    pull.title, pull.body, pull.base = title, body, base
    if state == "closed":
        pull.close()
    elif state == "open":
        pull.reopen()
    return Response.json(_whole(call.repo, pull))


def _merge_pull(call: _Call, number: str) -> Response:
    repo, pull = call.repo, call.pull(number)
    method = call.field("merge_method", MergeMethod, "merge")
    with repo.lock:
        base, head = repo.bare.tip(pull.base), pull.head
        if pull.state != "open" or base is None:
            raise _Refused(405, "Pull Request is not mergeable")
        if call.field("sha", str, head) != head:
            raise _Refused(409, "Head branch was modified. Review and try the merge again.")
        if pull.draft:
            raise _Refused(405, "Pull Request is still a draft")
        if method not in repo.merge_methods:
            kind = "Merge commits" if method == "merge" else f"{method.title()} merges"
            raise _Refused(405, f"{kind} are not allowed on this repository.")
        if repo.lacks_approval(pull) and repo.access != "admin":
            needed = f"At least {repo.required_approvals} approving review is required"
            raise _Refused(405, f"{needed} by reviewers with write access.")
        title = call.field("commit_title", str, f"{pull.title} (#{number})")
        merged = repo.bare.merge(base, head, method, title)
        if merged is None:
            raise _Refused(405, "Pull Request is not mergeable")
        if repo.bare.ask("update-ref", f"refs/heads/{pull.base}", merged, base) is None:
            raise _Refused(405, "Base branch was modified. Review and try the merge again.")
        repo.merges[pull.number], pull.merged_head = (merged, time.time()), head
        repo.checks.see(merged)
    return Response.json(
        {"sha": merged, "merged": True, "message": "Pull Request successfully merged"}
    )


def _list_posts(kind: str) -> Callable[[_Call, str], Response]:
    def listing(call: _Call, number: str) -> Response:
        posts = call.repo.posts[call.pull(number).number]
        return call.page([views.post(call.repo, post) for post in posts if post.kind == kind])

    return listing


def _add_labels(call: _Call, number: str) -> Response:
    pull = call.pull(number)
    pull.labels = list(dict.fromkeys(pull.labels + call.field("labels", list[str])))
    return Response.json([{"name": name} for name in pull.labels])


def _request_reviews(call: _Call, number: str) -> Response:
    repo, pull = call.repo, call.pull(number)
    people = call.field("reviewers", list[str], [])
    teams = [f"{repo.owner}/{team}" for team in call.field("team_reviewers", list[str], [])]
    if pull.author.lower() in map(str.lower, people):
        raise _Refused(422, "Review cannot be requested from pull request author.")
    if any(login.lower() not in repo.people for login in people):
        raise _Refused(422, "Reviews may only be requested from collaborators.")
    pull.reviewers = list(dict.fromkeys(pull.reviewers + people + teams))
    return Response.json(views.listed_pull(repo, pull), 201)


def _list_check_runs(call: _Call, ref: str) -> Response:
    sha = call.commit(ref)
    runs = [run for run in call.repo.checks.shown(sha) if run.check.kind != "status"]
    return call.page([views.check_run(call.repo, sha, run) for run in runs], "check_runs")


def _get_status(call: _Call, ref: str) -> Response:
    sha = call.commit(ref)
    runs = [run for run in call.repo.checks.shown(sha) if run.check.kind == "status"]
    progress = {run.progress for run in runs}
    # With no statuses at all, GitHub says "pending".
    state = (
        "failure" if "failed" in progress else "success" if progress == {"passed"} else "pending"
    )
    return call.page([views.status(run) for run in runs], "statuses", state=state, sha=sha)


def _get_log(call: _Call, run_id: str) -> Response:
    run = call.repo.checks.find(int(run_id))
    if run is None or run.check.kind != "actions" or run.conclusion is None:
        raise _Refused(404, "Not Found")
    return Response(302, headers={"Location": f"{call.downloads}/{call.repo.name}/{run.id}"})


_ROUTES: list[tuple[str, str, Callable[..., Response]]] = [
    ("GET", "", _get_repository),
    ("GET", r"/collaborators/([^/]+)/permission", _get_permission),
    ("GET", r"/pulls", _list_pulls),
    ("POST", r"/pulls", _open_pull),
    ("GET", r"/pulls/(\d+)", _get_pull),
    ("PATCH", r"/pulls/(\d+)", _edit_pull),
    ("PUT", r"/pulls/(\d+)/merge", _merge_pull),
    ("GET", r"/pulls/(\d+)/reviews", _list_posts("review")),
    ("GET", r"/pulls/(\d+)/comments", _list_posts("line")),
    ("GET", r"/issues/(\d+)/comments", _list_posts("comment")),
    ("POST", r"/issues/(\d+)/labels", _add_labels),
    ("POST", r"/pulls/(\d+)/requested_reviewers", _request_reviews),
    ("GET", r"/commits/(.+)/check-runs", _list_check_runs),
    ("GET", r"/commits/(.+)/status", _get_status),
    ("GET", r"/actions/jobs/(\d+)/logs", _get_log),
]
_FOR_WRITERS = (_get_permission, _merge_pull, _add_labels, _request_reviews)
