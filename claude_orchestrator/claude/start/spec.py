"""What a keeper needs in order to start the CLI, headless or not."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from claude_orchestrator.workspace.spec import WorkspaceSpec


class CliSpec(WorkspaceSpec):
    """The part of a spec that runs and sessions share.

    Attributes:
        argv: The command line, less what `configured` adds once the workspace exists.
        scratch: A private folder for files that may hold secrets. The driver deletes it.
        load_settings: Whether the CLI itself loads all settings.
        parts: If not, the parts of them that we copy for it.
        is_confined: Whether the file tools are held to `cwd` and `add_dirs`, whatever rules say.
        file_rules: Those of `allowed_tools` that are about the file tools.
        tools: The built-in tools that Claude is offered.
        holds_calls: Whether `approve` is "wait".
        policy: The job's `Policy` as JSON data, which bounds the answers to those calls.
        approved_by_asking: The shell and the servers that were asked for, and have no rule.
        asked_unless_editing: Once `configured`, the writing tools that ask, in a mode that does
            not accept edits, although a path rule of ours would allow them.
        servers: Once `configured`, the names of the MCP servers that must start.
        in_sandbox: Once `configured`, whether Bash must run in the CLI's sandbox.
        has_others_settings: Once `configured`, whether the CLI gets values that we did not write.
    """

    argv: list[str]
    scratch: str
    project_instructions: bool
    load_settings: bool = False
    parts: Sequence[str] = ()
    is_confined: bool = True
    permission_mode: str = "dontAsk"
    file_rules: Sequence[str] = ()
    disallowed_tools: Sequence[str] = ()
    add_dirs: Sequence[str] = ()
    plugins: Sequence[str] = ()
    tools: Sequence[str] = ()
    holds_calls: bool = False
    policy: dict[str, Any] | None = None
    approved_by_asking: Sequence[str] = ()
    asked_unless_editing: Sequence[str] = ()
    servers: Sequence[str] = ()
    in_sandbox: bool = False
    has_others_settings: bool = False

    @property
    def config_root(self) -> Path:
        """The folder of ours that holds the `.claude` which the CLI is given."""
        return Path(self.scratch, "project").resolve()

    @property
    def adds_config_root(self) -> bool:
        """Whether that folder has instructions or skills, which Claude must be able to read."""
        return f"--add-dir={self.config_root}" in self.argv


def approved_in(mode: str, approved_by_asking: Sequence[str]) -> list[str]:
    """Those of the tools that this mode approves. In two modes the CLI judges each call."""
    return [] if mode in ("auto", "plan") else list(approved_by_asking)


def asked_in(mode: str, asked_unless_editing: Sequence[str]) -> list[str]:
    return [] if mode in ("acceptEdits", "auto") else list(asked_unless_editing)
