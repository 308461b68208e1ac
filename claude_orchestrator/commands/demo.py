"""`claude-orchestrator demo`: the whole loop on the real CLI, with no account."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import claude_orchestrator as co
from claude_orchestrator.commands.output import print_diff, print_json
from claude_orchestrator.commands.parser import Commands, add_command
from claude_orchestrator.text import dollars

if TYPE_CHECKING:
    from claude_orchestrator.testing import ScriptedModel

_BUG = "    return values[len(values) // 2]\n"
_HALF_FIX = "    return sorted(values)[len(values) // 2]\n"
_FIX = """\
    ordered = sorted(values)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2
"""
_TESTS = """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_unsorted(self):
        self.assertEqual(median([3, 9, 1]), 3)

    def test_even_count(self):
        self.assertEqual(median([1, 2, 3, 4]), 2.5)
"""
_CHECK = [sys.executable, "-B", "-m", "unittest"]


def register(commands: Commands) -> None:
    add_command(commands, demo).add_argument(
        "--campaign",
        action="store_true",
        help="go from a batch of tasks to merged pull requests, on a scripted GitHub (needs gh)",
    )


def demo(args: argparse.Namespace) -> None:
    """Watch the real CLI fix a bug against a scripted model. It needs no account."""
    from claude_orchestrator.commands import demo_campaign
    from claude_orchestrator.testing import ScriptedModel

    if args.campaign:
        demo_campaign.require_gh()
    # With --json, the steps go to stderr and only the outcome to stdout.
    steps = sys.stderr if args.json else sys.stdout
    with ScriptedModel() as model, contextlib.redirect_stdout(steps):
        # These would lead to the user's own git settings. The model puts them back.
        for name in [n for n in os.environ if n.startswith("GIT_") and n != "GIT_EXEC_PATH"]:
            del os.environ[name]
        os.environ["GIT_CONFIG_NOSYSTEM"] = "1"
        outcome = demo_campaign.rehearse(model) if args.campaign else _fix_a_bug(model)
    if args.json:
        print_json(outcome)


def _fix_a_bug(model: ScriptedModel) -> dict[str, Any]:
    first = model.when("Fix median").read("stats.py").edit("stats.py", _BUG, _HALF_FIX)
    first.reply("median() did not sort its input. It does now.")
    second = model.when("test_even_count").edit("stats.py", _HALF_FIX, _FIX)
    second.reply("An even count needs the mean of the middle two. Fixed.")
    with tempfile.TemporaryDirectory() as folder:
        return _show_steps(_buggy_repository(Path(folder)))


def _buggy_repository(folder: Path) -> Path:
    from claude_orchestrator.workspace.commits import commit_tree, tree_of_files
    from claude_orchestrator.workspace.git import Git

    (folder / "stats.py").write_text(f"def median(values):\n{_BUG}")
    (folder / "test_stats.py").write_text(_TESTS)
    git = Git(folder)
    git.run("init")
    git.run("update-ref", "HEAD", commit_tree(git, tree_of_files(git), [], "Add median"))
    return folder


def _show_steps(repo: Path) -> dict[str, Any]:
    from claude_orchestrator.display.lines import describe

    def show(event: co.Event) -> None:
        if line := describe(event):
            print(line)

    def tests(moment: str) -> bool:
        passed = subprocess.run(_CHECK, cwd=repo, capture_output=True).returncode == 0
        print(f"The checkout's tests {'pass' if passed else 'fail'} {moment}.")
        return passed

    print("The CLI, its tools and git are real. The model is scripted, so nothing is spent.")
    print("\n1. A temporary repository has a bug in median()")
    passing = {"before": tests("to begin with")}
    print('\n2. run("Fix median...", worktree=True, verify="python -m unittest", attempts=2)')
    result = co.run(
        "Fix median so that the tests pass",
        cwd=repo,
        permission_mode="acceptEdits",
        worktree=True,
        verify=shlex.join(_CHECK),
        attempts=2,
        on_event=show,
    )
    assert result.changes is not None
    print(f"\n3. The work is one commit on the branch {result.branch}")
    print_diff(result.changes)
    print(f"The CLI puts the cost of {result.attempts} attempts at {dollars(result.cost_usd)}.")
    passing["untouched"] = tests("as before, since it was not touched")
    print("\n4. result.changes.apply() merges it into the checkout")
    result.changes.apply()
    passing["applied"] = tests("now")
    print("\n5. result.changes.revert() is the undo")
    result.changes.revert()
    passing["reverted"] = tests("again")
    return {"model": "scripted", "tests_pass": passing, "result": result.to_dict()}
