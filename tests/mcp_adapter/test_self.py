"""The self toolset: the real CLI in a private tmux, acting on itself through the server."""

import json

import pytest

from claude_orchestrator import TmuxController
from tests.mcp_adapter.clients import COMMAND
from tests.support import sent, wait_until

pytestmark = pytest.mark.wiring

TOOL = "mcp__self__self_claude"


def test_help_and_setup_do_nothing_and_need_no_tmux(serve):
    mcp = serve("--toolsets=self")
    setup = mcp.call("self_claude", cmd="anything", setup_only=True)
    assert "subagents" in setup["result"] and not setup["scheduled"]
    explained = mcp.call("self_claude", cmd="self_compact", help=True)
    assert "summary" in explained["result"] and not explained["scheduled"]
    assert mcp.error("self_claude", cmd="self_restart")["code"] == "NOT_IN_TMUX"
    assert "'self_compact'" in mcp.error("self_claude", cmd="restart")["message"]
    assert "`cmd` is required" in mcp.error("self_claude")["message"]


def test_claude_restarts_and_compacts_itself(model, trusted, socket):
    model.when("Please restart").tool(TOOL, cmd="self_restart").reply("Leaving")
    model.when("Please compact").tool(TOOL, cmd="self_compact").reply("Shrinking")
    server = {"command": COMMAND[0], "args": [*COMMAND[1:], "--toolsets=self"], "alwaysLoad": True}
    config = json.dumps({"mcpServers": {"self": server}})
    claude = TmuxController("claude", socket)
    flags = [f"--mcp-config={config}", f"--allowedTools={TOOL}", "--permission-mode=dontAsk"]
    claude.launch(flags, cwd=trusted)
    conversation = claude.session_id

    def woken(words):
        wait_until(lambda: any(words in prompt for prompt in model.prompts) or failed())
        assert not failed(), sent(model)[-2000:]
        wait_until(lambda: "finished" in claude.log_path.read_text().splitlines()[-1])

    def failed():
        return '"is_error": true' in sent(model)

    claude.send("Please restart")
    woken("The restart is complete")
    assert claude.session_id == conversation and "Leaving" in str(model.requests[-1])
    claude.send("Please compact")
    woken("The compaction is complete")
    assert "Please restart" not in str(model.requests[-1]["messages"])
