"""Any order of start, wait, cancel, attach, follow-up and revert, against a simple model."""

import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import claude_orchestrator as co
from tests.support import CALL_COST, commit_all, git, job_processes, wait_until

pytestmark = [pytest.mark.stress, pytest.mark.timeout(900)]
PICK = st.integers(0, 9)


class Runs(RuleBasedStateMachine):
    """Each run overwrites one of two files, and then waits to be let go."""

    def __init__(self, model, parent):
        super().__init__()
        self.model = model
        self.repo = Path(tempfile.mkdtemp(dir=parent))
        self.files = {"a": "first", "b": "first"}
        for name, text in self.files.items():
            (self.repo / name).write_text(text)
        git(self.repo, "init", "-q")
        commit_all(self.repo)
        self.ended = []
        self.live = None

    def launch(self, starter, name):
        text, release = f"{self.repo.name} run {len(self.ended)}.", threading.Event()
        if self.live:
            with pytest.raises(co.Busy):
                starter(text)
            return None
        self.model.when(text).write(name, text).wait_for(release).reply(text)
        calls = len(self.model.requests)
        job = starter(text)
        wait_until(lambda: len(self.model.requests) == calls + 2)
        self.live = {"job": job, "name": name, "old": self.files[name], "new": text, "go": release}
        self.files[name] = text
        return job

    @rule(name=st.sampled_from("ab"), detach=st.booleans())
    def start(self, name, detach):
        options = {"cwd": self.repo, "permission_mode": "acceptEdits", "detach": detach}
        self.launch(lambda prompt: co.LocalRun.start(prompt, **options), name)

    @precondition(lambda self: self.ended)
    @rule(pick=PICK, name=st.sampled_from("ab"))
    def follow_up(self, pick, name):
        earlier = self.ended[pick % len(self.ended)]["job"]
        if job := self.launch(earlier.follow_up, name):
            assert wait_until(lambda: job.session_id) == earlier.session_id

    @precondition(lambda self: self.live)
    @rule()
    def wait(self):
        self.live["go"].set()
        result = self.live["job"].wait()
        assert (result.text, result.cost_usd) == (self.live["new"], pytest.approx(2 * CALL_COST))
        self.end("done")

    @precondition(lambda self: self.live)
    @rule()
    def cancel(self):
        self.live["job"].cancel()
        self.end("cancelled")

    def end(self, status):
        self.ended.append({**self.live, "status": status})
        self.live = None
        assert job_processes() == []

    @precondition(lambda self: self.live or self.ended)
    @rule(pick=PICK)
    def attach(self, pick):
        runs = [*self.ended, *filter(None, [self.live])]
        run = runs[pick % len(runs)]
        run["job"] = co.LocalRun.attach(run["job"].job_id)

    @precondition(lambda self: self.ended)
    @rule(pick=PICK)
    def revert(self, pick):
        run = self.ended[pick % len(self.ended)]
        run["job"].cancel()
        changes = run["job"].result.changes
        assert changes.files == [co.FileChange(run["name"], "modified")]
        if self.live or self.files[run["name"]] not in (run["old"], run["new"]):
            with pytest.raises(co.Busy if self.live else co.Conflict):
                changes.revert()
        else:
            changes.revert()
            self.files[run["name"]] = run["old"]

    @invariant()
    def the_world_matches(self):
        assert {name: (self.repo / name).read_text() for name in self.files} == self.files
        assert all(run["job"].status == run["status"] for run in self.ended)
        if self.live:
            assert (self.live["job"].status, self.live["job"].result) == ("running", None)

    def teardown(self):
        if self.live:
            self.live["job"].cancel()


def test_any_order_of_calls_keeps_the_promises(model, tmp_path):
    size = settings(max_examples=12, stateful_step_count=20)
    run_state_machine_as_test(lambda: Runs(model, tmp_path), settings=size)
