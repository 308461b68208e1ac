"""Scenarios of one job, or of one conversation and its turns."""

import contextlib
import json
import time

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedCloud
from tests.stress import findings as found
from tests.stress.scenario import FINISHED, Scenario

_WITH_NO_MODEL = tuple(fault for fault in Scenario.faults if fault != "api")


class Run(Scenario):
    name = "run"
    calls = 1.5
    worktree = False

    def prepare(self):
        self.script("Work", "one.txt", "two.txt", "three.txt")

    def call(self):
        co.run("Work", worktree=self.worktree, max_cost_usd=self.budget, **self.options)

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        yield from self.overspending()
        if has_succeeded and [len(names) for names in self.written().values()] != [3]:
            yield found.FALSE_SUCCESS, f"it wrote only {self.written()}"


class RunInWorktree(Run):
    name = "run in a worktree"
    worktree = True

    def kept_by(self, job):
        branch = job.result and job.result.branch
        return super().kept_by(job) & self.files_on(branch) if branch else super().kept_by(job)


class Session(Scenario):
    name = "session"
    seconds = 2.5

    def prepare(self):
        self.script("Work", "one.txt")

    def call(self):
        with co.Session.start(worktree=True, trust=True, **self.options) as session:
            (self.folder / "reply").write_text(session.ask("Work").text)

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        if has_succeeded and (said := (self.folder / "reply").read_text()) != f"{FINISHED} Work":
            yield found.FALSE_SUCCESS, f"it said {said!r}"


class Shell(Scenario):
    name = "shell command"
    faults = _WITH_NO_MODEL
    seconds = 0.5

    def call(self):
        work = f"(setsid sleep 0.1 &); {self.work('one.txt')}; sleep 0.6; touch ../ended"
        if code := co.ShellRunner(None, cwd=self.repo).start(work).wait().exit_code:
            raise co.OrchestratorError(f"It exited with {code}.", code="EXIT_CODE")

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        if has_succeeded and not (self.folder / "ended").exists():
            yield found.FALSE_SUCCESS, "the command never reached its end"

    def kept_by(self, job):
        return {path.name for path in self.repo.iterdir()}


class Cloud(Scenario):
    name = "cloud session"
    faults = _WITH_NO_MODEL
    seconds = 0.8

    def services(self):
        self.cloud = ScriptedCloud(["owner/name"])
        return self.cloud

    def call(self):
        co.CloudSession.start("Work", repo="owner/name", trust=True).wait()

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        made = [session.session_id for session in self.cloud.sessions]
        if has_succeeded and [job.session_id for job in co.CloudSession.list()] != made:
            yield found.FALSE_SUCCESS, f"the cloud has {made}"


class Conversation(Scenario):
    """Some of its turns are steered, and it goes on after each that fails."""

    name = "conversation"
    seconds = 4
    calls = 12.5
    turns = 16

    def prepare(self):
        self.worktree = self.chance.random() < 0.5
        self.pauses = {}
        for n in range(self.turns):
            self.script(f"Turn {n}.", *[f"{n}.txt"] * (n % 2), may_fail=self.chance.random() < 0.5)
            self.script(f"Steer {n}.", may_fail=False)
            self.pauses[n] = self.chance.choice([None, self.chance.uniform(0, 0.1)])

    def call(self):
        options = {"worktree": self.worktree, "max_total_cost_usd": self.budget, **self.options}
        errors = []
        with co.Conversation.start(**options) as chat:
            for n, pause in self.pauses.items():
                try:
                    steer_and_wait(chat.submit(f"Turn {n}."), f"Steer {n}.", pause, self.folder)
                except co.OrchestratorError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        yield from self.overspending()
        yield from wrong_steering(self)
        turns = co.LocalRun.list()
        if has_succeeded and [turn.status for turn in turns] != ["done"] * self.turns:
            yield found.FALSE_SUCCESS, f"its turns are {turns}"
        for turn in (turn for turn in turns if turn.status == "done"):
            number = co.job_info(turn.job_id).title.removeprefix("Turn")
            if not turn.result.text.endswith(number):
                yield found.FALSE_SUCCESS, f"turn{number} was answered with {turn.result.text!r}"

    def paid_calls(self):
        """A turn whose CLI was killed has no known cost, and does not count against the budget."""
        unknown = [job for job in co.list_jobs(kind="local") if job.cost_usd is None]
        # Beside the call that was cut short, it has made at most one for a tool and one to reply.
        return super().paid_calls() - 2 * len(unknown)


class SteeredRun(Scenario):
    name = "steered run"

    def prepare(self):
        self.script("Work", "one.txt", "two.txt")
        self.script("Steer.", "steered.txt")
        self.pause = self.chance.uniform(0, self.seconds)

    def call(self):
        with co.LocalRun.start("Work", worktree=True, **self.options) as job:
            steer_and_wait(job, "Steer.", self.pause, self.folder)

    def go_on(self, has_succeeded):
        yield from super().go_on(has_succeeded)
        yield from wrong_steering(self)


def steer_and_wait(job, message, pause, folder):
    if pause is not None:
        time.sleep(pause)
        with contextlib.suppress(co.NotRunning):
            job.steer(message)
            (folder / f"steered-{job.job_id}").write_text(message)
    job.wait()


def wrong_steering(scenario):
    """A message that was accepted reaches the model once, unless its run fails."""
    sent = [json.dumps(request["messages"]) for request in scenario.model.requests]
    for note in scenario.folder.glob("steered-*"):
        job, message = co.LocalRun.attach(note.name.removeprefix("steered-")), note.read_text()
        counts = (text.count(message) - text.count(f"{FINISHED} {message}") for text in sent)
        if (times := max(counts, default=0)) > 1:
            yield found.DOUBLED_WORK, f"{message!r} reached the model {times} times"
        elif not times and job.status == "done":
            yield found.FALSE_SUCCESS, f"{job!r} is done, and never heard {message!r}"
