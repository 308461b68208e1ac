"""The options of a session, and the checks on them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from claude_orchestrator.checking import StrPath, check_options, check_positive
from claude_orchestrator.claude import options as shared
from claude_orchestrator.claude.callbacks import check_synchronous
from claude_orchestrator.claude.flags import harmless_flags
from claude_orchestrator.claude.options import ClaudeOptions
from claude_orchestrator.errors import InvalidInput

DEFAULTS = {"rows": 40, "columns": 120, "start_timeout": 60}
_SIZES = {"rows": (10, 500), "columns": (40, 1000)}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class SessionOptions(ClaudeOptions, total=False):
    """Every option of `Session.start`. docs/sessions.md describes each."""

    trust: bool
    name: str | None
    session_id: str | None
    tmux: bool | str
    tmux_socket: StrPath | None
    rows: int
    columns: int
    claude_args: Sequence[str] | None
    detach: bool
    wait: bool
    start_timeout: float | None
    timeout: float | None


def checked(given: SessionOptions) -> SessionOptions:
    """The options with what they imply filled in. Raises unless the session may start."""
    check_options(given, SessionOptions)
    options = given.copy()
    options["cwd"] = shared.check_claude_options(given)
    options["worktree"] = shared.wants_worktree(given)
    options["claude_args"] = harmless_flags(given.get("claude_args") or ())
    options["resume"] = _conversation_id("resume", given.get("resume"))
    options["session_id"] = _conversation_id("session_id", given.get("session_id"))
    if given.get("tmux") and not (given.get("permission_mode") or given.get("role")):
        # A person can answer there.
        options["permission_mode"] = "manual"
    check_positive("timeout", given.get("timeout"))
    check_positive("start_timeout", given.get("start_timeout"))
    check_synchronous("approve", given.get("approve"))
    for name, (least, most) in _SIZES.items():
        if given.get(name, least) not in range(least, most + 1):
            raise InvalidInput(f"{name} must be from {least} to {most}, not {given.get(name)}.")
    title = given.get("name")
    if title is not None and not (title.strip() and title.isprintable() and len(title) <= 200):
        raise InvalidInput(f"name={title!r:.80} must be one line of 1 to 200 characters.")
    _check_combinations(options)
    if policy := options.get("policy"):
        if options.get("trust"):
            policy.check_trust()
        if options.get("tmux_socket"):
            policy.check_shell("`tmux_socket`")
    return options


def _conversation_id(name: str, value: str | None) -> str | None:
    if value is not None and not _UUID.fullmatch(value.strip().lower()):
        raise InvalidInput(
            f"{name}={value!r:.80} is not a conversation's id. Pass a UUID, such as the "
            "session_id of a session or of a result."
        )
    return value and value.strip().lower()


def _check_combinations(options: SessionOptions) -> None:
    if options["resume"] and options["session_id"] and not options.get("fork"):
        raise InvalidInput("`session_id` names a new conversation. Leave out it or `resume`.")
    if options.get("tmux_socket") is not None and not options.get("tmux"):
        raise InvalidInput("`tmux_socket` is about tmux. Add tmux=True, or leave it out.")
    if options.get("detach") and options.get("approve"):
        raise InvalidInput(
            "detach=True cannot be used with `approve`, which runs in this process. Leave out one "
            "of the two."
        )
