"""Errors as a client sees them: {"error": {code, message, recovery, ...}}."""

from __future__ import annotations

import difflib
import re
from typing import Any, get_args

from pydantic import ValidationError

from claude_orchestrator import (
    Busy,
    GitError,
    InvalidInput,
    NotRunning,
    OrchestratorError,
    PolicyRefused,
)
from claude_orchestrator_mcp.tool import Output, Tool

_MESSAGE_CHARACTERS = 8000
_LISTED = 100
_RESUME = "To go on with a local run, call claude_run_local with resume=its session_id."
_ASK = "Only the user can change this, in the server's configuration:"

# The library's messages advise a Python caller. These say the same in terms of tools.
_RECOVERY = {
    "INVALID_ARGUMENT": "Correct the arguments and call again. Nothing was started.",
    "UNKNOWN_TOOL": "List the server's tools, and call one of those.",
    "TOOLSET_DISABLED": f"{_ASK} --toolsets.",
    "LOCAL_RUNS_DISABLED": f"{_ASK} CLAUDE_MCP_LOCAL_ROOTS.",
    "LOCAL_SHELL_DISABLED": f"Call again without it. {_ASK} CLAUDE_MCP_LOCAL_ALLOW_SHELL.",
    "REPO_NOT_ALLOWED": (
        f"Use an allowed folder that exists. {_ASK} CLAUDE_MCP_LOCAL_ROOTS, or CLAUDE_MCP_REPOS "
        "for cloud sessions."
    ),
    "SANDBOX_REQUIRED": (
        f"Start the work again here, a batch under a new name. {_ASK} CLAUDE_MCP_SANDBOX."
    ),
    "SANDBOX_UNAVAILABLE": "Ask the user to run `claude-orchestrator doctor`, which says why.",
    "PUBLISH_DISABLED": (
        f"{_ASK} CLAUDE_MCP_ALLOW_PUBLISH. It holds only for work that starts after it is set; "
        "take earlier work over with claude_apply_run."
    ),
    "COMMAND_NOT_ALLOWED": f"Use only the listed commands. {_ASK} BASH_MCP_ALLOWED.",
    "WORKSPACE_NOT_TRUSTED": (
        "Ask the user to run `claude` in the folder once and trust it, or to set "
        "CLAUDE_MCP_TRUST_CWD=1."
    ),
    "CLI_NOT_FOUND": "Ask the user to install Claude Code, or to set CLAUDE_BIN.",
    "CLI_NOT_SIGNED_IN": "Ask the user to run `claude auth login`; claude_auth_status checks it.",
    "CLI_TIMEOUT": f"The work was stopped. Call again with a longer timeout. {_RESUME}",
    "MAX_TURNS": f"Raise max_turns. {_RESUME}",
    "BUDGET_EXCEEDED": f"Raise max_cost_usd. {_RESUME}",
    "VERIFY_FAILED": f"Read the work with claude_get_diff, or undo it. {_RESUME}",
    "SETUP_FAILED": "Correct `setup`, and call again.",
    "OUTPUT_INVALID": f"Raise `attempts`, or loosen `output_schema`. {_RESUME}",
    "NOT_RUNNING": _RESUME,
    "CALL_NOT_PENDING": "claude_wait shows the calls that wait now, each with its job_id.",
    "ONTO_FAILS": "Call claude_merge_batch with another `verify` or `onto`.",
    "BRANCH_HAS_OTHER_WORK": (
        "Nothing was changed. Only the user can delete this branch; a merge can take another name."
    ),
    "NOTHING_TO_PUBLISH": "claude_get_session shows whether the work is done, and has a branch.",
    "GH_NOT_FOUND": "Ask the user to install `gh`.",
    "GH_NOT_SIGNED_IN": "Ask the user to run `gh auth login`.",
    **dict.fromkeys(
        ("CHECKS_FAILED", "CHANGES_REQUESTED", "MERGE_CONFLICT"),
        "The pull request is open. Call claude_publish again with a higher `repair`.",
    ),
    "JOB_LOST": f"What the job did is kept; claude_get_diff shows it. {_RESUME}",
    "JOB_NOT_FOUND": "claude_list_jobs shows the jobs within reach; with no roots, kind='cloud'.",
    "USAGE_LIMIT": "Wait until resets_at (Unix seconds), then call again.",
    "USAGE_LIMIT_NEAR": "Wait until resets_at (Unix seconds). claude_usage shows the windows.",
    "RATE_LIMITED": "Call again in a minute.",
    "BUSY": "Wait for the other work to end, or stop it. claude_list_jobs shows what is running.",
    "CONFLICT": "Nothing was changed. Undo the edits to `paths`, or work from claude_get_diff.",
    "NOT_APPLIED": "The checkout is untouched, so there is nothing to undo.",
    "SESSION_REPO_UNKNOWN": "Call again with repo='owner/name'.",
    "SESSION_ENDED": "Call claude_interactive_start, with resume_claude_session_id to go on.",
    "NOT_READY": "Nothing was sent. Call claude_interactive_wait, then call again.",
    "DIALOG_CLOSED": "Nothing was sent. claude_interactive_tail shows what is there now.",
    "DIALOG_OPEN": "claude_interactive_tail shows it; claude_interactive_send with Escape ends it.",
    "PROMPT_REFUSED": "Reword the prompt, or use claude_run_local, which takes any text.",
    "REQUEST_NOT_FOUND": "claude_interactive_read shows the session's last_request.",
    "NOT_IN_TMUX": "Ask the user to start Claude Code inside tmux; setup_only gives the steps.",
    "INTERNAL_ERROR": "The server's stderr has the details. Please report it.",
}
_OTHERWISE = "Deal with the cause that the message names, then call again."
# Only these errors' messages are reworded. Others may quote output, and stay as they are.
_REFUSALS = (InvalidInput, PolicyRefused, NotRunning, Busy, GitError)
_IN_TERMS_OF_TOOLS: dict[str, Any] = {
    r"Use follow_up\(\)": "Resume it with claude_run_local",
    r"batch\.merge\(branch\)\.publish\(\)": "claude_merge_batch and then claude_publish",
    r"(To refuse it and say why, use|use) Deny\(reason\)": r"\1 allow=false",
    r"True, False, Allow or Deny": "allow=true or allow=false",
    r"Policy\(\w+=[^)]*\) or (?=CLAUDE_MCP_)": "",
    r", or a function\b": "",
    r" To delete them too, discard it with force=True\.": "",
    r"Batch\.load\(\)\.discard\(\)": "claude_discard_run",
    r"To go on in another, use run\(.*?\)": "For another, start a new run",
    r"`output`": "`output_schema`",
    r"^output=": "output_schema=",
    r"a dataclass, a TypedDict, .* or (a valid JSON Schema) dict": r"\1",
    r"(?<=\w=)(True|False)\b": lambda found: found[1].lower(),
}


