"""Scenarios of `publish`. After its fault, each is called again and must finish."""

import contextlib

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedGitHub
from tests.publishing.support import REPAIR, branches, needs
from tests.stress import findings as found
from tests.stress import user
from tests.stress.scenario import Scenario, stored_jobs
from tests.support import git, put


class Publish(Scenario):
    name = "publish"
    faults = (*(fault for fault in Scenario.faults if fault != "api"), "github", "github")
    seconds = 1
    # The file that each pull request is to add.
    files = ("new.txt",)
    repair = 0
    merge = False

    def prepare(self):
        git(self.repo, "remote", "add", "origin", "https://github.com/acme/api")
        self.start = git(self.repo, "rev-parse", "HEAD")
        put(self.repo / user.FOLDER, {"private.txt": "not to be pushed\n"})
        for name in self.files:
            self.script(f"Add {name}", name, may_fail=False)
        self.script(REPAIR, "fix.txt", "fix.txt")
        self.source = self.make_work()

    def make_work(self):
        return co.run("Add new.txt", worktree=True, max_cost_usd=self.budget, **self.options)

    @contextlib.contextmanager
    def services(self):
        with ScriptedGitHub(speed=200) as self.github:
            self.remote = self.github.add_repository("acme/api")
            git(self.repo, "push", "-qf", self.remote.path, f"{self.start}:refs/heads/main")
            self.remote.check("tests", needs("fix.txt") if self.repair else True)
            yield

    def call(self):
        pulls = self.source.publish(repair=self.repair, merge=self.merge, progress=False)
        for pull in pulls if isinstance(pulls, list) else [pulls]:
            if pull.error:
                raise pull.error

    def go_on(self, has_succeeded):
        if has_succeeded and (lack := self._lack()):
            yield found.FALSE_SUCCESS, lack
        if self.fault in ("api", "github"):
            # A scripted error that the first call did not use up may stop the second.
            with contextlib.suppress(co.OrchestratorError):
                self.call()
        try:
            self.call()
        except co.OrchestratorError as error:
            if not (self.budget and error.code in ("BUDGET_EXCEEDED", "CHECKS_FAILED")):
                raise
        else:
            if lack := self._lack():
                yield found.FALSE_SUCCESS, lack
        yield from self.overspending()
        pulls, pushed = self.remote.pulls, branches(self.remote)
        if len(pulls) > len(self.files) or len(pushed) > len(self.files) + 1:
            yield found.DOUBLED_PULL, f"GitHub has {pulls} and {pushed}"
        for pull in pulls:
            log = git(self.remote.path, "log", "--format=%s", f"{self.start}..{pull.head}")
            if len(subjects := log.splitlines()) != len(set(subjects)):
                yield found.DOUBLED_WORK, f"{pull.url} has the commits {subjects}"
        writers = [job for job in stored_jobs().values() if job["job_id"] in self.written()]
        if sum(bool(job["repair_of"]) and job["status"] == "done" for job in writers) > 1:
            yield found.DOUBLED_WORK, f"the check was mended twice: {co.list_jobs()}"

    def _lack(self):
        """What GitHub does not show of all that was asked for."""
        pulls, state = self.remote.pulls, "merged" if self.merge else "open"
        if [pull.state for pull in pulls] != [state] * len(self.files):
            return f"GitHub has {pulls}"
        tip = "main" if self.merge else pulls[0].head
        added = git(self.remote.path, "diff", "--name-only", self.start, tip).split()
        wanted = {*self.files, *["fix.txt"] * bool(self.repair)}
        return None if set(added) == wanted else f"{tip} adds {added}"


class PublishWithRepair(Publish):
    name = "publish, repair and merge"
    faults = (*Publish.faults, "api")
    seconds = 3
    calls = 3.5
    roles = (*Publish.roles, "run")
    # A fault uses up one round, and the script may go on in the next without writing.
    repair = 3
    merge = True


class PublishBatch(Publish):
    name = "publish a batch and merge"
    seconds = 2
    files = ("one.txt", "two.txt")
    merge = True

    def make_work(self):
        return co.run_many([f"Add {name}" for name in self.files], progress=False, **self.options)
