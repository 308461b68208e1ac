"""It tells the truth: each failure is a typed error, and bad input starts nothing."""

import json
import os
import pickle

import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, run
from tests.support import CALL_COST, job_processes, stand_in

pytestmark = [pytest.mark.wiring, pytest.mark.contract]
# The oldest CLI retries a 529 for minutes, even if the API says not to.
FEW_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "3"}


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, co.ApiError),
        (401, co.NotSignedIn),
        (403, co.ApiError),
        (429, co.RateLimited),
        (500, co.ApiError),
        (529, co.RateLimited),
    ],
)
def test_an_api_error_is_typed_and_carries_the_apis_text(model, repo, status, error):
    model.when("hi").write("c.txt", "x").fail(status, "words from the API")
    with pytest.raises(error, match="words from the API") as raised:
        run("hi", cwd=repo, permission_mode="acceptEdits", env=FEW_RETRIES)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.status, copy.code) == (error, status, error.code)
    assert copy.result.cost_usd == pytest.approx(CALL_COST)
    assert copy.result.changes.files == [co.FileChange("c.txt", "added")]


def test_a_lasting_401_is_not_retried_for_minutes(model, repo):
    model.when("hi").fail("auth", "words from the API", retryable=True)
    with pytest.raises(co.NotSignedIn, match="401 words from the API"):
        run("hi", cwd=repo)
    assert len(model.requests) <= 3


def test_a_passing_fault_is_retried(model, repo):
    model.when("hi").fail("server_error", times=1, retryable=True).reply("ok")
    job = LocalRun.start("hi", cwd=repo)
    assert job.wait().text == "ok"
    assert [e.status for e in job.events() if isinstance(e, co.ApiRetry)] == [500]


def test_being_signed_out(model, repo, monkeypatch):
    assert co.auth_status().logged_in
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert not co.auth_status().logged_in
    with pytest.raises(co.NotSignedIn, match=r"Not logged in.*claude'? auth login"):
        run("hi", cwd=repo)


def test_no_credit(model, repo):
    model.when("hi").fail("billing")
    with pytest.raises(co.BillingError):
        run("hi", cwd=repo)


def test_a_usage_limit_says_when_it_lifts(model, repo):
    model.when("hi").fail("usage_limit", resets_in=7200)
    with pytest.raises(co.UsageLimit) as raised:
        run("hi", cwd=repo)
    waiting = raised.value.resets_at - co.list_jobs()[0].created_at
    assert 7199 <= waiting.total_seconds() < 7400
    assert raised.value.result.rate_limit.status == "rejected"


@pytest.mark.parametrize("failure", ["not_found", "bad_request", "overloaded"])
def test_a_named_model_is_never_swapped(model, repo, failure):
    model.when("hi").fail(failure)
    with pytest.raises(co.ApiError):
        run("hi", cwd=repo, model="opus", env=FEW_RETRIES)
    assert len({request["model"] for request in model.requests}) == 1


@pytest.mark.parametrize(
    ("limit", "error"),
    [({"max_turns": 2}, co.TurnLimit), ({"max_cost_usd": 0.001}, co.BudgetExceeded)],
)
def test_limits_stop_the_run(model, repo, limit, error):
    model.when("hi").read("a.txt").read("b.txt").read("a.txt").reply("ok")
    with pytest.raises(error) as raised:
        run("hi", cwd=repo, **limit)
    assert len(model.requests) == 2
    assert raised.value.result.cost_usd == pytest.approx(2 * CALL_COST)


