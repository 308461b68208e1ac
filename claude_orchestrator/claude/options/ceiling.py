"""Which tool calls a `Policy` lets someone approve: those that a call could have asked for."""

from __future__ import annotations

import os
import re
from pathlib import Path

from claude_orchestrator.checking import is_below
from claude_orchestrator.claude.options import tools
from claude_orchestrator.claude.options.approving import paths_of
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.errors import PolicyRefused
from claude_orchestrator.policy import Policy
from claude_orchestrator.workspace.git import find_root

_RUN_NOTHING = (*tools.NETWORK_TOOLS, *tools.ASKING_TOOLS, "Agent", "Task", "Skill")
# Programs run what these files say, so no mode or rule lets the CLI write them unasked. Its list
# grows with each release, and nearly all of it starts with a dot.
_STARTS_COMMANDS = re.compile(
    r"\.(?!(gitignore|gitattributes|github|env)$).*"
    r"|lefthook.*|bunfig\.toml|.*-wrapper\.properties|pyrightconfig\.json",
    re.IGNORECASE | re.DOTALL,
)


def check_approval(policy: Policy, call: ToolCall, cwd: Path, worktree: Path | None) -> None:
    """Raise PolicyRefused unless the call may go ahead in a job that works in `cwd`."""
    if tools.is_about_files(call.name):
        _check_paths(policy, call, cwd, worktree)
    # An MCP server is judged with the options of the job that has it.
    elif not (call.name in _RUN_NOTHING or call.name.startswith("mcp__")):
        is_confined = call.name == "Bash" and not call.input.get("dangerouslyDisableSandbox")
        _check_command(policy, f"This {call.name} call", leaves_sandbox=not is_confined)


def _check_paths(policy: Policy, call: ToolCall, cwd: Path, worktree: Path | None) -> None:
    roots = [*filter(None, [worktree]), *policy.roots]
    try:
        named = paths_of(call, cwd)
        resolved = [Path(os.path.realpath(path)) for path in named]
    except (AttributeError, ValueError):
        raise _refused(f"This {call.name} call names something that is no path") from None
    for path in (path for path in resolved if not is_below(path, roots)):
        raise _refused(f"{str(path)!r} is outside the policy's roots")
    if call.name in tools.READING_TOOLS:
        return
    checkout = worktree or _plain_checkout(cwd, policy)
    # A link may lead into such a folder, and such a folder may be a link.
    for path in (*resolved, *(Path(os.path.normpath(path)) for path in named)):
        # The folders above a checkout, such as the store's, are nothing that Claude chose.
        tops = [checkout] if checkout and path.is_relative_to(checkout) else roots
        inside = (path.relative_to(top) for top in tops if path.is_relative_to(top))
        if any(_STARTS_COMMANDS.fullmatch(part) for rest in inside for part in rest.parts):
            _check_command(
                policy,
                f"Writing {str(path)!r}, whose name is like that of a program's settings,",
                leaves_sandbox=True,
            )


def _plain_checkout(cwd: Path, policy: Policy) -> Path | None:
    """The checkout that holds `cwd`, if it is within the roots and not among the CLI's settings."""
    root = find_root(cwd)
    return root if root and is_below(root, policy.roots) and ".claude" not in root.parts else None


def _check_command(policy: Policy, what: str, *, leaves_sandbox: bool) -> None:
    if not policy.shell:
        why = f"{what} may run commands, and the policy does not allow that"
        raise _refused(why, "LOCAL_SHELL_DISABLED")
    if policy.sandbox and leaves_sandbox:
        raise _refused(f"{what} can reach past the policy's sandbox", "SANDBOX_REQUIRED")


def _refused(why: str, code: str | None = None) -> PolicyRefused:
    return PolicyRefused(
        f"{why}, so the call cannot be approved. It still waits: deny it.", code=code
    )
