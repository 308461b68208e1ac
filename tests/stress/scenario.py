"""What all scenarios share: a checkout, work that leaves proof, and the checks of any store."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import psutil

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedModel
from tests.publishing.support import IDENTITY
from tests.stress import findings as found
from tests.stress import user
from tests.stress.processes import PATIENCE, comes_true, processes_of_store
from tests.support import CALL_COST, argv_of, commit_all, git, job_folder, put

FINISHED = "Finished"


class Scenario:
    """Its life is `prepare`, `call` in a process that meets a fault, and `findings`.

    Attributes:
        faults: Those that can reach it.
        seconds: About how long `call` takes, and so the span in which a fault comes.
        calls: A budget, in model calls, that is too small for it. None if it takes no budget.
        lanes: How many of its runs spend at once.
        roles: The processes of `call` whose steps are counted, in the order of their start.
        budget: `calls` in dollars, if it is to have a budget this time.
    """

    name = ""
    faults = ("caller", "keeper", "caller and keeper", "child", "cancel", "api", "disk")
    seconds = 1.5
    calls = None
    lanes = 1
    roles = ("caller", "keeper")

    def __init__(self, model, folder, chance, fault, has_budget):
        self.model = model
        self.folder = folder
        self.repo = folder / "repo"
        self.chance = chance
        self.fault = fault
        self.budget = self.calls * CALL_COST if has_budget and self.calls else None
        self.options = {"cwd": self.repo, "shell": True}
        self._proofs = folder / "proofs"

    @classmethod
    @contextlib.contextmanager
    def prepared(cls, chance, fault="none", has_budget=False):
        with tempfile.TemporaryDirectory(prefix="stress-") as name, ScriptedModel() as model:
            (model.home / ".gitconfig").write_text(f"{IDENTITY}[gc]\nauto = 0\n")
            self = cls(model, Path(name, "own").resolve(), chance, fault, has_budget)
            self._proofs.mkdir(parents=True)
            # What a killed process leaves in the temporary folder is deleted with the rest.
            os.environ["TMPDIR"] = tempfile.tempdir = name
            put(self.repo, {"a.txt": "one\n", f"{user.FOLDER}/kept.txt": "mine\n"})
            git(self.repo, "init", "-q", "--template=", "-b", "main")
            commit_all(self.repo)
            self.prepare()
            yield self

    def prepare(self):
        """Write the scripts, and make what the call starts from."""

    def services(self):
        """What the call needs beside the model. It starts afresh each time."""
        return contextlib.nullcontext()

    def call(self):
        """It raises unless all has succeeded."""
        raise NotImplementedError

    def go_on(self, has_succeeded):
        """Do what a person would do next, and yield what is wrong before or after."""
        for job in co.Job.list():
            wait_for_end(job)
        return ()

    def work(self, name):
        """A command that writes a file, and then notes outside the repository which job did."""
        return f"echo $RANDOM >> {name}; echo {name} >> {self._proofs}/$CLAUDE_ORCHESTRATOR_JOB"

    def script(self, prompt, *names, may_fail=True):
        """Claude writes each file in a call of its own, and leaves a process behind."""
        script = self.model.when(prompt)
        failing = self.chance.randint(0, len(names)) if may_fail and self.fault == "api" else None
        for number, name in enumerate([*names, None]):
            if number == failing:
                script.fail(self.chance.choice(["server_error", "overloaded", "billing"]), times=1)
            if name:
                script.bash(f"(setsid sleep 300 >&- 2>&- &); {self.work(name)}; sleep 0.05")
        script.reply(f"{FINISHED} {prompt}")

    def written(self):
        """The files that each job is known to have written."""
        return {path.name: set(path.read_text().split()) for path in self._proofs.iterdir()}

    def findings(self, error):
        """`error` is why the call did not return, if it did not."""
        if error and self.fault == "none" and not (self.budget and "BUDGET_EXCEEDED" in error):
            yield found.NEEDLESS_FAILURE, error
        if not comes_true(lambda: not any(map(is_ours, processes_of_store())), PATIENCE):
            yield found.STUCK, f"{list(map(argv_of, filter(is_ours, processes_of_store())))}"
        if self.fault in ("child", "disk"):
            # These may kill git itself, which then leaves its locks for a person to delete.
            for lock in self.repo.glob(".git/**/*.lock"):
                lock.unlink()
        try:
            yield from self.go_on(error is None)
        except co.WaitTimeout as raised:
            yield found.STUCK, str(raised)
        except co.OrchestratorError as raised:
            yield found.STUCK, f"the next call failed with {raised.code}: {raised}"
        # These come first, since a look at all jobs would clear up what the next call has not.
        yield from self._orphans()
        yield from self._leftovers()
        yield from self._wrong_endings()
        yield from self._lost_work()

    def overspending(self):
        """One call may go past the budget for each run that is at work."""
        spent = self.paid_calls()
        if self.budget and spent > self.calls + self.lanes:
            yield found.OVERSPENT, f"{spent} model calls on a budget of {self.calls}"

    def paid_calls(self):
        """As the model counts them, less the one that a fault may have left unanswered in a run."""
        codes = [job.error_code for job in co.list_jobs(kind="local")]
        return len(self.model.requests) - sum(c not in (None, "BUDGET_EXCEEDED") for c in codes)

    def files_on(self, ref, repository=None):
        """Those at the top that the first commit did not have."""
        listed = git(repository or self.repo, "ls-tree", "--name-only", ref)
        return set(listed.split()) - {"a.txt", user.FOLDER}

    def _orphans(self):
        if not comes_true(lambda: not processes_of_store()):
            for process in processes_of_store():
                yield found.ORPHANS, f"{argv_of(process)}"
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def _leftovers(self):
        refs = git(self.repo, "for-each-ref", "--format=%(refname)", "refs/claude-orchestrator/")
        # A named batch keeps its base until it is discarded.
        batches = [path.name for path in self.model.home.glob("store/batches/*")]
        left = [ref for ref in refs.split() if ref.split("/")[2] not in batches or "job_" in ref]
        left += self.model.home.glob("store/worktrees/*")
        left += [*self.repo.glob(".git/**/*.lock"), *self.repo.glob(".git/worktrees/*")]
        return [(found.LEFT_BEHIND, str(left))] if left else []

    def _wrong_endings(self):
        for job in co.list_jobs():
            if job.ended_at is None:
                yield found.STUCK, repr(job)
            elif job.error_code == "INTERNAL_ERROR" or job.kind == "unknown":
                yield found.INTERNAL, (job_folder(job.job_id) / "keeper.log").read_text() or job
            elif (job.kind, job.status) == ("local", "done"):
                text = co.LocalRun.attach(job.job_id).result.text
                if not text.startswith(FINISHED):
                    yield found.FALSE_SUCCESS, f"{job!r} is done, and said {text!r}"

    def _lost_work(self):
        for job_id, names in self.written().items():
            if lost := names - self.kept_by(co.Job.attach(job_id)):
                yield found.LOST, f"{co.job_info(job_id)!r} wrote {lost}"
        check = ["git", "fsck", "--connectivity-only", "--no-dangling"]
        if (done := subprocess.run(check, cwd=self.repo, capture_output=True)).returncode:
            yield found.LOST, f"the repository is damaged: {done.stdout + done.stderr}"

    def kept_by(self, job):
        holder = job.result if isinstance(job, co.LocalRun) else job
        files = holder.changes.files if holder and holder.changes else []
        unsaved = job_folder(job.job_id).glob("unsaved/*")
        return {file.path for file in files} | {path.name for path in unsaved}


def wait_for_end(job):
    try:
        job.wait(PATIENCE)
    except co.WaitTimeout:
        raise
    except co.OrchestratorError:
        pass


def is_ours(process):
    """Whether it is a keeper, or the process of a detached batch."""
    return any("from claude_orchestrator." in word for word in argv_of(process))


def stored_jobs():
    """Each job's state. They are read as files, since a handle would clear up a lost job."""
    paths = Path(os.environ["CLAUDE_ORCHESTRATOR_HOME"]).glob("jobs/*/state.json")
    return {path.parent.name: json.loads(path.read_bytes()) for path in sorted(paths)}
