"""Everything that happens in the caller before a headless job's keeper takes over."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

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
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.headless.handlers import Checks, Control
from claude_orchestrator.headless.options import RunConfig, for_store
from claude_orchestrator.headless.spec import RunSpec, RunState, first_launch
from claude_orchestrator.headless.tracing import cli_variables
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.workspace import planning
from claude_orchestrator.workspace.applying import holding_checkout
from claude_orchestrator.workspace.imports import check_redirectable


def launch_job(
    state: RunState,
    prompt: str,
    place: Place[RunConfig],
    checks_of: Callable[[str], Checks],
    deadline: Deadline,
    *,
    kind: type[RunSpec] = RunSpec,
    **own: Any,
) -> None:
    """Start the keeper of a run or a conversation.

    Args:
        checks_of: Gives the checks of this job, or of a turn of it, by the id.
        own: Further fields of the spec.
    """
    config, worktree = place.config, place.worktree
    control, checks = Control(config), checks_of(state.job_id)
    images = [image_block(image) for image in config.images]
    with programs.before_start(deadline):
        call = _headless_invocation(config)
        if config.policy:
            # A run with no policy does not pay for this import.
            from claude_orchestrator.claude.account.usage import check_usage

            check_usage(config.policy, config.claude)
    call.env |= state.trace.variables() if state.trace else {}
    private = call.private(worktree).replace(images=images)
    for check in config.verify:
        if worktree and isinstance(check, str):
            check_redirectable(check, Path(worktree.root), private.command_env or {})
    with new_scratch() as scratch, contextlib.ExitStack() as stack, contextlib.ExitStack() as undo:
        with store.storing(scratch):
            own |= _fields(config, control, checks, call)
            spec = call.spec(kind, worktree, scratch, prompt=prompt, follows=place.follows, **own)
        session_id, first = conversation_of(spec.conversation), None
        held = [stack.enter_context(holding_conversation(session_id))]
        if worktree:
            held.append(stack.enter_context(planning.holding_branch(worktree)))
        else:
            # A conversation holds the checkout only during a turn, to allow a revert after it.
            if config.may_write and kind is RunSpec:
                held.append(stack.enter_context(holding_checkout(config.cwd)))
            undo.callback(clear_up_after_bash, spec)
            # With the folder already there, the CLI can start while the keeper still loads.
            with store.storing(scratch), programs.before_start(deadline):
                spec, env = configured(spec, private.env)
            private = private.replace(env=env)
            if not spec.only_if:
                first = (spec.argv + spec.conversation + first_launch(spec).flags(), spec.cwd, env)
        launch(
            state if kind is RunSpec else state.replace(session_id=session_id),
            spec,
            private,
            deadline,
            detach=config.detach,
            first=first,
            held=held,
            handlers={
                "control": functools.partial(control.answer, call.folders(worktree)),
                "verify": lambda asked: checks_of(asked["job_id"]).verify(asked),
                "output": lambda asked: checks_of(asked["job_id"]).output_fault(asked),
            },
            loop=config.loop,
        )
        undo.pop_all()


def _headless_invocation(config: RunConfig) -> Invocation:
    call = invocation(config)
    call.flags += protocol.STREAM_FLAGS
    if config.approve:
        call.flags.append("--permission-prompt-tool=stdio")
    if config.functions:
        if SERVER_NAME in call.mcp_servers:
            raise InvalidInput(f"`functions` uses the server name {SERVER_NAME!r}. Rename yours.")
        call.mcp_servers[SERVER_NAME] = {"type": "sdk", "name": SERVER_NAME}
        call.allowed.append(f"mcp__{SERVER_NAME}")
    if config.hooks:
        check_hooks_run(config)
    if config.skill:
        # The prompt that runs a skill is not taken as plain text.
        call.env["CLAUDE_CODE_DISABLE_FILE_MENTIONS"] = "1"
    call.env |= {n: value for n, value in cli_variables(call.env).items() if n not in config.env}
    return call


def _fields(
    config: RunConfig, control: Control, checks: Checks, call: Invocation
) -> dict[str, Any]:
    return {
        **checks.of_output(),
        "checks": checks.of_verify(),
        "options": for_store(config.given),
        "conversation": conversation_flags((config.resume or "").strip(), config.fork),
        "resumed": bool(config.resume),
        "hooks": control.hooks.registration,
        "sign_in": _sign_in_of(call.env),
        "serves_cli": bool(callable(config.approve) or config.functions or config.hooks),
    }


def _sign_in_of(env: Mapping[str, str]) -> str:
    """What pays for a CLI with this environment, if it reports no API key. It holds no secret."""
    for provider in ("bedrock", "vertex", "foundry"):
        if env.get(f"CLAUDE_CODE_USE_{provider.upper()}", "").lower() in ("1", "true", "yes", "on"):
            return provider
    return next(filter(env.get, ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")), "login")
