"""What things look like in GitHub's REST API."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from claude_orchestrator.testing.github.checks import Run
from claude_orchestrator.testing.github.hosted import Hosted
from claude_orchestrator.testing.github.pull import Post, ScriptedPull

Json = dict[str, Any]


def user(login: str) -> Json:
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def repository(repo: Hosted) -> Json:
    return {
        "name": repo.name.partition("/")[2],
        "full_name": repo.name,
        "html_url": repo.url,
        "owner": {"login": repo.owner},
        "default_branch": repo.default_branch,
        "archived": repo.archived,
        "permissions": {
            "admin": repo.access == "admin",
            "push": repo.access != "read",
            "pull": True,
        },
        "allow_merge_commit": "merge" in repo.merge_methods,
        "allow_squash_merge": "squash" in repo.merge_methods,
        "allow_rebase_merge": "rebase" in repo.merge_methods,
    }


def listed_pull(repo: Hosted, pull: ScriptedPull) -> Json:
    """As an item of a list, which says nothing of `merged` or `mergeable`."""
    owner = pull.fork_of or repo.owner
    head, base = pull.head, repo.bare.tip(pull.base)
    commit, merged_at = repo.merges.get(pull.number, (None, None))
    teams = [name.partition("/")[2] for name in pull.reviewers if "/" in name]
    return {
        "number": pull.number,
        "html_url": pull.url,
        "title": pull.title,
        "body": pull.body or None,
        "user": user(pull.author),
        "state": "open" if pull.state == "open" else "closed",
        "draft": pull.draft,
        "merged_at": _time(merged_at) if merged_at else None,
        "merge_commit_sha": commit or repo.trial_merges.get((base or "", head)),
        "labels": [{"name": name} for name in pull.labels],
        "requested_reviewers": [user(name) for name in pull.reviewers if "/" not in name],
        "requested_teams": [{"slug": slug} for slug in teams],
        "head": {
            "sha": head,
            "ref": pull.branch,
            "label": f"{owner}:{pull.branch}",
            "repo": {"full_name": f"{owner}/{repo.name.partition('/')[2]}"},
        },
        "base": {"sha": base, "ref": pull.base, "repo": {"full_name": repo.name}},
    }


def post(repo: Hosted, written: Post) -> Json:
    return {
        "id": written.id,
        "user": user(written.user),
        "author_association": repo.association(written.user),
        "body": written.body,
        "submitted_at" if written.kind == "review" else "created_at": _time(written.at),
        **written.details,
    }


def check_run(repo: Hosted, sha: str, run: Run) -> Json:
    is_job = run.check.kind == "actions"
    return {
        "id": run.id,
        "name": run.check.name,
        "head_sha": sha,
        "html_url": f"{repo.url}/runs/{run.id}",
        "status": "completed" if run.conclusion else "in_progress",
        "conclusion": run.conclusion,
        "started_at": _time(run.starts),
        "completed_at": _time(run.ends) if run.conclusion else None,
        "app": {"slug": "github-actions" if is_job else "scripted-ci"},
        "output": {"title": None, "summary": None if is_job else run.log or None, "text": None},
    }


def status(run: Run) -> Json:
    failure = "error" if run.conclusion == "error" else "failure"
    return {
        "id": run.id,
        "context": run.check.name,
        "state": {"pending": "pending", "passed": "success", "failed": failure}[run.progress],
        "description": run.log[:140] or None,
        "target_url": None,
        # A status never changes: a new one takes its place.
        "created_at": _time(run.ends if run.conclusion else run.starts),
        "updated_at": _time(run.ends if run.conclusion else run.starts),
    }


def job_log(run: Run) -> str:
    lines = [f"##[group]Run {run.check.name}", "##[endgroup]"]
    lines += run.log.removesuffix("\n").split("\n") if run.log else []
    if run.progress == "failed":
        lines.append("##[error]Process completed with exit code 1.")
    stamp = f"{datetime.fromtimestamp(run.ends, UTC):%Y-%m-%dT%H:%M:%S.%f}0Z"
    return "".join(f"{stamp} {line}\n" for line in lines)


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
