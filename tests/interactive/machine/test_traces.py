"""What the real CLI did gives the same keys and outcomes, however late each kind of event comes."""

import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claude_orchestrator.interactive.machine import messages as m
from tests.interactive.machine.traces import FOLDER, Replay
from tests.support import PROJECT

# Each begins with the outcome of the start, at the trust dialog.
OUTCOMES = {
    "drafts": [None, None, "Done", "Done", "Done"],
    "interrupt": [None, "INTERRUPTED", None, "Done"],
    "held_back": [None, "PROMPT_ALTERED", "PROMPT_BLOCKED", "Done"],
    "api_failure": [None, "API_ERROR", "Done"],
    "queued_by_a_person": [None, "For us", "Done"],
    "permission": [None, "Written"],
    "compaction": [None, False, "Done", "Done", True, "Done"],
    "without_hooks": [None, "PROMPT_BLOCKED", "PROMPT_BLOCKED", None, None, True, None],
}
# The status and the screen were this late with five busy processes to a core.
LATEST = {m.StatusSeen: 0.7, m.ScreenSeen: 0.6, m.Hook: 0.5, m.EntrySeen: 0.5, m.EditorRan: 0.5}


def assert_as_recorded(replay, name):
    replay.run()
    assert replay.outcomes == OUTCOMES[name]
    assert replay.causes == replay.recorded_causes


def test_every_trace_is_replayed():
    assert {path.stem for path in FOLDER.iterdir()} == OUTCOMES.keys()


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_trace_as_it_was_recorded(name):
    assert_as_recorded(Replay(FOLDER / f"{name}.jsonl"), name)


@pytest.mark.parametrize("late", LATEST, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("name", OUTCOMES)
def test_one_kind_of_event_is_always_late(name, late):
    replay = Replay(FOLDER / f"{name}.jsonl", lambda kind: LATEST[late] if kind is late else 0)
    assert_as_recorded(replay, name)


@pytest.mark.parametrize("name", OUTCOMES)
@settings(max_examples=30)
@given(seed=st.integers(), share=st.sampled_from([0.1, 0.5, 1]))
def test_events_are_delayed_and_overtake_each_other(name, seed, share):
    chance = random.Random(seed)

    def delay(kind):
        return chance.uniform(0, LATEST[kind]) if chance.random() < share else 0

    assert_as_recorded(Replay(FOLDER / f"{name}.jsonl", delay), name)


@pytest.mark.wiring
@pytest.mark.contract
def test_a_trace_can_be_recorded_afresh(tmp_path):
    module = "tests.interactive.machine.record"
    argv = [sys.executable, "-m", module, "api_failure", "--into", tmp_path]
    subprocess.run(argv, cwd=PROJECT, check=True)
    assert Replay(tmp_path / "api_failure.jsonl").run().outcomes == OUTCOMES["api_failure"]
