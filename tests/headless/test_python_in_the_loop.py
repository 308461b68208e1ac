"""verify, typed output, functions, approve, hooks, agents, MCP servers and images."""

import base64
import dataclasses
import datetime
import json
import threading
from typing import Literal, NotRequired, TypedDict

import pydantic
import pytest

import claude_orchestrator as co
from claude_orchestrator import Allow, Deny, Hook, LocalRun, run
from tests.support import MATHS_SERVER, job_processes, sent, wait_until

pytestmark = [pytest.mark.wiring, pytest.mark.contract]


def tool_results(result):
    events = LocalRun.attach(result.job_id).events()
    return [e.results[0] for e in events if isinstance(e, co.ToolResults)]


def test_a_check_that_keeps_failing_feeds_back_the_end_of_its_output(model, repo):
    model.when("").reply("Done, honestly")
    with pytest.raises(co.VerifyFailed, match="attempt 2 of 2") as raised:
        run(
            "work",
            cwd=repo,
            verify=["true", "seq 200000; echo why >&2; false", "touch m"],
            attempts=2,
        )
    feedback = model.prompts[1]
    assert "200000\nwhy" in feedback and len(feedback) < 17_000
    assert (raised.value.result.attempts, raised.value.result.changes.files) == (2, [])


@pytest.mark.parametrize("worktree", [False, True])
def test_a_function_checks_the_result_so_far(model, repo, worktree):
    model.when("Count up").reply("1").reply("2").reply("3").write("c.txt", "x").reply("4")

    def check(result):
        if result.text == "3":
            raise AssertionError("raised words")
        if result.text == "4":
            return [f.path for f in result.changes.files] == ["c.txt"] and (
                result.cwd / "c.txt"
            ).exists()
        return {"1": False, "2": "returned words"}[result.text]

    options = {"permission_mode": "acceptEdits", "worktree": worktree}
    assert run("Count up", cwd=repo, verify=check, attempts=4, **options).attempts == 4
    assert "returned words" in model.prompts[2] and "raised words" in model.prompts[3]


def test_a_check_that_returns_nonsense_is_not_a_pass(model, repo):
    model.when("work").reply("ok")
    with pytest.raises(co.CallbackFailed, match="not 0"):
        run("work", cwd=repo, verify=lambda result: 0, attempts=2)


@pytest.mark.parametrize(
    ("limit", "error"),
    [({"max_turns": 2}, co.TurnLimit), ({"max_cost_usd": 0.0012}, co.BudgetExceeded)],
)
def test_limits_span_all_attempts(model, repo, limit, error):
    model.when("").reply("ok")
    with pytest.raises(error):
        run("work", cwd=repo, verify="false", attempts=9, **limit)
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("blocked", "stop"),
    [
        *((name, "cancel") for name in ("approve", "function", "hook", "check", "setup", "verify")),
        *(
            pytest.param(name, "deadline", marks=pytest.mark.slow)
            for name in ("approve", "function", "setup", "verify", "on_event")
        ),
    ],
)
def test_a_stop_reaches_a_run_that_is_blocked(model, repo, tmp_path, blocked, stop):
    reached, release = tmp_path / "reached", threading.Event()

    def block(anything: object = None) -> None:
        reached.touch()
        release.wait()

    command = f"touch {reached}; sleep 300"
    options = {
        "approve": {"approve": block},
        "function": {"functions": [block]},
        "hook": {"hooks": {"PreToolUse": block}},
        "check": {"verify": block},
        "setup": {"setup": command, "worktree": True},
        "verify": {"verify": command},
        "on_event": {"on_event": block, "verify": "sleep 300"},
    }[blocked]
    model.when("work").write("c.txt", "x").tool("mcp__python__block").reply("ok")
    job = LocalRun.start("work", cwd=repo, timeout=10 if stop == "deadline" else None, **options)
    try:
        wait_until(reached.exists)
        if stop == "cancel":
            job.cancel()
        with pytest.raises(co.Cancelled if stop == "cancel" else co.DeadlineExceeded):
            job.wait()
        assert job_processes() == [] and not (repo / "c.txt").exists()
    finally:
        release.set()


class Place(TypedDict):
    file: str
    line: NotRequired[int]


@dataclasses.dataclass
class Finding:
    place: Place
    span: tuple[int, str]
    level: Literal["low", "high"]


