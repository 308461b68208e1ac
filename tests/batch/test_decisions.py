"""What counts as the same task, and what a paused task has left."""

from types import SimpleNamespace

import pytest

from claude_orchestrator import Agent, BudgetExceeded, Role, Sandbox, Task
from claude_orchestrator.batch.digests import first_digests
from claude_orchestrator.batch.limits import Charges, Limits
from claude_orchestrator.batch.resuming import with_limits_left
from claude_orchestrator.batch.task import plans_for
from claude_orchestrator.headless.options import run_config

# Each with the digests of its work and its limits, as c37c2dd stored them.
RELEASED = [
    ({}, "6d503c9f2208bd9457eaf543f1e45883", "17e71049fd76b89c32c5293018486569"),
    (
        {"permission_mode": "acceptEdits", "timeout": 3600, "attempts": 2, "verify": "true"},
        "2852101c18ab7948e2e3086f85317325",
        "f512fad3073a2aa2684080d435881a2c",
    ),
    (
        {"role": "implementer", "append_system_prompt": "Be brief", "verify": ["true", len]},
        "eb05c214b13acd84d70585d3f671f600",
        "17e71049fd76b89c32c5293018486569",
    ),
    (
        {"role": Role("mine", "Look"), "project_instructions": False, "tools": ["Read"]},
        "d3e04b7f6d9f9a9a26ef9b4d1455a044",
        "17e71049fd76b89c32c5293018486569",
    ),
    (
        {
            "setup": "true",
            "base": "main",
            "env": {"B": "1", "A": None},
            "add_dirs": ["/dev/../dev"],
        },
        "d3717620fd626e1210eb24a60d7a9a49",
        "17e71049fd76b89c32c5293018486569",
    ),
    (
        {"agents": {"a": Agent("d", "p", ["Read"])}, "allowed_tools": ["Edit"], "max_turns": 3},
        "d96bfd5ee66a2f001cd4059de8434754",
        "b83e1c60f271e0673757be7734ed2bac",
    ),
    (
        {"mcp_servers": {"s": {"url": "http://127.0.0.1"}}, "images": [b"GIF8"], "approve": bool},
        "6b0db6823c2b2806b8b5e361f603b566",
        "17e71049fd76b89c32c5293018486569",
    ),
    (
        {
            "output": list[int],
            "model": "opus",
            "effort": "low",
            "max_cost_usd": 1,
            "idle_timeout": 2,
        },
        "2b58dc21224d9f6367433e7e420a0425",
        "a2740d8d7ec3b10ef1eb5cb755a4598f",
    ),
]


def plan_of(**options):
    return plans_for([Task("Do it", "t", **options)], None, {"cwd": "/"})[0]["t"]


@pytest.mark.parametrize(("options", "work", "limits"), RELEASED)
def test_a_task_has_the_digests_that_the_last_release_gave_it(options, work, limits):
    plan = plan_of(**options)
    assert first_digests(plan.prompt, plan.schema, plan.config) == (work, limits)


def test_a_pause_uses_up_only_what_the_paused_runs_used():
    config = run_config("Do it", {"timeout": 10, "max_turns": 9, "attempts": 3})
    paused = [
        SimpleNamespace(duration=1.5, num_turns=3, attempts=1),
        SimpleNamespace(duration=2.5, num_turns=2, attempts=2),
    ]
    left = with_limits_left(config, paused)
    assert (left.timeout, left.max_turns, left.attempts) == (6, 6, 2)
    assert left.given == config.given
    unlimited = with_limits_left(run_config("Do it", {"timeout": None}), paused[:1])
    assert (unlimited.timeout, unlimited.max_turns, unlimited.attempts) == (None, None, 1)


def server(token):
    remote = {"url": "http://127.0.0.1", "headers": {"Authorization": token}}
    return {"remote": remote, "local": {"command": "x", "env": {"TOKEN": token}}}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"commit_message": "Tpyo"}, {"commit_message": "Typo"}),
        ({"mcp_servers": server("old")}, {"mcp_servers": server("new")}),
        ({"env": {"TOKEN": "old"}}, {"env": {"TOKEN": "new"}}),
        ({}, {"permission_mode": "dontAsk", "attempts": 1, "timeout": 3600.0, "protect": []}),
        ({}, {"claude_args": ["--verbose", "-d"], "only_if": "true", "cwd": "/dev/.."}),
        ({"verify": "true"}, {"verify": ["true"]}),
        ({"sandbox": True}, {"sandbox": Sandbox()}),
        ({"allowed_tools": ["Edit", "Read"]}, {"allowed_tools": ("Read", "Edit")}),
    ],
)
def test_a_change_that_cannot_alter_the_work_does_not_count(one, other):
    assert plan_of(**one).digests == plan_of(**other).digests


def test_every_change_that_can_alter_the_work_counts():
    changes = [
        *({}, {"tools": []}, {"tools": ["Read"]}, {"project_instructions": False}),
        *({"load_settings": ["skills"]}, {"load_settings": ["agents"]}, {"sandbox": True}),
        *({"mcp_servers": server("x")}, {"env": {"A": "1"}}, {"output": int}, {"verify": "true"}),
        {"claude_args": ["--disable-slash-commands"]},
    ]
    assert len({plan_of(**change).digests.work for change in changes}) == len(changes)


def test_the_digests_stay_as_they_are_stored():
    plan = plan_of(permission_mode="acceptEdits", verify="true", attempts=2, tools=[])
    assert plan.digests == ("1f1f49c7f1f030785a623a41095eae58", "e7dced055ead90ed61f7901cc60d87d6")


def test_a_share_that_is_held_is_not_called_spent():
    limits = Limits(10, Charges(3, {"job_a": 2}), 1, 1)
    limits.release(limits.acquire(), "job_b", None)
    told = r"\$1.00 is spent, and \$9.00 is held for 'job_a'.*'job_b', whose cost is unknown. Raise"
    with pytest.raises(BudgetExceeded, match=told):
        limits.acquire()
