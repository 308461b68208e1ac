"""Scenarios in which this version takes over what the last release stored.

The store has had one format, so there is no migration. These are the calls that rewrite old data.
"""

import threading

import claude_orchestrator as co
from tests.stress import findings as found
from tests.stress.batches import NAME
from tests.stress.scenario import Scenario, stored_jobs
from tests.stress.undoing import Revert
from tests.support import keeper_of, wait_until
from tests.test_last_release import evaluating, unpacked


class BatchOfRelease(Scenario):
    """One task is done, and the other was lost with its worktree still registered in git.

    Going on with it rewrites the batch's records, and saves the lost task's work.
    """

    tasks = ("Done", "Lost")

    def prepare(self):
        self.script("Done", "done.txt")
        self.model.when("Lost").bash(self.work("lost.txt")).wait_for(threading.Event())
        self.options = {"name": NAME, "shell": True, "progress": False, "concurrency": 1}
        start = f"co.run_many({list(self.tasks)}, **{self.options})"
        with evaluating(start, unpacked(self.folder.parent / "release"), self.repo) as caller:
            wait_until(lambda: len(self.model.requests) == 4)
            keeper = keeper_of(max(stored_jobs()))
            keeper.suspend(), caller.kill(), keeper.kill()

    def call(self):
        return co.run_many(self.tasks, cwd=self.repo, limit=1, **self.options)

    def go_on(self, has_succeeded):
        done, lost = self.call()
        if not done.reused or len(stored_jobs()) != 2:
            yield found.DOUBLED_WORK, f"the store has {co.list_jobs()}"
        for outcome in (done, lost):
            has = self.files_on(outcome.branch) if outcome.branch else None
            if has != {f"{outcome.name.lower()}.txt"} or len(outcome.job_ids) != 1:
                yield found.LOST, f"{outcome!r} has {has}"


class RevertOfRelease(Revert):
    """The release has run in a worktree, and has applied that."""

    def make_changes(self):
        run = "co.run('Work', shell=True, worktree=True).changes.apply()"
        with evaluating(run, unpacked(self.folder.parent / "release"), self.repo) as caller:
            assert caller.wait() == 0
        return co.LocalRun.list()[0].result.changes
