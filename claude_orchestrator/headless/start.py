"""Everything that happens in the caller before a run's keeper takes over."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from claude_orchestrator.claude.account.status import sign_in_of
from claude_orchestrator.claude.account.usage import check_usage
from claude_orchestrator.claude.options.callbacks import SERVER_NAME
from claude_orchestrator.claude.start.configuring import configured
from claude_orchestrator.claude.start.invocation import (
    Invocation,
    check_hooks_run,
    conversation_flags,
    conversation_of,
    holding_conversation,
    invocation,
)
from claude_orchestrator.claude.start.place import Place
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.claude.stream import protocol
from claude_orchestrator.claude.stream.protocol import image_block
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.headless.handlers import Handlers
from claude_orchestrator.headless.options import RunConfig, for_store
from claude_orchestrator.headless.spec import CheckSpec, RunSpec, RunState, attempt_flags
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.imports import check_redirectable
from claude_orchestrator.workspace.spec import WorktreePlan


def launch_run(
    job_id: str,
    prompt: str,
    place: Place[RunConfig],
    handlers: Handlers,
    deadline: Deadline,
    *,
    reuse_worktree: bool,
) -> None:
    """Start the keeper."""
    config, worktree = place.config, place.worktree
    images = [image_block(image) for image in config.images]
    with programs.before_start(deadline):
        call = _headless_invocation(config, handlers)
        check_usage(config.policy, config.claude)
    private = call.private(worktree).replace(images=images)
    for check in config.verify:
        if worktree and isinstance(check, str):
            check_redirectable(check, Path(worktree.root), private.command_env or {})
    with new_scratch() as scratch, contextlib.ExitStack() as stack, contextlib.ExitStack() as undo:
        with store.storing(scratch):
            spec = _spec(prompt, config, handlers, call, worktree, scratch)
        spec, first = spec.replace(reuse_worktree=reuse_worktree, follows=place.follows), None
        held = [stack.enter_context(holding_conversation(conversation_of(spec.conversation)))]
        if worktree:
            held.append(stack.enter_context(planning.holding_branch(worktree)))
        else:
            held += [stack.enter_context(holding_checkout(config.cwd))] if config.may_write else []
            undo.callback(clear_up_after_bash, spec)
            # With the folder already there, the CLI can start while the keeper still loads.
            with store.storing(scratch), programs.before_start(deadline):
                spec, env = configured(spec, private.env)
            private = private.replace(env=env)
            first = (spec.argv + attempt_flags(spec, Turn()), spec.cwd, env)
        folder = launch(
            RunState.first("local", prompt, str(config.cwd), job_id=job_id, metadata=spec.metadata),
            spec,
            private,
            deadline,
            detach=config.detach,
            first=first,
            held=held,
            handlers=handlers.by_name(call.folders(worktree)),
        )
        undo.pop_all()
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
        call.flags.append(f"--json-schema={json.dumps(handlers.flag_schema)}")
    if config.hooks:
        check_hooks_run(config)
    if config.skill:
        # The prompt that runs a skill is not taken as plain text.
        call.env["CLAUDE_CODE_DISABLE_FILE_MENTIONS"] = "1"
    return call


def _spec(
    prompt: str,
    config: RunConfig,
    handlers: Handlers,
    call: Invocation,
    worktree: WorktreePlan | None,
    scratch: Path,
) -> RunSpec:
    return call.spec(
        RunSpec,
        worktree,
        scratch,
        prompt=prompt,
        options=for_store(config.given),
        conversation=conversation_flags((config.resume or "").strip(), config.fork),
        resumed=bool(config.resume),
        schema=handlers.schema,
        checks=[
            CheckSpec(command=check)
            if isinstance(check, str)
            else CheckSpec(function=getattr(check, "__name__", type(check).__name__))
            for check in config.verify
        ],
        hooks=handlers.hooks.registration,
        sign_in=sign_in_of(call.env),
        serves_cli=bool(config.approve or config.functions or config.hooks),
    )
