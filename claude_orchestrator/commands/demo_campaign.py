"""`claude-orchestrator demo --campaign`: from tasks to merged pull requests, with no account."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import claude_orchestrator as co
from claude_orchestrator.commands.output import table_lines
from claude_orchestrator.testing import ScriptedGitHub, ScriptedModel
from claude_orchestrator.text import dollars

# A reserved name, so that no link in the output or the report leads to someone's repository.
_HOST = "github.example.com"
_OLD, _NEW = "shop-client==1.4", "shop-client==2.0"
_TESTS = """\
import unittest
from pathlib import Path


class Client(unittest.TestCase):
    def test_calls(self):
        if "==2." in Path("requirements.txt").read_text():
            self.assertNotIn("get_order", Path("app.py").read_text(), "2.0 calls it fetch_order")
"""
_PROJECT = {
    "requirements.txt": f"{_OLD}\n",
    "app.py": "def ping(client):\n    return client.ping()\n",
    "tests/test_app.py": _TESTS,
}
_REPOSITORIES = {
    "acme/api": _PROJECT,
    "acme/web": {**_PROJECT, "app.py": "def order(client, n):\n    return client.get_order(n)\n"},
    "acme/billing": {**_PROJECT, "requirements.lock": f"{_OLD}\n"},
    "acme/docs": {"requirements.txt": "mkdocs\n"},
}


def require_gh() -> None:
    if not shutil.which("gh"):
        raise co.GitHubError(
            "`gh` was not found, and this demo drives it. Install the GitHub CLI with apt, dnf or "
            "brew, and run the demo again; you need not sign in. Plain `demo` works without it.",
            code="GH_NOT_FOUND",
        )


def rehearse(model: ScriptedModel) -> dict[str, Any]:
    """Print each step as it happens, and return the outcome as JSON data."""
    (model.home / ".gitconfig").write_text("[user]\nname = me\nemail = me@example.com\n")
    _write_scripts(model)
    # The library's own progress is part of the story, so it goes where the story does.
    with ScriptedGitHub(_HOST) as github, contextlib.redirect_stderr(sys.stdout):
        print("The CLI, its tools, git and gh are real. The model and GitHub are scripted,")
        print("so nothing is spent and nothing leaves this machine.")
        print(f"\n1. The task, in each of these repositories: upgrade {_OLD} to {_NEW}")
        for name, files in _REPOSITORIES.items():
            github.add_repository(name, files).check("ci", _lock_file_is_current)
        print(", ".join(_REPOSITORIES))

        print('\n2. batch = run_many(tasks, verify="python -m unittest", attempts=2, ...)')
        print("Each task gets a worktree. If its tests fail, their output goes back to Claude.")
        batch = _run_tasks()
        _print_rows((outcome.name, _how_it_went(outcome)) for outcome in batch)

        print("\n3. batch.publish(repair=2, merge=True)")
        print("CI checks that a lock file is up to date, which the tasks' own tests do not.")
        pulls = batch.publish(repair=2, merge=True, timeout=300)
        _print_rows(
            (str(p.repo), f"{p.state}, checks {p.checks}, repairs {p.repairs}") for p in pulls
        )

        print("\n4. requirements.txt on each default branch, as GitHub now has it")
        pins = {n: (github[n].read("requirements.txt") or "").strip() for n in _REPOSITORIES}
        _print_rows(pins.items())

        # The model's HOME is deleted at the end, and the report must outlast it.
        report = Path(tempfile.mkdtemp(prefix="claude-orchestrator-demo-"), "report.html")
        batch.report(report)
        print(f"\nThe CLI puts the cost, with the repairs, at {dollars(batch.cost_usd)}.")
        print(f"The report has each task's diff, checks and transcript. Open {report.as_uri()}")
        for pull in pulls:
            if pull.error:
                raise pull.error
        return {"model": "scripted", "tasks": batch.to_dicts(), "pins": pins, "report": str(report)}


def _write_scripts(model: ScriptedModel) -> None:
    """The first answer only moves the pin. The others answer a failed test and a failed CI."""
    bump = model.when("Upgrade").read("requirements.txt").edit("requirements.txt", _OLD, _NEW)
    bump.reply(f"requirements.txt now asks for {_NEW}.")
    port = model.when("calls it fetch_order").read("app.py")
    port.edit("app.py", "get_order", "fetch_order").reply("2.0 renamed get_order. I followed.")
    lock = model.when("requirements.lock is out of date").read("requirements.lock")
    lock.edit("requirements.lock", _OLD, _NEW).reply("I brought the lock file up to date.")


def _lock_file_is_current(files: Path) -> bool | str:
    """The check on GitHub, which the tasks' own `verify` does not make."""
    lock = files / "requirements.lock"
    if lock.exists() and lock.read_text() != (files / "requirements.txt").read_text():
        return "requirements.lock is out of date"
    return True


def _run_tasks() -> co.Batch:
    needed = "grep -q shop-client requirements.txt"
    return co.run_many(
        [co.Task(f"Upgrade to {_NEW}", name=n, repo=n, only_if=needed) for n in _REPOSITORIES],
        name="shop-client-2",
        permission_mode="acceptEdits",
        verify=shlex.join([sys.executable, "-B", "-m", "unittest", "discover", "tests"]),
        attempts=2,
        protect=["tests/"],
        max_total_cost_usd=5,
    )


def _how_it_went(outcome: co.Outcome) -> str:
    if outcome.skipped_because == "only_if":
        return "skipped with no model call, since it does not use shop-client"
    if outcome.error:
        raise outcome.error
    assert outcome.result and outcome.result.changes
    files = " and ".join(file.path for file in outcome.result.changes.files)
    return f"changed {files}; the tests passed on attempt {outcome.result.attempts}"


def _print_rows(rows: Iterable[tuple[str, str]]) -> None:
    for line in table_lines(list(rows)):
        print(f"   {line}")
