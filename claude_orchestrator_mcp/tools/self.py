"""Letting the Claude Code that is our client restart or compact itself."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import model_validator

from claude_orchestrator import InvalidInput, TmuxController
from claude_orchestrator_mcp.tool import Arguments, Call, Output, tool

_EFFECTS = {
    "self_restart": (
        "Once your turn has ended, Claude Code exits and starts again in the same tmux pane, with "
        "the same flags and conversation and with its configuration read afresh. A message then "
        "wakes you up."
    ),
    "self_compact": (
        "Once your turn has ended, the conversation is replaced by a summary of itself. A message "
        "then wakes you up."
    ),
}
_SETUP = """\
There are no scripts to install.

1. Install tmux.
2. Add this server: `claude mcp add self -- claude-orchestrator-mcp --toolsets self`
3. Start Claude Code inside tmux, for example with `claude-orchestrator launch`.
4. Deny this tool to subagents: in each agent's file, set `disallowedTools: mcp__self__self_claude`.

In a shell, `claude-orchestrator self restart` and `claude-orchestrator self compact` do the same,
and `claude-orchestrator rules` keeps rules."""


class SelfClaude(Arguments):
    cmd: Literal["self_restart", "self_compact"] | None = None
    """self_restart reloads settings, hooks and MCP servers; self_compact frees context. Needed
    unless `help` or `setup_only` is set."""
    help: bool = False
    """Only explain the command, and do not carry it out."""
    setup_only: bool = False
    """Only give the steps that set this up."""

    @model_validator(mode="before")
    @classmethod
    def _setup_takes_any_command(cls, given: Any) -> Any:
        return given | {"cmd": None} if given.get("setup_only") is True else given


class Outcome(Output):
    result: str
    scheduled: bool
    """Whether the command will be carried out when your turn ends."""


@tool("Restart or compact this Claude Code", destructive=True)
def self_claude(args: SelfClaude, call: Call) -> Outcome:
    """Restart or compact the Claude Code that you are running in, which must be inside tmux. Use
    self_restart after changing settings, hooks or MCP servers, and self_compact when the context
    is nearly full. It changes the main conversation, so only the main agent may call it: deny
    this tool to subagents.

    The call itself schedules the command, and there is nothing to run. Next, call no more tools
    and end your turn; a message wakes you up when it is done.
    """
    if args.setup_only:
        return Outcome(result=_SETUP, scheduled=False)
    if args.help:
        lines = [f"{cmd}: {text}" for cmd, text in _EFFECTS.items() if args.cmd in (None, cmd)]
        return Outcome(result="\n\n".join([*lines, "Nothing was done."]), scheduled=False)
    if args.cmd is None:
        raise InvalidInput("`cmd` is required. Give 'self_restart' or 'self_compact'.")
    pane = TmuxController.current()
    act = pane.restart if args.cmd == "self_restart" else pane.compact
    log = pane.log_path
    act(wait=False)
    result = f"Scheduled. End your turn now. {_EFFECTS[args.cmd]} Each step is noted in {log}."
    return Outcome(result=result, scheduled=True)
