"""The shell toolset, on real bash."""

import pytest

from tests.support import job_processes, wait_until

pytestmark = pytest.mark.wiring


def test_a_command_gives_its_code_and_streams(serve, repo):
    (repo / "sub").mkdir()
    mcp = serve("--toolsets=shell", BASH_MCP_CWD=repo)
    done = mcp.call("run_bash", command="cat *.txt | sort -r; echo oops >&2; exit 3")
    assert (done["exit_code"], done["stdout"], done["stderr"]) == (3, "two\none\n", "oops\n")
    assert done["timeout"] == 40
    assert mcp.call("run_bash", command="pwd", cwd="sub")["stdout"] == f"{repo}/sub\n"
    assert mcp.error("run_bash", command="pwd", cwd="missing")["code"] == "INVALID_ARGUMENT"
    long = mcp.call("run_bash", command="seq 1000000")
    assert long["truncated"] and len(long["stdout"]) < 41_000
    assert long["stdout"].startswith("1\n") and long["stdout"].endswith("1000000\n")


def test_the_allow_list_covers_the_whole_line(serve, repo):
    mcp = serve("--toolsets=shell", BASH_MCP_CWD=repo, BASH_MCP_ALLOWED=" echo , git status,")
    assert mcp.call("run_bash", command="git status -s && echo 'a;b'")["stdout"] == "a;b\n"
    for line in ("echo a; touch m", "echo $(touch m)", "echo a > m", "git init m"):
        assert mcp.error("run_bash", command=line)["code"] == "COMMAND_NOT_ALLOWED"
    assert not (repo / "m").exists()


def test_the_timeout_is_capped_and_keeps_the_output(serve):
    mcp = serve("--toolsets=shell", BASH_MCP_MAX_TIMEOUT=1)
    error = mcp.error("run_bash", command="echo early; sleep 1000", timeout=999)
    assert (error["code"], error["stdout"], error["timeout"]) == ("CLI_TIMEOUT", "early\n", 1)
    assert wait_until(lambda: not job_processes())
