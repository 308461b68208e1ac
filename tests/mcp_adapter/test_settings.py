"""Flags and variables."""

import subprocess
import sys

import pytest

from claude_orchestrator import InvalidInput
from claude_orchestrator_mcp.main import main
from tests.mcp_adapter.clients import TOKEN, settings_of

HTTP = ["--transport", "http", "--port", "0"]
SHELL = ["--toolsets", "shell"]


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ([], "CLAUDE_MCP_LOCAL_ROOTS", "/"),
        ([], "CLAUDE_MCP_LOCAL_ROOTS", "relative"),
        ([], "CLAUDE_MCP_LOCAL_ROOTS", "/no/such/folder"),
        ([], "CLAUDE_MCP_REPOS", "/no/such/folder"),
        ([], "CLAUDE_MCP_CWD", "/no/such/folder"),
        ([], "CLAUDE_MCP_REPO_CACHE", sys.executable),
        ([], "CLAUDE_MCP_TRUST_CWD", "maybe"),
        ([], "CLAUDE_MCP_LOCAL_ALLOW_SHELL", "2"),
        ([], "CLAUDE_MCP_SANDBOX", "strict"),
        ([], "CLAUDE_MCP_ALLOW_PUBLISH", "drafts"),
        ([], "CLAUDE_MCP_USAGE_STOP_PERCENT", "101"),
        ([], "CLAUDE_MCP_TIMEOUT_MS", "5s"),
        ([], "CLAUDE_MCP_TIMEOUT_MS", "0"),
        ([], "CLAUDE_MCP_IDLE_TIMEOUT_MS", "-1"),
        ([], "CLAUDE_MCP_SESSION_TIMEOUT_MS", "9" * 5000),
        ([], "CLAUDE_MCP_TOOLSETS", ","),
        ([], "CLAUDE_MCP_LOG_LEVEL", "loud"),
        ([], "CLAUDE_CLOUD_ENVIRONMENT_ID", "--flag"),
        ([], "CLAUDE_MCP_HTTP_PORT", "65536"),
        ([], "BASH_MCP_TRANSPORT", "sse"),
        (HTTP, "CLAUDE_MCP_TOKEN", "short"),
        (HTTP, "CLAUDE_MCP_HTTP_HOST", "http://localhost"),
        (HTTP, "CLAUDE_MCP_HTTP_ALLOWED_HOSTS", "box.test:8001"),
        (HTTP, "CLAUDE_MCP_HTTP_ALLOWED_HOSTS", "*"),
        (SHELL, "BASH_MCP_ALLOWED", ","),
        (SHELL, "BASH_MCP_ALLOWED", "ls; rm"),
        (SHELL, "BASH_MCP_CWD", "/no/such/folder"),
        (SHELL, "BASH_MCP_MAX_TIMEOUT", "never"),
        (["--toolsets", "local,shel"], "--toolsets", None),
        (["--roots", "/"], "--roots", None),
        (["--port", "8001"], "--port", None),
        (["--no-auth"], "--no-auth", None),
        (["--transport", "http", "--port", "eighty"], "--port", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_setting_exits_2_and_is_named(flags, name, value, monkeypatch, capsys):
    if value:
        monkeypatch.setenv(name, value)
    assert main(flags) == 2
    said = capsys.readouterr()
    assert name in said.err and said.out == ""
    assert name != "CLAUDE_MCP_TOKEN" or value not in said.err


def test_the_sandbox_and_publishing_are_off_until_set():
    usual = settings_of().policy
    assert (usual.sandbox, usual.publish) == (None, False)
    chosen = settings_of(CLAUDE_MCP_SANDBOX="yes", CLAUDE_MCP_ALLOW_PUBLISH=1).policy
    assert (chosen.sandbox, chosen.publish) == (True, True)
    with pytest.raises(InvalidInput, match=r"BASH_MCP_CWD.*project folder"):
        settings_of(*SHELL, CLAUDE_MCP_SANDBOX=1, BASH_MCP_CWD="/")


def test_no_auth_is_for_loopback_only():
    with pytest.raises(InvalidInput, match="--no-auth is for loopback only"):
        settings_of(*HTTP, "--host", "0.0.0.0", "--no-auth")


def test_values_as_people_type_them(model):
    for name in ("a", "b c", "d,e"):
        (model.home / name).mkdir()
    settings = settings_of(
        *("--toolsets", "Local,", "SHELL"),
        CLAUDE_MCP_LOCAL_ROOTS=' ~/a/ , "~/b c", ',
        CLAUDE_MCP_LOCAL_ALLOW_SHELL=" TRUE ",
        CLAUDE_MCP_TIMEOUT_MS=" 1500 ",
        CLAUDE_MCP_IDLE_TIMEOUT_MS="",
        CLAUDE_MCP_CWD="~/a",
        BASH_MCP_ALLOWED='"ls, git status ,"',
    )
    assert settings.toolsets == {"local", "shell"}
    assert settings.policy.roots == (f"{model.home}/a", f"{model.home}/b c")
    assert (settings.policy.shell, settings.timeout, settings.idle_timeout) == (True, 1.5, None)
    assert (settings.cwd, settings.shell.allowed) == (model.home / "a", ["ls", "git status"])
    assert settings.warnings() == []
    roots = settings_of("--roots", "~/a, ~/b c,", "~/d,e", CLAUDE_MCP_LOCAL_ROOTS="/").policy.roots
    assert roots == tuple(f"{model.home}/{name}" for name in ("a", "b c", "d,e"))


def test_how_http_is_chosen():
    assert settings_of(BASH_MCP_PORT=9000).http is None
    assert settings_of("--transport=stdio", CLAUDE_MCP_HTTP_PORT=9000).http is None
    usual = settings_of("--transport=http").http
    assert (usual.host, usual.port, usual.generated) == ("127.0.0.1", 8001, True)
    old = settings_of(CLAUDE_MCP_HTTP_PORT=9000, CLAUDE_MCP_TOKEN=TOKEN).http
    assert (old.port, old.token) == (9000, TOKEN)
    bash = settings_of(BASH_MCP_TRANSPORT="HTTP", BASH_MCP_HOST="[::1]", BASH_MCP_PORT=9001).http
    assert (bash.host, bash.port) == ("::1", 9001)
    assert settings_of("--port=1", CLAUDE_MCP_HTTP_PORT=2).http.port == 1


@pytest.mark.wiring
@pytest.mark.parametrize(
    ("flag", "code", "words"),
    [("--help", 0, "--toolsets"), ("--toolsets=x", 2, "is 'x'"), ("--roots", 2, "'.[mcp]'")],
)
def test_without_the_extra(flag, code, words):
    script = "import sys, runpy; sys.modules['mcp'] = None; runpy.run_module(sys.argv.pop(1))"
    argv = [sys.executable, "-c", script, "claude_orchestrator_mcp", flag]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == code and words in done.stdout + done.stderr