class Tree(pydantic.BaseModel):
    day: datetime.date
    children: list["Tree"] = []

    @pydantic.field_validator("day")
    @classmethod
    def is_recent(cls, day):
        assert day.year > 2000, "too long ago"
        return day


FINDING = {"place": {"file": "a"}, "span": [1, "x"], "level": "low"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_2020 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "array",
    "prefixItems": [{"$ref": "#/$defs/n"}],
    "$defs": {"n": {"type": "integer"}},
}


@pytest.mark.parametrize(
    ("output", "value", "expected"),
    [
        (Finding, FINDING, Finding({"file": "a"}, (1, "x"), "low")),
        (list[Finding], [FINDING], [Finding({"file": "a"}, (1, "x"), "low")]),
        (Place, {"file": "a", "line": 2}, {"file": "a", "line": 2}),
        (Tree, {"day": "2020-01-02"}, Tree(day="2020-01-02")),
        (DRAFT_2020, [1, "x"], [1, "x"]),
        (bool, False, False),
        ({"type": "string", "pattern": r"^(?P<a>\w+)$", "example": "x"}, "é", "é"),
        ({"$schema": DRAFT_4, "type": "number", "minimum": 1, "exclusiveMinimum": True}, 2, 2),
    ],
)
def test_output_is_a_value_of_the_requested_type(model, repo, output, value, expected):
    model.when("find").output(value)
    result = run("find", cwd=repo, output=output)
    assert result.output == expected
    assert LocalRun.attach(result.job_id).wait().output == value
    assert LocalRun.attach(result.job_id, output=output).wait().output == expected


def test_no_value_is_an_error(model, repo):
    model.when("find").reply("I would rather not")
    with pytest.raises(co.OutputInvalid, match="without giving"):
        run("find", cwd=repo, output=Place)
    assert LocalRun.list()[0].status == "failed"


def test_a_value_that_the_types_own_validator_refuses_is_fed_back(model, repo):
    model.when("find").output({"day": "1990-01-01"})
    model.when("too long ago").output({"day": "2020-01-01"})
    result = run(
        "find", cwd=repo, output=Tree, attempts=2, verify=lambda r: r.output.day.year == 2020
    )
    assert (result.output.day.year, result.attempts) == (2020, 2)
    with pytest.raises(co.OutputInvalid):
        LocalRun.attach(result.job_id, output=Place).wait()


def test_functions_get_typed_arguments_and_their_errors_go_to_claude(model, repo):
    def shift(day: datetime.date, /, copy: int = 1) -> dict:
        """Move a day."""
        return {"day": day + datetime.timedelta(days=1 / copy)}

    script = model.when("call").tool("mcp__python__shift", day="2020-01-31")
    script.tool("mcp__python__shift", day="2020-01-31", copy=0).tool("mcp__python__shift", day="x")
    good, raised, refused = tool_results(run("call", cwd=repo, functions=[shift]))
    assert (json.loads(good.text), good.is_error) == ({"day": "2020-02-01"}, False)
    assert raised.is_error and "ZeroDivisionError" in raised.text
    assert refused.is_error and "day" in refused.text
    assert "Move a day." in sent(model)


def test_functions_that_cannot_be_offered_are_refused(repo):
    def untyped(value): ...
    def starred(*values: int): ...
    async def awaited(value: int): ...
    def fine(value: int): ...

    for functions, message in (
        ([untyped], "'value' has no annotation"),
        ([starred], "no fixed shape"),
        ([awaited], "async def"),
        ([fine, fine], "Two functions"),
    ):
        with pytest.raises(co.InvalidInput, match=message):
            run("hi", cwd=repo, functions=functions)


def test_approve_allows_changes_or_denies(model, repo):
    def approve(call):
        answers = {"yes": True, "no": False, "why": Deny("not today"), "odd": "yes"}
        answers["swap"] = Allow({**call.input, "content": "swapped"})
        return answers[call.input.get("content")]

    script = model.when("work").read("a.txt")
    for word in ("yes", "swap", "no", "why", "odd", "raises"):
        script.write(word, word)
    script.bash("touch m")
    result = run("work", cwd=repo, approve=approve, shell=True)
    assert [file.path for file in result.changes.files] == ["swap", "yes"]
    assert (repo / "swap").read_text() == "swapped"
    assert [call.name for call in result.permission_denials] == ["Write"] * 4 + ["Bash"]
    assert "not today" in sent(model)


