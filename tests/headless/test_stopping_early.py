"""A run that is stopped while the CLI starts costs nothing, if that can be known."""

import signal
from shlex import quote

import pytest

import claude_orchestrator as co
from tests.support import command_hook, keeper_of, put, stand_in, wait_until

pytestmark = pytest.mark.slow


def await_attempt(job):
    next(event for event in job.events() if isinstance(event, co.AttemptStarted))


@pytest.fixture
def late_cli(model, tmp_path):
    """The real CLI, on a machine so slow that it never gets to start."""
    path = tmp_path / "late"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {quote(model.claude)} "$1"\nexec sleep 300\n'
    )
    path.chmod(0o755)
    return path


@pytest.mark.contract
def test_the_cli_speaks_before_it_calls_the_model(model, repo):
    model.when("hi").reply("ok")
    for _ in range(5):
        calls, job = len(model.requests), co.LocalRun.start("hi", cwd=repo, worktree=True)
        await_attempt(job)
        job.cancel()
        kinds = [event.raw.get("subtype") for event in job.events()]
        assert "init" in kinds or len(model.requests) == calls
    job = co.LocalRun.start("hi", cwd=repo)
    job.wait()
    kinds = [event.raw.get("subtype") or event.raw["type"] for event in job.events()]
    assert kinds.index("init") < kinds.index("stream_event")


def test_a_cancel_or_a_deadline_before_the_turn_costs_nothing(repo, late_cli):
    job = co.LocalRun.start("hi", cwd=repo, claude=late_cli)
    await_attempt(job)
    job.cancel()
    assert (job.cost_usd, job.result.cost_usd) == (0, 0)
    with pytest.raises(co.DeadlineExceeded) as raised:
        co.run("hi", cwd=repo, claude=late_cli, idle_timeout=0.2)
    assert (raised.value.result.attempts, raised.value.result.cost_usd) == (1, 0)


@pytest.mark.parametrize(("has_settings", "cost"), [(True, 0), (False, None)])
def test_a_lost_keeper_costs_nothing_if_it_held_the_prompt(
    model, repo, late_cli, has_settings, cost
):
    """Once the prompt is sent, the CLI's words may have been lost with the keeper."""
    if has_settings:
        put(model.home, {".claude/settings.json": {"hooks": command_hook("Stop", "true")}})
    job = co.LocalRun.start("hi", cwd=repo, claude=late_cli)
    await_attempt(job)
    wait_until(lambda: job._link.state().holds_prompt == has_settings)
    keeper_of(job.job_id).kill()
    with pytest.raises(co.JobLost) as raised:
        job.wait()
    assert raised.value.result.cost_usd == cost


@pytest.mark.parametrize(
    "fault",
    [
        "say(type='system', subtype='init', session_id='s1')",
        f"[signal.signal(n, signal.SIG_IGN) for n in {int(signal.SIGINT), int(signal.SIGTERM)}]",
    ],
    ids=["it has begun", "it had to be killed"],
)
def test_the_cost_stays_unknown_if_a_call_may_have_been_made(repo, tmp_path, fault):
    ready = tmp_path / "ready"
    claude = stand_in(tmp_path, f"{fault}; open({str(ready)!r}, 'w'); time.sleep(300)")
    job = co.LocalRun.start("hi", cwd=repo, claude=claude)
    await_attempt(job)
    wait_until(ready.exists)
    job.cancel()
    assert job.cost_usd is None


def test_a_plugins_hook_may_have_called_the_model(repo, tmp_path, late_cli):
    put(tmp_path, {"plugin/.claude-plugin/plugin.json": {"name": "plugin"}})
    job = co.LocalRun.start("hi", cwd=repo, claude=late_cli, plugins=[tmp_path / "plugin"])
    await_attempt(job)
    job.cancel()
    assert job.cost_usd is None
