"""Everything that happens in the caller before a session's keeper takes over."""

from __future__ import annotations

import contextlib
from pathlib import Path

from claude_orchestrator.claude.account.usage import check_usage
from claude_orchestrator.claude.options.approving import permission_decision
from claude_orchestrator.claude.start.invocation import (
    HOOKS_OFF,
    Invocation,
    conversation_flags,
    conversation_of,
    holding_conversation,
    invocation,
)
from claude_orchestrator.claude.start.place import choose_place
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.stream.events import ToolCall
from claude_orchestrator.claude.stream.transcript import Transcript
from claude_orchestrator.errors import Busy, InvalidInput, SessionNotFound
from claude_orchestrator.interactive import hooks
from claude_orchestrator.interactive.options import SessionConfig
from claude_orchestrator.interactive.spec import SessionSpec, SessionState
from claude_orchestrator.interactive.tmux.server import Pane, Tmux
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.jobs.call_server import Handler
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.jobs.state import new_job_id
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.spec import WorktreePlan

# Each of these would be a model call that nobody asked for.
_NO_SIDE_CALLS = {
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
}
# These describe the caller's terminal, or silence hooks.
_NOT_INHERITED = ("TERM", "TMUX", "TMUX_PANE", "COLUMNS", "LINES", *HOOKS_OFF)


def start_session(config: SessionConfig) -> JobFolder:
    deadline, job_id = Deadline(config.timeout), new_job_id()
    title = config.name or f"{config.role.name if config.role else 'Interactive'} session"
    with programs.before_start(deadline):
        call = _interactive_invocation(config)
        check_usage(config.policy, config.claude)
    session_id = _choose_conversation(config, call)
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as undo:
        held = [stack.enter_context(holding_conversation(session_id))]
        with programs.before_start(deadline):
            config, worktree, _ = choose_place(config, job_id, title)
        call.config = config
        if worktree:
            held.append(stack.enter_context(planning.holding_branch(worktree)))
        scratch = stack.enter_context(new_scratch())
        with store.storing(scratch):
            call.settings |= hooks.install_hooks(scratch, holds_calls=config.approve == "wait")
            call.env |= hooks.install_editor(scratch, call.env)
            spec = _spec(config, call, worktree, scratch)
        if config.tmux:
            # Made here, since a tmux server that the keeper started would end with the keeper.
            with programs.before_start(deadline):
                pane, name = _new_pane(job_id, config)
            undo.callback(pane.close)
            spec = spec.replace(pane=pane.address, tmux_session=name)
        facts = {"job_id": job_id, "session_id": session_id, "metadata": config.metadata}
        folder = launch(
            SessionState.first("session", title, str(config.cwd), **facts),
            spec,
            call.private(worktree),
            deadline,
            detach=bool(config.detach or config.tmux),
            held=held,
            handlers=_handlers(config, call.folders(worktree)),
            loop=config.loop,
        )
        undo.pop_all()
    planning.await_base(folder, worktree)
    return folder


def _interactive_invocation(config: SessionConfig) -> Invocation:
    call = invocation(config)
    if config.name:
        call.flags.append(f"--name={config.name}")
    if config.load_settings and config.tools is None:
        # Prompts are taken while servers still start. --strict-mcp-config withholds this tool.
        call.tools.append("WaitForMcpServers")
    suggests = any(flag.startswith("--prompt-suggestions") for flag in config.claude_args)
    inherited = {key: value for key, value in call.env.items() if key not in _NOT_INHERITED}
    call.env = inherited if suggests else _NO_SIDE_CALLS | inherited
    return call


def _choose_conversation(config: SessionConfig, call: Invocation) -> str:
    """Add the flags that choose the conversation, and return the id of the one to be written."""
    folder, resumed = config_folder(call.env), config.resume
    if resumed and not Transcript(folder, resumed).exists:
        raise SessionNotFound(
            f"There is no conversation {resumed} in {folder}. Pass the session_id of a session or "
            "run that has had a prompt."
        )
    flags = conversation_flags(resumed, config.fork, config.session_id)
    session_id = conversation_of(flags)
    if (config.fork or not resumed) and Transcript(folder, session_id).exists:
        raise InvalidInput(
            f"The conversation {session_id} exists. Pass it as `resume` to go on with it."
        )
    call.flags += flags
    return session_id


def _spec(
    config: SessionConfig, call: Invocation, worktree: WorktreePlan | None, scratch: Path
) -> SessionSpec:
    person_may_allow = config.tmux and config.permission_mode != "dontAsk"
    return call.spec(
        SessionSpec,
        worktree,
        scratch,
        role=config.role and config.role.name,
        prompts_only=bool(config.policy and not config.policy.shell),
        may_write=bool(config.may_write or person_may_allow),
        approves=bool(config.approve),
        withdraws_requests=True,
    )


def _new_pane(job_id: str, config: SessionConfig) -> tuple[Pane, str]:
    tmux = Tmux(config.tmux_socket)
    name = config.tmux if isinstance(config.tmux, str) else f"claude-{job_id[-8:]}"
    if any(pane.session_name == name for pane in tmux.panes()):
        raise Busy(f"There is already a tmux session {name!r}. Choose another name, or pass True.")
    return tmux.new_session(name, config.rows, config.columns), name


def _handlers(config: SessionConfig, folders: list[Path] | None) -> dict[str, Handler]:
    if not callable(approve := config.approve):
        return {}
    return {
        "approve": lambda call: permission_decision(approve, ToolCall(**call), folders, config.loop)
    }
