"""A scripted model for the real CLI to talk to, with a fresh HOME and job store."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.locate import bundled_cli, locate
from claude_orchestrator.claude.options.schema import WRAPPER_KEY, WRAPPER_TITLE
from claude_orchestrator.errors import OrchestratorError, name_some
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.state import State
from claude_orchestrator.testing.conversation import Conversations, prompts_in, side_answer
from claude_orchestrator.testing.script import Block, Fault, Script
from claude_orchestrator.testing.server import MessagesServer
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.git import REDIRECTING_VARIABLES

_KEY = "sk-ant-scripted-model-needs-no-account"
_FOREIGN_PREFIXES = (
    "ANTHROPIC_",
    "CLAUDE",
    "TMUX",
    "XDG_",
    "GH_",
    "GITHUB_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "OTEL_",
    "TRACEPARENT",
    "TRACESTATE",
)
_DONE: Block = {"type": "text", "text": "Done"}


class ScriptedModel:
    """A stand-in for the model, which lets you run the real CLI and its tools with no account.

    Use it in a `with` block, and say with `when` how it is to answer. Every CLI that this process
    starts in the block talks to it.

    The block gets a fresh HOME and job store, and none of your `ANTHROPIC_*`, `CLAUDE*`, `TMUX*`,
    `XDG_*`, `GH_*` or `OTEL_*` variables, GitHub tokens or trace context. Nor does it get those
    that point git at a repository, such as `GIT_DIR`. Leaving it cancels the jobs that still run,
    deletes that HOME and puts the environment back. It then raises `AssertionError` if a prompt had
    no script.

    Args:
        claude: The Claude Code program to run. The default is the copy from the `claude` extra, or
            else the one that is installed.

    Attributes:
        prompts: A list of the prompts that reached the model, each once.
        requests: The JSON body of every call to the model.
        home: The fresh HOME.
        claude: The path of the Claude Code program in use.
        url: The address at which the model listens.
    """

    home: Path
    url: str

    def __init__(self, *, claude: StrPath | None = None) -> None:
        self.claude = locate(claude or bundled_cli())
        self._conversations = Conversations()
        self.prompts = self._conversations.prompts
        self.requests: list[dict[str, Any]] = []
        self._subscription = False
        self._active = False
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._cleanup = contextlib.ExitStack()

    def when(self, text: str = "") -> Script:
        """Return a new script, which answers the prompts that contain `text`.

        If several scripts match a prompt, the one with the longest text is used. An empty text
        matches every prompt. A second script for the same text replaces the first.
        """
        with self._lock:
            script = self._conversations.scripts[text] = Script(self.use_subscription)
            return script

    def use_subscription(self) -> None:
        """Have CLIs started from now on sign in with a dummy subscription, not an API key."""
        self._subscription = True
        if self._active:
            os.environ.pop("ANTHROPIC_API_KEY", None)
            os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = _KEY

    def check(self) -> None:
        """Raise `AssertionError` if a prompt has had no script since the last check."""
        missed, self._conversations.unscripted = self._conversations.unscripted, []
        if missed:
            prompts = name_some(dict.fromkeys(one_line(prompt, 200) for prompt in missed))
            raise AssertionError(f"No script matches {prompts}. Add one with .when(...).")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._closing.clear()
            self.home = Path(tempfile.mkdtemp(prefix="claude-home-")).resolve()
            stack.callback(shutil.rmtree, self.home, ignore_errors=True)
            server = stack.enter_context(MessagesServer(self._answer))
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(self._closing.set)
            self.url = server.url
            stack.callback(_replace_environment, dict(os.environ))
            self._isolate()
            stack.callback(_cancel_jobs, store.home())
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._active = False
        self._cleanup.close()
        if kind is None or issubclass(kind, Exception):
            self.check()

    def _isolate(self) -> None:
        kept = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN_PREFIXES)}
        # git's other variables stay: a test may get its identity, or a stand-in, from them.
        for name in REDIRECTING_VARIABLES:
            kept.pop(name, None)
        direct = ",".join(filter(None, [kept.get("NO_PROXY") or kept.get("no_proxy"), "127.0.0.1"]))
        ours = {
            "HOME": str(self.home),
            "TMUX_TMPDIR": str(self.home),
            "CLAUDE_BIN": self.claude,
            "CLAUDE_ORCHESTRATOR_HOME": str(self.home / "store"),
            "CLAUDE_CODE_TMPDIR": str(self.home),
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": _KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "NO_PROXY": direct,
            "no_proxy": direct,
        }
        _replace_environment(kept | ours)
        self._active = True
        if self._subscription:
            self.use_subscription()
        # Without this the interactive CLI opens its first-run dialogs.
        approved = {"approved": [_KEY[-20:]], "rejected": []}
        config = {"hasCompletedOnboarding": True, "customApiKeyResponses": approved}
        (self.home / ".claude.json").write_text(json.dumps(config))

    def _answer(self, request: dict[str, Any], session_id: str) -> Block | Fault:
        prompts = prompts_in(request)
        with self._lock:
            self.requests.append(request)
            if (aside := side_answer(request)) is not None:
                return {"type": "text", "text": aside}
            if not prompts:
                return _DONE
            step, fault = self._conversations.next_step(session_id, prompts)
        for pause in step.pauses:
            self._pause(pause)
        return fault or _wrapped_output(step.block or _DONE, request)

    def _pause(self, pause: float | threading.Event) -> None:
        if isinstance(pause, threading.Event):
            while not (pause.wait(0.05) or self._closing.is_set()):
                pass
        else:
            self._closing.wait(pause)


def _wrapped_output(block: Block, request: dict[str, Any]) -> Block:
    """Wrap a scripted output as the run's schema does, when the value asked for is no object."""
    if block.get("name") != "StructuredOutput":
        return block
    tools = {tool.get("name"): tool for tool in request.get("tools", [])}
    schema = tools.get("StructuredOutput", {}).get("input_schema", {})
    if schema.get("title") == WRAPPER_TITLE or not isinstance(block["input"], dict):
        return {**block, "input": {WRAPPER_KEY: block["input"]}}
    return block


def _replace_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _cancel_jobs(home: Path) -> None:
    for path in home.glob("jobs/job_*"):
        # A test may have damaged its store on purpose.
        with contextlib.suppress(OrchestratorError):
            JobLink(store.JobFolder(path), State).cancel()
