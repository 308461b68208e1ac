"""Finding a cloud session's branch and pull request, by teleporting it into our own clone."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from claude_orchestrator.claude.call import CliCall
from claude_orchestrator.claude.screen import cloud_output
from claude_orchestrator.cloud.cache import fresh_clone
from claude_orchestrator.cloud.calls import recording, run_piped
from claude_orchestrator.cloud.spec import CacheUse, CloudKeeper
from claude_orchestrator.errors import CliUnavailable
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.git import Git

GH_MISSING = "`gh` was not found. Install the GitHub CLI, and run `gh auth login`."
_GH_SECONDS = 30
_LOG_BYTES = 4 << 20


@dataclass(frozen=True)
class CloudInspection:
    """What a session has pushed. Neither a branch nor a pull request shows that it has finished.

    Attributes:
        base_branch: The one that was given to `start`, or else the repository's default branch.
        branch: None until the session has pushed one.
        pr_source: Whether the CLI's output or `gh` named the pull request.
        pr_error: Why `gh` could not say whether there is one.
    """

    session_id: str
    repo: str
    base_branch: str
    branch: str | None
    pr_number: int | None
    pr_url: str | None
    pr_source: Literal["output", "gh"] | None
    pr_error: str | None
    cache_use: CacheUse = field(repr=False)
    cli: CliCall = field(repr=False)


def inspect(keeper: CloudKeeper) -> None:
    """Runs in the keeper, and leaves the findings in the job's state."""
    with fresh_clone(keeper) as (path, facts):
        branch, call = _teleport(keeper, path, facts["branch"])
    found: dict[str, Any] = dict.fromkeys(("pr_number", "pr_url", "pr_source", "pr_error"))
    output = f"{call.stdout}\n{call.stderr}"
    if announced := cloud_output.announced_pull_request(output, keeper.spec.repo):
        found |= {"pr_number": announced[0], "pr_url": announced[1], "pr_source": "output"}
    elif branch and branch != facts["default"]:
        # A pull request from a branch with the default branch's name is some fork's.
        found |= _ask_gh(keeper, branch)
    keeper.update(
        found={**found, "branch": branch, "base_branch": facts["branch"]},
        cache_use=CacheUse(cloned=facts["cloned"], duration=facts["duration"]),
    )


def _teleport(keeper: CloudKeeper, clone: Path, base: str) -> tuple[str | None, CliCall]:
    # A file of this job's own, so that no earlier call's lines can be taken for this one's.
    log_path = keeper.folder.path / "teleport.log"

    def is_over(_stdout: str) -> bool:
        so_far = cloud_output.read_teleport(_end_of(log_path))
        return bool(so_far.branch or so_far.failure)

    try:
        call = run_piped(
            keeper,
            [*keeper.spec.argv, "--debug", f"--debug-file={log_path}"],
            str(clone),
            said_enough=is_over,
            on_end=recording(keeper),
        )
        log = _end_of(log_path)
    finally:
        log_path.unlink(missing_ok=True)
    said = cloud_output.read_teleport(log)
    answer = Git(clone).attempt("symbolic-ref", "--quiet", "HEAD").stdout
    head = os.fsdecode(answer).strip().removeprefix("refs/heads/")
    # When the checkout fails, the log names the branch that the clone was on already.
    confirmed = said.branch == head and said.wanted_branch in (None, head)
    if head and (confirmed or head != base):
        return head, call
    # With no prompt the CLI may exit with an error after a teleport that went well.
    if said.failure or (call.exit_code and not said.branch):
        reason = said.failure or call.stderr.strip() or call.stdout.strip()
        reason = reason or cloud_output.last_logged_error(log) or ""
        raise cloud_output.cloud_failure("fetch the session", reason, call.exit_code)
    return None, call


def _end_of(log: Path) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def _ask_gh(keeper: CloudKeeper, branch: str) -> dict[str, Any]:
    program = shutil.which("gh", path=keeper.private.env.get("PATH"))
    if program is None:
        return {"pr_error": GH_MISSING}
    argv = [program, "pr", "list", f"--repo=github.com/{keeper.spec.repo}", f"--head={branch}"]
    argv += ["--state=all", "--json=number,url", "--limit=1"]
    try:
        call = run_piped(keeper, argv, "/", timeout=_GH_SECONDS)
    except CliUnavailable as error:
        return {"pr_error": f"`gh` could not be started: {error.__cause__}"}
    if call.exit_code is None:
        return {"pr_error": f"`gh pr list` gave no answer in {_GH_SECONDS} s."}
    if call.exit_code:
        return {"pr_error": f"`gh pr list` failed: {one_line(call.stderr or call.stdout, 500)}"}
    return read_pull_requests(call.stdout)


def read_pull_requests(answer: str) -> dict[str, Any]:
    try:
        listed = json.loads(answer)
    except (ValueError, RecursionError):
        listed = None
    match listed:
        case []:
            return {}
        case [{"number": int(number), "url": str(url)}, *_]:
            return {"pr_number": number, "pr_url": url, "pr_source": "gh"}
    return {"pr_error": f"`gh pr list` gave an answer that cannot be read: {one_line(answer)!r}"}
