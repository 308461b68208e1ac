"""Everything that happens in the caller before a run's keeper takes over."""

from __future__ import annotations

import contextlib
import json
import uuid
from pathlib import Path

from claude_orchestrator.claude.account.usage import check_usage
from claude_orchestrator.claude.options.functions import SERVER_NAME
from claude_orchestrator.claude.options.images import image_block
from claude_orchestrator.claude.start.invocation import (
    Invocation,
    caller_environment,
    holding_conversation,
    invocation,
)
from claude_orchestrator.claude.stream import protocol
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.headless.attempts import attempt_flags
from claude_orchestrator.headless.follow_up import for_store
from claude_orchestrator.headless.handlers import Handlers
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.spec import CheckSpec, RunSpec, RunState
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.spec import WorktreePlan


def launch_run(
    job_id: str,
    prompt: str,
    config: RunConfig,
    handlers: Handlers,
    worktree: WorktreePlan | None,
    *,
    reuse_worktree: bool,
) -> None:
    """Start the keeper. `worktree` is for a run that is not to get a new one."""
    deadline = Deadline(config.timeout)
    images = [image_block(image) for image in config.images]
    with programs.before_start(deadline):
        call = _headless_invocation(config, handlers)
        check_usage(config.policy, config.claude)
        if config.worktree and worktree is None:
            worktree = planning.plan_worktree(
                job_id,
                config.cwd,
                title=prompt,
                base=config.base,
                message=config.commit_message,
                policy=config.policy,
            )
    private = Private(
        env=planning.environment_in(worktree, call.env),
        command_env=planning.environment_in(worktree, caller_environment(config)),
        images=images,
    )
    session_id, conversation = _conversation(config)
    with contextlib.ExitStack() as stack:
        needed = [holding_conversation(session_id), *_place_locks(config, worktree)]
        held = [stack.enter_context(lock) for lock in needed]
        scratch = stack.enter_context(new_scratch())
        with store.storing(scratch):
            spec = _spec(prompt, config, handlers, worktree, scratch, call, conversation)
            spec, first = spec.replace(reuse_worktree=reuse_worktree), None
            if not worktree:
                # With the folder already there, the CLI can start while the keeper still loads.
                spec = spec.replace(argv=spec.whole_argv())
                first = (spec.argv + attempt_flags(spec, Turn()), spec.cwd, private.env)
        folder = launch(
            RunState.first("local", prompt, str(config.cwd), job_id=job_id, metadata=spec.metadata),
            spec,
            private,
            deadline,
            detach=config.detach,
            first=first,
            held=held,
            handlers=handlers.by_name(),
        )
    planning.await_base(folder, worktree)


def _headless_invocation(config: RunConfig, handlers: Handlers) -> Invocation:
    call = invocation(config)
    call.flags += protocol.STREAM_FLAGS
    if config.approve:
        call.flags.append("--permission-prompt-tool=stdio")
    if config.functions:
        if SERVER_NAME in call.mcp_servers:
            raise InvalidInput(f"`functions` uses the server name {SERVER_NAME!r}. Rename yours.")
        call.mcp_servers[SERVER_NAME] = {"type": "sdk", "name": SERVER_NAME}
        call.allowed.append(f"mcp__{SERVER_NAME}")
    if handlers.schema:
        call.flags.append(f"--json-schema={json.dumps(handlers.schema)}")
    return call


def _spec(
    prompt: str,
    config: RunConfig,
    handlers: Handlers,
    worktree: WorktreePlan | None,
    scratch: Path,
    call: Invocation,
    conversation: list[str],
) -> RunSpec:
    return RunSpec.filled_from(
        config,
        prompt=prompt,
        cwd=str(planning.folder_in(worktree, config.cwd)),
        worktree=worktree,
        argv=call.argv(scratch),
        scratch=str(scratch),
        appended=config.append_system_prompt,
        project_instructions=config.sends_instructions,
        options=for_store(config.given),
        conversation=conversation,
        resumed=bool(config.resume),
        schema=handlers.schema,
        checks=[
            CheckSpec(command=check)
            if isinstance(check, str)
            else CheckSpec(function=getattr(check, "__name__", type(check).__name__))
            for check in config.verify
        ],
        hooks=handlers.hooks.registration,
        servers=list(config.mcp_servers),
        serves_cli=bool(config.approve or config.functions or config.hooks),
    )


def _conversation(config: RunConfig) -> tuple[str, list[str]]:
    """The conversation that the run will write to, and the flags that say so."""
    resumed, fresh = (config.resume or "").strip(), str(uuid.uuid4())
    if not resumed:
        return fresh, [f"--session-id={fresh}"]
    if config.fork:
        return fresh, [f"--resume={resumed}", "--fork-session", f"--session-id={fresh}"]
    return resumed, [f"--resume={resumed}"]


def _place_locks(
    config: RunConfig, worktree: WorktreePlan | None
) -> list[contextlib.AbstractContextManager[int]]:
    if worktree:
        return [planning.holding_branch(worktree)]
    return [holding_checkout(find_root(config.cwd) or config.cwd)] if config.may_write else []
