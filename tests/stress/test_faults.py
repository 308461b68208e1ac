"""Jobs of every kind, each with a random fault at a random moment. Every count must be zero."""

import contextlib
import gc
import os
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedCloud
from tests.support import PROJECT, job_folder, job_processes, keeper_of, python_process, wait_until

pytestmark = [pytest.mark.stress, pytest.mark.timeout(3600)]

JOBS = int(os.environ.get("STRESS_JOBS", "500"))
KINDS = ("run", "worktree", "session", "shell", "cloud")
FAULTS = ("none", "caller", "keeper", "child", "cancel", "api", "disk")
HANDLES = {"session": co.Session, "shell": co.ShellJob, "cloud": co.CloudSession}
CALLER = """
    import sys
    from tests.stress.test_faults import start
    print(start(*sys.argv[1:]).job_id)
    sys.stdin.read()
"""


def work(folder):
    """It leaves a mark outside the repository after its write, and another at its end."""
    return f"echo x > work.txt; touch {folder}/wrote; sleep 0.2; touch {folder}/ended"


def start(kind, folder, claude):
    repo, prompt = f"{folder}/repo", f"job {Path(folder).name}."
    if kind == "shell":
        return co.ShellRunner(None, cwd=repo).start(f"(setsid sleep 0.1 &); {work(folder)}")
    if kind == "cloud":
        return co.CloudSession.start(prompt, repo="owner/name", trust=True)
    options = {"cwd": repo, "shell": True, "claude": claude}
    if kind == "session":
        session = co.Session.start(worktree=True, trust=True, wait=False, **options)
        session.submit(prompt)
        return session
    return co.LocalRun.start(prompt, worktree=kind == "worktree", **options)


@dataclass
class Scenario:
    number: int
    kind: str
    fault: str
    delay: float

    def play(self, model, template):
        """Returns the names of the promises that were broken, and how the job ended."""
        folder = template.parent / str(self.number)
        shutil.copytree(template, folder / "repo")
        script = model.when(f"job {self.number}.").bash(
            f"(setsid sleep 300 >&- 2>&- &); {work(folder)}"
        )
        script.fail("server_error") if self.fault == "api" else script.reply("Finished")
        job = self.start_and_disturb(folder, model.claude)
        try:
            succeeded = self.see_out(job)
        except co.WaitTimeout:
            return ["stuck"], "running"
        facts = co.job_info(job.job_id)
        checks = {
            "stuck": facts.ended_at is None,
            "orphans": not self.processes_end(job.job_id),
            "lost work": (folder / "wrote").exists() and not self.work_is_kept(job, folder),
            "false successes": succeeded and not self.really_succeeded(job, folder),
            "internal errors": facts.error_code == "INTERNAL_ERROR",
            "failures with no fault": self.fault == "none" and not succeeded,
        }
        return [name for name, broken in checks.items() if broken], facts.error_code or "done"

    def start_and_disturb(self, folder, claude):
        if self.fault == "caller":
            with python_process(
                CALLER, self.kind, folder, claude, cwd=PROJECT, stdin=subprocess.PIPE
            ) as caller:
                job_id = caller.stdout.readline().strip()
                time.sleep(self.delay)
                caller.kill()
            return HANDLES.get(self.kind, co.LocalRun).attach(job_id)
        job = start(self.kind, folder, claude)
        time.sleep(self.delay)
        # The job may have ended by now, which is one of the cases.
        with contextlib.suppress(StopIteration, IndexError, psutil.NoSuchProcess):
            if self.fault == "keeper":
                keeper_of(job.job_id).kill()
            elif self.fault == "child":
                keeper_of(job.job_id).children()[0].kill()
            elif self.fault == "disk":
                keeper_of(job.job_id).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
            elif self.fault == "cancel":
                job.stop() if self.kind == "session" else job.cancel()
        return job

    def see_out(self, job):
        try:
            if self.kind != "session":
                outcome = job.wait(90)
                return self.kind != "shell" or outcome.exit_code == 0
            with job:
                return bool(job.last_request and job.last_request.wait(90))
        except co.WaitTimeout:
            raise
        except co.OrchestratorError:
            return False

    def really_succeeded(self, job, folder):
        if self.kind == "cloud":
            return bool(job.session_id)
        if self.kind == "shell":
            return (folder / "ended").exists()
        reply = job.last_request.reply if self.kind == "session" else job.result
        return self.fault != "api" and reply.text == "Finished"

    def work_is_kept(self, job, folder):
        if self.kind == "shell":
            return (folder / "repo/work.txt").exists()
        if (job_folder(job.job_id) / "unsaved/work.txt").exists():
            return True
        changes = job.changes if self.kind == "session" else job.result and job.result.changes
        return bool(changes) and [file.path for file in changes.files] == ["work.txt"]

    def processes_end(self, job_id):
        def belongs(process):
            with contextlib.suppress(psutil.Error):
                return job_id in (
                    process.environ().get("CLAUDE_ORCHESTRATOR_JOB"),
                    *process.cmdline(),
                )

        with contextlib.suppress(AssertionError):
            return wait_until(lambda: not any(map(belongs, job_processes())), 10)


def test_no_promise_is_broken_by_any_fault(model, repo, capsys):
    chance = random.Random(1)
    scenarios = [
        Scenario(n, KINDS[n % len(KINDS)], FAULTS[n % len(FAULTS)], 2.5 * chance.random() ** 2)
        for n in range(JOBS)
    ]

    def resources():
        gc.collect()
        return {"threads": threading.active_count(), "descriptors": psutil.Process().num_fds()}

    with ScriptedCloud(["owner/name"]):
        before = resources()
        with ThreadPoolExecutor(3) as pool:
            played = list(pool.map(lambda scenario: scenario.play(model, repo), scenarios))
        with capsys.disabled():
            print(f"\n{JOBS} jobs ended as: {dict(Counter(ending for _, ending in played))}")
        assert [
            (s, *outcome) for s, outcome in zip(scenarios, played, strict=True) if outcome[0]
        ] == []
        wait_until(lambda: resources() == before)
    assert (job_processes(), list(model.home.glob("store/worktrees/*"))) == ([], [])
