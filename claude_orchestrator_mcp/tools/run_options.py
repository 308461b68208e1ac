"""The arguments that a run and a batch share, and the library's options for them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field

from claude_orchestrator_mcp.tool import Arguments, Call
from claude_orchestrator_mcp.tools.access import allowed_folder
from claude_orchestrator_mcp.tools.fields import (
    Dollars,
    Effort,
    Folder,
    Model,
    Name,
    RoleName,
    Seconds,
    Text,
)

ToolName = Literal[
    "Read", "Glob", "Grep", "Edit", "Write", "NotebookEdit", "Bash", "WebFetch", "WebSearch"
]
Patterns = Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=200)]
# A resumed worktree run keeps these, unless the call gives them. Any other is the call's own.
_LASTING = ("role", "base", "setup", "protect", "sandbox", "track")


class RunArguments(Arguments):
    cwd: Folder
    """The absolute path of the folder to work in, within the server's roots."""
    model: Model | None = None
    """An alias such as "sonnet" or "opus", or a model's full name. Default: the user's own."""
    effort: Effort | None = None
    """How hard the model thinks. More is slower and costs more."""
    role: RoleName | None = None
    """Instructions and limits. "implementer" edits in a worktree; the others only read."""
    permission_mode: Literal["dontAsk", "acceptEdits", "plan", "auto", "manual"] | None = None
    """dontAsk, the default: read, and use only `allowed_tools`. acceptEdits: also edit files in
    `cwd`. plan: only propose. auto: the CLI judges each action; needs the server's leave for Bash.
    manual, the default with `approve`: ask you before each edit."""
    allowed_tools: Annotated[list[ToolName], Field(max_length=20)] | None = None
    """Tools to approve in advance. Bash needs the server's leave."""
    shell: bool = False
    """Offer Bash. With `approve`, you are asked about its commands. Needs the server's leave."""
    approve: Literal["wait"] | None = None
    """Hold each call that would ask a person until claude_answer decides it."""
    questions: bool = False
    """Let Claude ask you questions and present a plan. Needs `approve`."""
    max_turns: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Stop a run after this many model turns."""
    max_cost_usd: Dollars | None = None
    """Stop a run at this cost, in US dollars. It may be passed by one model call."""
    timeout_s: Seconds | None = None
    """Stop a run after this many seconds, waits for answers included. Default: the server's
    limit, usually 300."""
    worktree: bool | None = None
    """Work on a branch, in a git worktree, and leave the checkout untouched. Use it for runs that
    write side by side. Default: only for an implementer, a batch's task that may write, and a
    resumed worktree run."""
    base: Name | None = None
    """The git ref that the worktree starts from. Default: the checkout as it is."""
    setup: Text | None = None
    """A shell command that prepares the worktree. Needs the server's leave for Bash."""
    verify: Text | None = None
    """A shell command, such as "pytest -q", that must succeed for the run to count as done.
    Needs the server's leave for Bash."""
    attempts: Annotated[int, Field(ge=1, le=20)] = 1
    """While `verify` fails or the output is invalid, Claude tries again, up to this many times
    in all."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema. The run must give a value that fits, which comes back as `output`."""
    protect: Patterns | None = None
    """What Claude may not change, as lines of a .gitignore, such as ["tests/"]."""
    sandbox: bool | None = None
    """Confine commands to `cwd`, with no network and no keys. The server may force it."""
    track: bool | Patterns | None = None
    """Ignored files that the diff and a revert cover too, as lines of a .gitignore. True: all
    of `cwd`, also outside git."""


def run_options(args: RunArguments, call: Call) -> dict[str, Any]:
    """The options of `LocalRun.start` and `Batch.start`, but for `metadata`."""
    same = {"model", "effort", "permission_mode", "allowed_tools", "approve", "questions"}
    same |= {"max_turns", "max_cost_usd", "verify", "attempts"}
    return {
        **args.model_dump(include=same),
        **args.chosen("worktree", *_LASTING),
        "cwd": allowed_folder(call, args.cwd),
        "shell": args.shell
        or "Bash" in (args.allowed_tools or ())
        or args.permission_mode == "auto",
        "timeout": args.timeout_s or call.settings.timeout,
        "output": args.output_schema,
        "policy": call.policy,
        "detach": True,
    }
