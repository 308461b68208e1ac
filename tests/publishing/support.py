"""Helpers that the tests of `publish` share."""

import subprocess

import claude_orchestrator as co
from tests.support import git

IDENTITY = "[user]\nname = Dev\nemail = dev@example.com\n"
EDITING = {"permission_mode": "acceptEdits"}
QUIET = {**EDITING, "progress": False}
# A part of the prompt of every repair.
REPAIR = "Your work is now the pull request"


def work(model, cwd=None, path="new.txt", text="new\n", prompt="Add a file", **options):
    """The result of an isolated run that writes one file."""
    model.when(prompt).write(path, text).reply("Added")
    place = {"cwd": cwd, "worktree": True} if cwd else {"repo": "acme/api"}
    return co.run(prompt, **EDITING | place | options)


def needs(name):
    """A check that fails on a commit which has new.txt and lacks this file."""
    return lambda files: (
        (files / name).exists() or not (files / "new.txt").exists() or f"{name} is missing"
    )


def subjects(remote, pull):
    log = git(
        remote.path, "log", "--reverse", "--first-parent", "--format=%s", f"main..{pull.branch}"
    )
    return log.splitlines()


def all_objects(remote):
    """Every byte that was ever pushed."""
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(argv, cwd=remote.path, capture_output=True, check=True).stdout


def branches(remote):
    return git(remote.path, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()


def writes(github):
    return [(method, path) for method, path, _ in github.requests if method != "GET"]
