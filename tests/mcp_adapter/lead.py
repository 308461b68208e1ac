"""The real Claude Code CLI as the server's client, with a test in the place of its model."""

import contextlib
import json
import os
import subprocess
import threading

from tests.mcp_adapter.clients import COMMAND
from tests.support import wait_until

_PROMPT = "Lead the team"
QUESTION = "Which format?"
ASKED = {
    "question": QUESTION,
    "header": "Format",
    "multiSelect": False,
    "options": [{"label": label, "description": label} for label in ("JSON", "TOML")],
}
ANSWER, CORRECTION = "Use TOML", "Document the parser too"
TASKS = {"config": "Add a config file", "parser": "Add a parser", "cache": "Add a cache"}


class Lead:
    """Each `call` is the next step of the model's script, which waits until it is given."""

    def __init__(self, model):
        self.replies = []
        self._model = model
        self._gate = threading.Event()
        self._script = model.when(_PROMPT).wait_for(self._gate)

    @property
    def tools(self):
        """The server's tools, as the model is told of them."""
        return [tool for tool in self._request()["tools"] if tool["name"].startswith("mcp__jobs")]

    def call(self, tool, /, **arguments):
        """The reply that reaches the model. It must be whole, and no error."""
        result = self.attempt(tool, **arguments)
        assert not result.get("is_error"), result
        return json.loads(self.replies[-1])

    def attempt(self, tool, /, **arguments):
        gate, self._gate = self._gate, threading.Event()
        self._script.tool(f"mcp__jobs__{tool}", arguments).wait_for(self._gate)
        gate.set()
        result = wait_until(lambda: self._results()[len(self.replies) :], 100)[0]
        content = result["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        self.replies.append(text.partition("\n\n<system-reminder>")[0])
        return result

    def _request(self):
        ours = (r for r in self._model.requests[::-1] if _PROMPT in json.dumps(r["messages"][0]))
        return next(ours, {"messages": []})

    def _results(self):
        contents = (message["content"] for message in self._request()["messages"])
        blocks = (block for content in contents if isinstance(content, list) for block in content)
        return [block for block in blocks if block["type"] == "tool_result"]


@contextlib.contextmanager
def leading(model, repo, *flags, **variables):
    """The server gets these flags and variables, and `repo` as its root."""
    arguments = [*COMMAND[1:], "--roots", str(repo), *flags]
    server = {"command": COMMAND[0], "args": arguments, "env": variables}
    config = json.dumps({"mcpServers": {"jobs": server}})
    argv = [model.claude, "--print", f"--mcp-config={config}", "--allowedTools=mcp__jobs"]
    # Otherwise the model gets a tool's description only when it searches for that tool.
    env, lead = os.environ | {"ENABLE_TOOL_SEARCH": "false"}, Lead(model)
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(
        [*argv, "--permission-mode=dontAsk", _PROMPT], cwd=model.home, env=env, **quiet
    ) as process:
        try:
            yield lead
        finally:
            process.terminate()


def script_the_team(model):
    """Two workers write a file and stay at work. The event lets the parser's go on."""
    corrected = threading.Event()
    asking = model.when(TASKS["config"]).tool("AskUserQuestion", questions=[ASKED])
    asking.write("config.toml", "debug = false\n").reply("Added config.toml")
    model.when(TASKS["parser"]).write("parser.py", "PARSER = 1\n").wait_for(corrected)
    model.when(CORRECTION).write("parser.md", "# Parser\n").reply("Added and documented it")
    model.when(TASKS["cache"]).write("cache.py", "CACHE = 1\n").wait_for(threading.Event())
    return corrected


def await_first_files(model):
    """Return once the parser's and the cache's workers have written, and wait for their model."""

    def has_written(name):
        asked = (r["messages"] for r in model.requests if TASKS[name] in str(r["messages"][0]))
        return any("tool_result" in str(messages) for messages in asked)

    wait_until(lambda: has_written("parser") and has_written("cache"))


def lead_the_team(lead, model, repo):
    """Start three workers, answer one, steer one, discard one, and merge into the branch `all`."""
    corrected = script_the_team(model)
    batch = lead.call(
        "claude_run_batch",
        cwd=str(repo),
        name="team",
        tasks=[{"name": name, "prompt": prompt} for name, prompt in TASKS.items()],
        permission_mode="acceptEdits",
        approve="wait",
        questions=True,
    )["job_id"]
    await_first_files(model)
    (state,) = lead.call("claude_wait", job_ids=[batch])["jobs"]
    (asked,) = state["pending"]
    lead.call("claude_answer", job_id=asked["job_id"], call_id=asked["call_id"], answer=ANSWER)
    lead.call("claude_steer", job_id=state["running"]["parser"], message=CORRECTION)
    corrected.set()
    lead.call("claude_discard_run", job_id=state["running"]["cache"])
    outcome = lead.call("claude_get_session", session=batch, wait_s=60)["batch"]
    merge = lead.call("claude_merge_batch", job_id=batch, branch="all")["job_id"]
    (merged,) = lead.call("claude_wait", job_ids=[merge], wait_s=60)["jobs"]
    return asked, outcome, merged
