"""Everything that happens in the caller before a session's keeper takes over."""

from __future__ import annotations

import contextlib
import uuid
from pathlib import Path
from typing import Any

from claude_orchestrator.claude import options as shared
from claude_orchestrator.claude.callbacks import permission_decision
from claude_orchestrator.claude.conversation import holding_conversation
from claude_orchestrator.claude.events import ToolCall
from claude_orchestrator.claude.invocation import (
    Invocation,
    caller_environment,
    in_worktree,
    invocation,
)
from claude_orchestrator.claude.settings import config_folder
from claude_orchestrator.claude.transcript import Transcript
from claude_orchestrator.claude.usage import check_usage
from claude_orchestrator.errors import Busy, InvalidInput, SessionNotFound
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.launch import Handler, launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.session import editor, hooks
from claude_orchestrator.session.options import DEFAULTS, SessionOptions
from claude_orchestrator.terminal.tmux import Pane, Tmux

# Each of these would be a model call that nobody asked for.
_NO_SIDE_CALLS = {
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
}
# These describe the caller's terminal, or silence hooks.
_NOT_INHERITED = ("TERM", "TMUX", "TMUX_PANE", "COLUMNS", "LINES", "CLAUDE_CODE_SIMPLE")


def start_session(options: SessionOptions) -> JobFolder:
    """Start a session whose options have been checked."""
    job_id, role, policy = store.new_job_id(), shared.role_of(options), options.get("policy")
    asked = Path(options.get("cwd") or ".")
    title = options.get("name") or f"{role.name if role else 'Interactive'} session"
    call = _interactive_invocation(options)
    check_usage(policy, options.get("claude"))
    session_id = _choose_conversation(options, call)
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as undo:
        held = [stack.enter_context(holding_conversation(session_id))]
        cwd, env, command_env = asked, call.env, caller_environment(options)
        worktree = None
        if options["worktree"]:
            from claude_orchestrator.session.placement import worktree_for

            worktree = worktree_for(job_id, title, asked, options)
            held.append(stack.enter_context(worktree.holding()))
            cwd = worktree.folder / asked.relative_to(worktree.root)
            env, command_env = (in_worktree(e, worktree.home) for e in (env, command_env))
        scratch = stack.enter_context(new_scratch())
        with store.storing(scratch):
            call.settings |= hooks.install(scratch)
            env |= editor.install(scratch, env)
            argv = call.argv(scratch)
        spec = {**_driver_spec(options), "cwd": str(cwd), "argv": argv, "scratch": str(scratch)}
        spec["worktree"] = worktree and worktree.to_dict()
        state = {"session_id": session_id, "metadata": dict(options.get("metadata") or {})}
        if options.get("tmux"):
            # Made here, since a tmux server that the keeper started would end with the keeper.
            pane, name = _new_pane(job_id, options, spec)
            undo.callback(pane.close)
            spec["pane"] = [pane.tmux.socket, pane.id, pane.server_pid]
            spec["tmux_session"] = name
        folder = launch(
            "session",
            job_id=job_id,
            title=title,
            cwd=str(asked),
            spec=spec,
            state=state,
            private={"env": env, "command_env": command_env},
            timeout=options.get("timeout"),
            detach=bool(options.get("detach") or options.get("tmux")),
            held=held,
            handlers=_handlers(options),
        )
        undo.pop_all()
        return folder


def _interactive_invocation(options: SessionOptions) -> Invocation:
    call, extra = invocation(options), options.get("claude_args") or ()
    call.flags += extra
    if name := options.get("name"):
        call.flags.append(f"--name={name}")
    if options.get("load_settings") and options.get("tools") is None:
        # Prompts are taken while servers still start. --strict-mcp-config withholds this tool.
        call.tools.append("WaitForMcpServers")
    suggests = any(flag.startswith("--prompt-suggestions") for flag in extra)
    inherited = {key: value for key, value in call.env.items() if key not in _NOT_INHERITED}
    call.env = inherited if suggests else _NO_SIDE_CALLS | inherited
    return call


def _choose_conversation(options: SessionOptions, call: Invocation) -> str:
    """Add the flags that choose the conversation, and return the id of the one to be written."""
    config, resumed = config_folder(call.env), options.get("resume")
    if resumed:
        if not Transcript(config, resumed).exists:
            raise SessionNotFound(
                f"There is no conversation {resumed} in {config}. Pass the session_id of a "
                "session or run that has had a prompt."
            )
        call.flags.append(f"--resume={resumed}")
        if not options.get("fork"):
            return resumed
        call.flags.append("--fork-session")
    fresh = options.get("session_id") or str(uuid.uuid4())
    if Transcript(config, fresh).exists:
        raise InvalidInput(
            f"The conversation {fresh} exists. Pass it as `resume` to go on with it."
        )
    call.flags.append(f"--session-id={fresh}")
    return fresh


def _driver_spec(options: SessionOptions) -> dict[str, Any]:
    role, policy = shared.role_of(options), options.get("policy")
    # With load_settings the CLI reads them itself.
    instructions = options.get("project_instructions", True) and not options.get("load_settings")
    person_may_allow = options.get("tmux") and shared.permission_mode(options) != "dontAsk"
    return {
        **{name: options.get(name, default) for name, default in DEFAULTS.items()},
        **{name: options.get(name) for name in ("name", "trust", "setup", "resume")},
        "role": role and role.name,
        "prompts_only": bool(policy and not policy.shell),
        "appended": shared.appended_prompt(options),
        "project_instructions": instructions,
        "may_write": bool(shared.may_write(options) or person_may_allow),
        "approves": bool(options.get("approve")),
        "pane": None,
        "tmux_session": None,
    }


def _new_pane(job_id: str, options: SessionOptions, spec: dict[str, Any]) -> tuple[Pane, str]:
    tmux, chosen = Tmux(options.get("tmux_socket")), options["tmux"]
    name = chosen if isinstance(chosen, str) else f"claude-{job_id[-8:]}"
    if any(pane.session_name == name for pane in tmux.panes()):
        raise Busy(f"There is already a tmux session {name!r}. Choose another name, or pass True.")
    return tmux.new_session(name, spec["rows"], spec["columns"]), name


def _handlers(options: SessionOptions) -> dict[str, Handler]:
    approve = options.get("approve")
    if approve is None:
        return {}
    return {"approve": lambda call: permission_decision(approve, ToolCall(**call))}
