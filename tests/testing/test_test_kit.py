"""The test kit, as its users meet it."""

import json
import os
import subprocess
import sys
import urllib.request

import pytest

import claude_orchestrator as co
from claude_orchestrator.testing import ScriptedModel
from tests.support import job_processes, wait_until

pytestmark = pytest.mark.wiring


def test_an_unscripted_prompt_fails_the_test_even_if_the_error_is_swallowed(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import contextlib, claude_orchestrator as co\n"
        "def test_scripted(scripted_claude):\n"
        "    scripted_claude.when('hi').reply('ho')\n"
        "    assert co.run('hi').text == 'ho'\n"
        "def test_unscripted(scripted_claude):\n"
        "    with contextlib.suppress(co.OrchestratorError): co.run('surprise')\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout and "No script matches 'surprise'" in done.stdout


def test_the_block_is_isolated_and_leaves_nothing(repo, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "TMUX", "OTEL_EXPORTER_OTLP_ENDPOINT", "TRACEPARENT"):
        monkeypatch.setenv(name, "mine")
    before = dict(os.environ)
    with ScriptedModel() as inner:
        assert "mine" not in os.environ.values() and os.environ["HOME"] != before["HOME"]
        inner.when("slow").sleep(100)
        co.LocalRun.start("slow", cwd=repo, detach=True)
        wait_until(lambda: inner.prompts)
    assert dict(os.environ) == before
    assert not inner.home.exists() and job_processes(inner.home / "store") == []


def test_the_longest_match_wins_and_each_prompt_is_counted_once(model, repo):
    model.when("data.py").reply("long")
    model.when("a.py").read("a.txt").fail("bad_request", times=1).reply("short")
    assert [co.run(prompt, cwd=repo).text for prompt in ("data.py", "a.py")] == ["long", "short"]
    assert model.prompts == ["data.py", "a.py"]
    with pytest.raises(co.InvalidInput, match="usage_limit"):
        model.when("x").fail("nonsense")
    with pytest.raises(co.InvalidInput, match="JSON data"):
        model.when("x").output({"folder": repo})


def test_it_is_a_messages_api_for_any_client(model):
    model.when("hi").reply("ho")
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}).encode()

    def post(path):
        with urllib.request.build_opener().open(model.url + path, body) as answer:
            return json.load(answer)

    assert post("/v1/messages")["content"] == [{"type": "text", "text": "ho"}]
    assert post("/v1/messages/count_tokens")["input_tokens"] > 0


def test_a_script_goes_on_when_the_feedback_matches_it_too(model, repo):
    model.when("a.txt").write("a.txt", "bad").reply("1").write("a.txt", "good").reply("2")
    options = {"permission_mode": "acceptEdits", "verify": "grep good a.txt", "attempts": 2}
    assert co.run("Mend a.txt", cwd=repo, **options).text == "2"


def test_a_git_hooks_repository_is_left_behind_and_an_identity_is_kept(monkeypatch):
    given = {"GIT_DIR": "/theirs/.git", "GIT_INDEX_FILE": "/theirs/index", "GIT_AUTHOR_NAME": "Me"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    with ScriptedModel():
        assert given.keys() & os.environ.keys() == {"GIT_AUTHOR_NAME"}
    assert given.items() <= os.environ.items()
