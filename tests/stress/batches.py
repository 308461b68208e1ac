"""Scenarios of batches and merges. After its fault, each is called again and must finish."""

import contextlib

import claude_orchestrator as co
from tests.stress import findings as found
from tests.stress.scenario import Scenario, stored_jobs, wait_for_end
from tests.support import git

NAME = "stress"
# The file that each task of a merge writes.
_FILES = {"one": "one.txt", "two": "two.txt", "three": "one.txt"}


class Batch(Scenario):
    name = "batch"
    seconds = 3
    calls = 2.5
    lanes = 2
    detach = False
    tasks = (co.Task("one"), co.Task("two"), co.Task("three", after=["one"]))

    def prepare(self):
        for task in self.tasks:
            self.script(task.prompt, f"{task.prompt}.txt", may_fail=self.chance.random() < 0.6)
        self.options |= {"name": NAME, "concurrency": self.lanes, "progress": False}

    def call(self):
        options = {"max_total_cost_usd": self.budget, "detach": self.detach, **self.options}
        if error := co.Batch.start(self.tasks, **options).wait().error:
            raise error

    def go_on(self, has_succeeded):
        done = set()
        with contextlib.suppress(co.JobNotFound):
            batch = co.Batch.load(NAME, self.repo)
            wait_for_end(batch)
            done = {outcome.name for outcome in batch if outcome.status == "done"}
            yield from self._wrong_branches(batch)
            if self.detach and self.fault == "caller" and not self.budget:
                yield from self._stopped_with_its_caller(batch)
        if has_succeeded and len(done) < len(self.tasks):
            yield found.FALSE_SUCCESS, f"only {done} are done"
        if self.budget:
            co.run_many(self.tasks, max_total_cost_usd=self.budget, **self.options)
            yield from self.overspending()
        # A scripted error that the first call did not reach would stop this one.
        self.fault = "none"
        self.prepare()
        batch = co.run_many(self.tasks, retry_failed=True, **self.options)
        if batch.error:
            raise batch.error
        yield from self._wrong_branches(batch)
        if again := [name for name in done if not batch[name].reused]:
            yield found.DOUBLED_WORK, f"{again} were done, and were run again"

    def _wrong_branches(self, batch):
        for outcome in (outcome for outcome in batch if outcome.status == "done"):
            written = set().union(*(self.written().get(job, ()) for job in outcome.job_ids))
            has = self.files_on(outcome.branch) if outcome.branch else set()
            # After a pause for money, the script may go on past a command that never ran.
            wanted = (
                written if self.budget else {f"{n}.txt" for n in (outcome.name, *outcome.after)}
            )
            if not wanted <= has:
                yield found.FALSE_SUCCESS, f"{outcome.name} is done, and its branch has {has}"

    def _stopped_with_its_caller(self, batch):
        if batch.error and any(outcome.job_ids for outcome in batch):
            yield found.NEEDLESS_FAILURE, f"its caller's death ended it: {batch.error}"


class DetachedBatch(Batch):
    name = "detached batch"
    faults = (*Scenario.faults, "detached process", "detached process")
    detach = True


class Merge(Scenario):
    """The third task conflicts with the first, and is redone."""

    name = "merge"
    seconds = 2.5
    calls = 6.5

    def prepare(self):
        for prompt, name in _FILES.items():
            self.script(f"Task {prompt}", name, may_fail=False)
        self.script("Your work on this task is being merged", "redone.txt", "redone.txt")
        tasks = [co.Task(f"Task {name}", name) for name in _FILES]
        options = {"name": NAME, "progress": False, "verify": "true", **self.options}
        # With one lane, no task's share is too small for it.
        self.batch = co.run_many(tasks, max_total_cost_usd=self.budget, concurrency=1, **options)
        assert self.batch.error is None, self.batch.error

    def call(self, **options):
        return self.batch.merge("merged", redo=True, progress=False, **options)

    def go_on(self, has_succeeded):
        if git(self.repo, "branch", "--list", "merged"):
            if not {"one.txt", "two.txt"} <= self.files_on("merged"):
                yield found.LOST, f"the branch was left with {self.files_on('merged')}"
        elif has_succeeded:
            yield found.FALSE_SUCCESS, "there is no branch"
        merged = self.call()
        if merged.conflicts and self.fault in ("api", "disk"):
            # The scripted error may have been kept for this call, and only a person frees a disk.
            merged = self.call(only="three")
        yield from self.overspending()
        subjects = git(self.repo, "log", "--reverse", "--format=%s", f"{merged.onto}..merged")
        if subjects.splitlines() != [f"Task {name}" for name in merged.applied]:
            yield found.FALSE_SUCCESS, f"{merged} has the commits {subjects!r}"
        if merged.applied != list(_FILES)[: 2 if self.budget else 3]:
            yield found.STUCK, f"the next call gave {merged}: {merged.reasons}"
        elif self.files_on("merged") != {"one.txt", "two.txt", *["redone.txt"] * (not self.budget)}:
            yield found.LOST, f"{merged} has only {self.files_on('merged')}"
        runs = [job["status"] for job in stored_jobs().values() if job["kind"] == "local"]
        if runs.count("done") > len(_FILES) + 1:
            yield found.DOUBLED_WORK, f"the runs ended as {runs}"
        if lost := [o.name for o in self.batch if _FILES[o.name] not in self.files_on(o.branch)]:
            yield found.LOST, f"the branches of {lost} have changed"
