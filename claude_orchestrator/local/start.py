"""Everything that happens in the caller before a run's keeper takes over."""

from __future__ import annotations

import contextlib
import json
import uuid
from typing import TYPE_CHECKING, Any

from claude_orchestrator.claude import protocol
from claude_orchestrator.claude.conversation import holding_conversation
from claude_orchestrator.claude.functions import SERVER_NAME
from claude_orchestrator.claude.images import image_block
from claude_orchestrator.claude.instructions import system_prompt_flags
from claude_orchestrator.claude.invocation import (
    Invocation,
    caller_environment,
    in_worktree,
    invocation,
)
from claude_orchestrator.claude.options import may_write
from claude_orchestrator.claude.usage import check_usage
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.git.applying import holding_checkout
from claude_orchestrator.git.command import find_root
from claude_orchestrator.jobs import store
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.scratch import new_scratch
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.local.attempt import attempt_flags
from claude_orchestrator.local.handlers import Handlers
from claude_orchestrator.local.options import (
    DEFAULT_TIMEOUT,
    RunOptions,
    as_json,
    checks_of,
    cwd_of,
    for_store,
)
from claude_orchestrator.local.placement import new_worktree, place_in

if TYPE_CHECKING:
    from claude_orchestrator.git.worktree import Worktree


def start_run(
    prompt: str,
    output: Any,
    options: RunOptions,
    *,
    worktree: Worktree | None = None,
    reuse_worktree: bool = False,
    job_id: str | None = None,
    inheritable: RunOptions | None = None,
) -> JobFolder:
    """Start a run whose options have been checked.

    Args:
        worktree: The worktree to use, for a run that is not to get a new one.
        reuse_worktree: Leave its folder in place afterwards.
        inheritable: The options for a follow-up, if they are not these.
    """
    job_id = job_id or store.new_job_id()
    handlers = Handlers(options, output)
    images = [image_block(image) for image in options.get("images") or ()]
    call = _headless_invocation(options, handlers)
    check_usage(options.get("policy"), options.get("claude"))
    if options.get("worktree") and worktree is None:
        worktree = new_worktree(job_id, prompt, options)
    cwd = place_in(worktree, cwd_of(options))
    env, command_env = call.env, caller_environment(options)
    if worktree:
        env, command_env = in_worktree(env, worktree.home), in_worktree(command_env, worktree.home)
    with contextlib.ExitStack() as stack:
        session_id, conversation = _conversation(options)
        needed = [holding_conversation(session_id), *_place_locks(options, worktree)]
        held = [stack.enter_context(lock) for lock in needed]
        scratch = stack.enter_context(new_scratch())
        with store.storing(scratch):
            argv = call.argv(scratch)
        spec = {
            **_driver_spec(options, handlers),
            "options": for_store(inheritable or options),
            "prompt": prompt,
            "cwd": str(cwd),
            "argv": argv,
            "conversation": conversation,
            "scratch": str(scratch),
            "worktree": worktree and worktree.to_dict(),
            "reuse_worktree": reuse_worktree,
        }
        first = None
        if not worktree:
            # With the folder already there, the CLI can start while the keeper is still loading.
            with store.storing(scratch):
                project = cwd if spec["project_instructions"] else None
                argv += system_prompt_flags(scratch / "system.md", spec["appended"], project)
            first = (argv + attempt_flags(spec, conversation, 0, 0), str(cwd), env)
        return launch(
            "local",
            job_id=job_id,
            title=prompt,
            cwd=str(cwd_of(options)),
            spec=spec,
            state={"metadata": spec["metadata"]},
            private={"env": env, "command_env": command_env, "images": images},
            timeout=options.get("timeout", DEFAULT_TIMEOUT),
            detach=options.get("detach", False),
            first=first,
            held=held,
            handlers=handlers.by_name(),
        )


def _headless_invocation(options: RunOptions, handlers: Handlers) -> Invocation:
    call = invocation(options)
    call.flags += protocol.STREAM_FLAGS
    if options.get("approve"):
        call.flags.append("--permission-prompt-tool=stdio")
    if options.get("functions"):
        if SERVER_NAME in call.mcp_servers:
            raise InvalidInput(f"`functions` uses the server name {SERVER_NAME!r}. Rename yours.")
        call.mcp_servers[SERVER_NAME] = {"type": "sdk", "name": SERVER_NAME}
        call.allowed.append(f"mcp__{SERVER_NAME}")
    if handlers.schema:
        call.flags.append(f"--json-schema={json.dumps(handlers.schema)}")
    return call


def _driver_spec(options: RunOptions, handlers: Handlers) -> dict[str, Any]:
    copied = ("setup", "idle_timeout", "max_turns", "max_cost_usd")
    wants_instructions = options.get("project_instructions", True)
    return {
        **{name: options.get(name) for name in copied},
        "metadata": as_json(options.get("metadata") or {}),
        "resumed": bool(options.get("resume")),
        "appended": options.get("append_system_prompt"),
        # With load_settings the CLI reads them itself.
        "project_instructions": wants_instructions and not options.get("load_settings"),
        "attempts": options.get("attempts", 1),
        "checks": [
            {"command": check}
            if isinstance(check, str)
            else {"function": getattr(check, "__name__", type(check).__name__)}
            for check in checks_of(options)
        ],
        "schema": handlers.schema,
        "servers": list(options.get("mcp_servers") or ()),
        "hooks": handlers.hooks.registration,
        "serves_cli": any(options.get(name) for name in ("approve", "functions", "hooks")),
        "detach": options.get("detach", False),
    }


def _conversation(options: RunOptions) -> tuple[str, list[str]]:
    """The conversation that the run will write to, and the flags that say so."""
    resumed, fresh = (options.get("resume") or "").strip(), str(uuid.uuid4())
    if not resumed:
        return fresh, [f"--session-id={fresh}"]
    if options.get("fork"):
        return fresh, [f"--resume={resumed}", "--fork-session", f"--session-id={fresh}"]
    return resumed, [f"--resume={resumed}"]


def _place_locks(
    options: RunOptions, worktree: Worktree | None
) -> list[contextlib.AbstractContextManager[int]]:
    if worktree:
        return [worktree.holding()]
    cwd = cwd_of(options)
    return [holding_checkout(find_root(cwd) or cwd)] if may_write(options) else []
