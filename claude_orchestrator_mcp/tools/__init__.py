"""The tools, by toolset."""

from __future__ import annotations

from collections.abc import Collection

from claude_orchestrator_mcp.tool import Tool
from claude_orchestrator_mcp.tools import (
    batches,
    changes,
    cloud,
    jobs,
    local,
    publish,
    self,
    shell,
    status,
    workers,
)
from claude_orchestrator_mcp.tools.interactive import lifecycle, reading, turns

_JOBS = (
    jobs.claude_get_session,
    workers.claude_wait,
    jobs.claude_cancel_session,
    jobs.claude_list_jobs,
    status.claude_auth_status,
    status.claude_usage,
)
_CHANGES = (
    changes.claude_get_diff,
    changes.claude_revert_run,
    changes.claude_apply_run,
    changes.claude_discard_run,
)

BY_TOOLSET: dict[str, tuple[Tool, ...]] = {
    "local": (
        local.claude_run_local,
        workers.claude_steer,
        workers.claude_answer,
        batches.claude_run_batch,
        batches.claude_merge_batch,
        publish.claude_publish,
        *_JOBS,
        *_CHANGES,
    ),
    "cloud": (cloud.claude_create_cloud_session, cloud.claude_send_followup, *_JOBS),
    "interactive": (
        lifecycle.claude_interactive_start,
        turns.claude_interactive_request,
        turns.claude_interactive_wait_request,
        turns.claude_interactive_send,
        turns.claude_interactive_wait,
        reading.claude_interactive_read,
        reading.claude_interactive_tail,
        reading.claude_interactive_read_log,
        reading.claude_interactive_list,
        reading.claude_interactive_saved_sessions,
        lifecycle.claude_interactive_stop,
        status.codex_claude_subagent_info,
        workers.claude_wait,
        jobs.claude_list_jobs,
        *_CHANGES,
    ),
    "shell": (shell.run_bash,),
    "self": (self.self_claude,),
}


def served(toolsets: Collection[str]) -> dict[str, Tool]:
    """The tools of these toolsets, by name."""
    chosen = (tools for name, tools in BY_TOOLSET.items() if name in toolsets)
    return {tool.name: tool for tools in chosen for tool in tools}