@pytest.mark.parametrize("code", [0, 3])
def test_a_cli_that_exits_with_no_result_has_failed(repo, tmp_path, code):
    claude = stand_in(tmp_path, f"print('out of cheese', file=sys.stderr); sys.exit({code})")
    with pytest.raises(co.CliFailed, match="out of cheese") as raised:
        run("hi", cwd=repo, claude=claude)
    assert (raised.value.result.exit_code, raised.value.result.cost_usd) == (code, None)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (" \n", {}, "prompt is empty"),
        (None, {}, "must be a string"),
        pytest.param("x" * 10_000_001, {}, "limit is 10,000,000", id="too long"),
        ("hi", {"cwd": "no/such/folder"}, "not a folder"),
        ("hi", {"cwd": "a\0b"}, "cannot be used"),
        ("hi", {"add_dirs": ["no/such/folder"]}, "not a folder"),
        ("hi", {"timout": 5}, "Did you mean 'timeout'"),
        ("hi", {"timeout": "5"}, "timeout must be a number"),
        ("hi", {"timeout": 0}, "above zero"),
        ("hi", {"max_cost_usd": float("nan")}, "above zero"),
        ("hi", {"max_turns": True}, "whole number"),
        ("hi", {"shell": "no"}, "True or False"),
        ("hi", {"permission_mode": "bypassPermissions"}, "'dontAsk' or 'acceptEdits'"),
        ("hi", {"permission_mode": "auto"}, "shell=True"),
        ("hi", {"allowed_tools": "Read"}, "must be a list"),
        ("hi", {"allowed_tools": ["Read,Bash"]}, "not a tool rule"),
        ("hi", {"allowed_tools": ["Grep(a),Bash(git tag:*)"]}, "not a tool rule"),
        ("hi", {"allowed_tools": ["Grep(a)x Write(b)"]}, "not a tool rule"),
        ("hi", {"allowed_tools": ["Bash(ls:*)"]}, "shell=True"),
        ("hi", {"agents": {"a": co.Agent("d", "p", tools=["Bash"])}}, "shell=True"),
        ("hi", {"agents": {"a": {"permissionMode": "acceptEdits"}}}, "Agent"),
        ("hi", {"disallowed_tools": ["write"]}, "Did you mean 'Write'"),
        ("hi", {"env": {"A": 1}}, "env must be"),
        ("hi", {"env": {"A=B": "c"}}, "no '='"),
        ("hi", {"env": {"A": "\ud800"}}, "not valid text"),
        ("hi", {"env": {"A": "x" * 131_070}}, "the limit is 131,071"),
        ("hi", {"metadata": {"a": object()}}, "JSON"),
        ("hi", {"mcp_servers": {"a": {}}}, "'command' or a 'url'"),
        ("hi", {"fork": True}, "resume"),
        ("hi", {"setup": "true"}, "worktree=True"),
        ("hi", {"setup": "a\0b", "worktree": True}, "NUL"),
        ("hi", {"verify": "echo \ud800"}, "not valid text"),
        ("hi", {"verify": ["true", 'pytest -k "x']}, "`verify` command has a syntax error"),
        ("hi", {"setup": "if true", "worktree": True}, "`setup` command has a syntax error"),
        ("hi", {"env": dict.fromkeys("ABCDEFGHIJ", "x" * 120_000)}, "in all"),
        ("hi", {"ouput": int}, "Did you mean 'output'"),
        ("hi", {"detach": True, "on_event": print}, "on_event"),
        ("hi", {"detach": True, "verify": ["true", print]}, "verify"),
        ("hi", {"functions": [lambda x: x]}, "`def`"),
        ("hi", {"hooks": {"PreTool": print}}, "PreToolUse"),
        ("hi", {"output": os.stat_result}, "no JSON Schema"),
        ("hi", {"output": {"type": "nonsense"}}, "no JSON Schema"),
        ("hi", {"images": [b"not an image"]}, "not a PNG"),
        ("hi", {"images": ["no/such.png"]}, "Check the path"),
    ],
)
def test_bad_input_starts_nothing(model, repo, prompt, options, message):
    with pytest.raises(co.InvalidInput, match=message):
        run(prompt, **{"cwd": repo, **options})
    assert (co.list_jobs(), model.requests) == ([], [])


def test_a_missing_old_or_broken_cli(repo, tmp_path):
    with pytest.raises(co.CliUnavailable, match="claude= names") as raised:
        run("hi", cwd=repo, claude=tmp_path / "nothing")
    assert raised.value.code == "CLI_NOT_FOUND"
    with pytest.raises(co.CliUnavailable, match=r"2\.1\.308.*2\.1\.309.*claude update") as raised:
        run("hi", cwd=repo, claude=stand_in(tmp_path, "", version="2.1.308"))
    assert raised.value.code == "CLI_TOO_OLD"
    (tmp_path / "stand-in").write_text("#!/no/such/interpreter\n")
    with pytest.raises(co.CliUnavailable) as raised:
        run("hi", cwd=repo, claude=tmp_path / "stand-in")
    assert raised.value.code == "CLI_SPAWN_FAILED"
    assert job_processes() == []


def test_an_unreadable_auth_status_is_an_error(tmp_path):
    with pytest.raises(co.CliFailed) as raised:
        co.auth_status(claude=stand_in(tmp_path, "print('[]')"))
    assert raised.value.code == "OUTPUT_PARSE_FAILED"


def test_every_error_pickles_and_survives_the_store():
    from claude_orchestrator import errors

    kinds = [k for k in vars(errors).values() if isinstance(k, type) and issubclass(k, Exception)]
    assert len(kinds) > 20
    for kind in kinds:
        error = kind("why", code="CODE", result=1, status=2)
        stored = errors.error_from_dict(json.loads(json.dumps(error.to_dict())), 1)
        for copy in (pickle.loads(pickle.dumps(error)), stored):
            assert (type(copy), str(copy), vars(copy)) == (kind, "why", vars(error))
        assert getattr(co, kind.__name__) is kind
        assert issubclass(kind, TimeoutError) == (kind is co.WaitTimeout)


def test_a_prompt_past_the_models_context_says_so(model, repo):
    with pytest.raises(co.ApiError, match="does not fit the model's context"):
        run("some word " * 600_000, cwd=repo)
    assert model.requests == []