def test_a_slow_callback_is_not_a_silence(model, repo):
    model.when("work").write("c.txt", "x").reply("ok")
    result = run(
        "work", cwd=repo, idle_timeout=7, approve=lambda _: not threading.Event().wait(7.5)
    )
    assert len(result.changes.files) == 1


def test_hooks_watch_block_change_and_add_context(model, repo):
    seen = []

    def guard(call):
        changed = Allow({**call.input, "content": "changed"})
        return {"ok": None, "no": Deny("guarded"), "swap": changed}[call.input["content"]]

    hooks = {
        "PreToolUse": [Hook(guard, "Write")],
        "PostToolUse": lambda call: seen.append(call.name),
        "UserPromptSubmit": lambda call: "added-context",
    }
    script = model.when("work").read("a.txt")
    for word in ("ok", "no", "swap", "raises"):
        script.write(word, word)
    result = run("work", cwd=repo, permission_mode="acceptEdits", hooks=hooks)
    assert [file.path for file in result.changes.files] == ["ok", "swap"]
    assert (repo / "swap").read_text() == "changed"
    assert seen == ["Read", "Write", "Write"]
    assert "guarded" in sent(model) and "added-context" in sent(model)


def test_a_hook_cannot_allow_what_the_run_may_not_do(model, repo):
    model.when("work").write("c.txt", "x")
    assert run("work", cwd=repo, hooks={"PreToolUse": lambda c: Allow(c.input)}).changes.files == []


def test_a_prompt_that_a_hook_blocks_is_not_a_success(model, repo):
    with pytest.raises(co.PolicyRefused, match="no secrets"):
        run("work", cwd=repo, hooks={"UserPromptSubmit": lambda call: Deny("no secrets")})
    assert model.requests == []


def test_an_agent_has_its_own_prompt_and_tools(model, repo):
    model.when("delegate").tool("Agent", subagent_type="scout", description="d", prompt="subtask")
    model.when("subtask").reply("Found")
    agents = {"scout": co.Agent("Looks around", "You are the scout.", tools=["Read"])}
    run("delegate", cwd=repo, agents=agents)
    assert "You are the scout." in json.dumps(model.requests[1]["system"])
    assert "Write" not in [tool["name"] for tool in model.requests[1]["tools"]]


def test_a_named_mcp_server_can_be_called(model, repo):
    model.when("call").tool("mcp__maths__double", n=21)
    servers = {"maths": MATHS_SERVER}
    assert "42" in tool_results(run("call", cwd=repo, mcp_servers=servers))[0].text


def test_a_named_mcp_server_that_does_not_start_fails_the_run(model, repo):
    model.when("call").reply("There is no such tool")
    for server in ({"command": "no-such-server"}, {"type": "http", "url": f"{model.url}/none"}):
        with pytest.raises(co.CliFailed, match="'db' did not start") as raised:
            run("call", cwd=repo, mcp_servers={"db": server})
        assert raised.value.code == "MCP_SERVER_FAILED"


def test_images_reach_the_model_from_paths_and_bytes(model, repo):
    pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQ"
    pixel += "DwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    (repo / "shot.jpg").write_bytes(base64.b64decode(pixel))
    model.when("look").reply("ok")
    run("look", cwd=repo, images=[repo / "shot.jpg", base64.b64decode(pixel)])
    content = model.requests[0]["messages"][0]["content"]
    assert [b["source"]["media_type"] for b in content if b["type"] == "image"] == ["image/png"] * 2
    assert model.prompts == ["look\n"]


@pytest.mark.parametrize("matcher", ["Edit|Write(", "write", "Edit | Write"])
def test_a_matcher_that_could_never_match_is_refused(matcher):
    with pytest.raises(co.InvalidInput, match="matcher"):
        Hook(print, matcher)


def test_what_a_check_left_in_the_background_is_gone_by_the_next(model, repo):
    model.when("work").reply("ok")
    is_gone = "while kill -0 $(cat pid); do sleep 0.01; done"
    assert run("work", cwd=repo, verify=["sleep 300 & echo $! > pid", is_gone]).text == "ok"
