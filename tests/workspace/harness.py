"""A job's workspace on real git, with bash in the place of the keeper and the CLI."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import claude_orchestrator as co
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.branches import discard_branch
from claude_orchestrator.workspace.opening import open_workspace
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import archive_of
from tests.support import git

IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.com"))
}
_WRITES = {"os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir", "os.chmod"}


def sh(cwd, command, check=True):
    argv, env = ["bash", "-ec", command], os.environ | IDENTITY
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.rstrip("\n")


class Work:
    """It is ready when it has been made. `after` is the work that it follows up."""

    def __init__(self, cwd, *, worktree=True, base=None, track=False, after=None, fork=False):
        self.folder, plan = store.JobFolder(store.area("jobs") / new_job_id()), None
        if worktree:
            root = planning.checked_root(cwd, None)
            plan = planning.plan_worktree(self.folder.job_id, root, "work", base, None)
        if after:
            going_on = planning.plan_fork if fork else planning.plan_follow_up
            plan = going_on(after.folder, planning.worktree_of(after.folder), plan)
        self.cwd = Path(planning.folder_in(plan, cwd))
        self.spec = WorkspaceSpec(cwd=str(self.cwd), worktree=plan, setup=None, track=track)
        self.folder.path.mkdir()
        self.folder.write("spec", self.spec)
        self.kept = archive_of(self.folder).folder
        self.changes, self.branch = co.Changes(self.kept), None
        open_workspace(self.folder, self.spec).prepare()

    def finish(self, command=None):
        """It reads all from the store again, as the recovery of a lost job does."""
        if command:
            sh(self.cwd, command)
        workspace = open_workspace(self.folder, self.spec)
        workspace.finish()
        self.branch = workspace.branch
        return self

    def discard(self, force=False):
        discard_branch(self.changes.root, self.branch, self.folder.job_id, force=force)

    @property
    def paths(self):
        return [file.path for file in self.changes.files]


def in_place(cwd, command, **options):
    return Work(cwd, worktree=False, **options).finish(command)


def isolated(cwd, command, **options):
    return Work(cwd, **options).finish(command)


def committed(repo, branch, since="main"):
    """What the branch changes, as `git diff --name-status` has it."""
    listed = git(repo, "diff", "--name-status", "--no-renames", since, branch)
    return listed.replace("\t", " ").splitlines()


def killed_at(step, action):
    """Do it in a process that dies just before its nth write or program. Returns whether it did."""

    def count(event, _):
        nonlocal step
        if event in _WRITES or event == "subprocess.Popen":
            step -= 1
            if step < 0:
                os._exit(9)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            sys.addaudithook(count)
            action()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0