def with_details(error: OrchestratorError, **details: Any) -> OrchestratorError:
    """Add fields for the client to the error, and return it."""
    for name, value in details.items():
        is_model = isinstance(value, Output)
        error.details[name] = value.model_dump(mode="json", by_alias=True) if is_model else value
    return error


def shortened(text: str, characters: int) -> str:
    """Keep the start, which names the cause, and the end, where a command's output tells most."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]}\n[...]\n{text[-half:]}"


def error_fields(error: OrchestratorError, characters: int = _MESSAGE_CHARACTERS) -> dict[str, Any]:
    message = shortened(str(error), characters)
    if isinstance(error, _REFUSALS):
        for words, ours in _IN_TERMS_OF_TOOLS.items():
            message = re.sub(words, ours, message)
    details = {k: v[:_LISTED] if isinstance(v, list) else v for k, v in error.details.items()}
    fixed = {"code": error.code, "message": message}
    recovery = _RECOVERY.get(error.code, _OTHERWISE)
    return {**fixed, "recovery": recovery, "args": [], "cli": None, **details, **fixed}


def bad_arguments(tool: Tool, error: ValidationError) -> InvalidInput:
    faults = []
    for fault in error.errors()[:10]:
        is_unknown = fault["type"] == "extra_forbidden"
        name = _argument_name(fault["loc"], is_unknown=is_unknown)
        if is_unknown:
            known = _names_beside(tool, fault["loc"])
            close = difflib.get_close_matches(str(fault["loc"][-1])[:80], known, 1)
            listed = f"It takes: {', '.join(known) or 'none'}."
            advice = f"Did you mean `{close[0]}`?" if close else listed
            faults.append(f"{tool.name} has no argument `{name}`. {advice}")
        elif fault["type"] == "missing":
            faults.append(f"`{name}` is required.")
        else:
            reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
            faults.append(
                f"`{name}` is {fault['input']!r:.80}: {reason}." if name else f"{reason}."
            )
    return InvalidInput(" ".join(dict.fromkeys(faults)))


def _argument_name(place: tuple[int | str, ...], *, is_unknown: bool) -> str:
    """Name the argument at Pydantic's `place`, less the names of a union's types that it adds."""
    types = r".*[\[-].*|str|bool|int|float"
    steps = (step for step in map(str, place) if is_unknown or not re.fullmatch(types, step))
    return ".".join(steps)[:80]


def _names_beside(tool: Tool, place: tuple[int | str, ...]) -> list[str]:
    """The arguments that the tool takes there: its own, or those of an item such as a task."""
    model: Any = tool.arguments
    if len(place) > 1:
        (model,) = get_args(model.model_fields[place[0]].annotation)
    return list(model.model_fields)
