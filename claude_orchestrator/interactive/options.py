"""The options of a session: as callers pass them, and as they are once parsed."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from claude_orchestrator.checking import StrPath
from claude_orchestrator.claude.options.shared import (
    ClaudeConfig,
    ClaudeOptions,
    check_detachable,
    claude_config,
)
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.options import Option, check_options, positive

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _conversation_id(name: str, value: str) -> str:
    if not _UUID.fullmatch(value.strip().lower()):
        raise InvalidInput(
            f"{name}={value!r:.80} is not a conversation's id. Pass a UUID, such as the "
            "session_id of a session or of a result."
        )
    return value.strip().lower()


def _title(name: str, title: str) -> str:
    if not (title.strip() and title.isprintable() and len(title) <= 200):
        raise InvalidInput(f"{name}={title!r:.80} must be one line of 1 to 200 characters.")
    return title


def _between(least: int, most: int) -> Callable[[str, int], int]:
    def parse(name: str, size: int) -> int:
        if not least <= size <= most:
            raise InvalidInput(f"{name} must be from {least} to {most}, not {size}.")
        return size

    return parse


class SessionOptions(ClaudeOptions, total=False):
    """The options of `Session.start`. Many are the same as those of a run."""

    trust: Annotated[bool, Option(default=False)]
    """Answer yes if the CLI asks whether you trust the folder. The CLI remembers the answer for
    that folder, or with a worktree for its repository."""

    name: Annotated[str | None, Option(parse=_title)]
    """The session's title, in job lists and in the CLI."""

    session_id: Annotated[str | None, Option(parse=_conversation_id)]
    """The UUID for a new conversation. By default one is made up."""

    tmux: Annotated[bool | str, Option(default=False)]
    """Run the CLI in a new tmux session, where a person can watch and take over. Give `True`, or a
    name for the tmux session. It needs tmux 3.2 or later."""

    tmux_socket: Annotated[StrPath | None, Option(runs_commands=True)]
    """The path of the tmux server's socket. The default is tmux's own."""

    rows: Annotated[int, Option(default=40, parse=_between(10, 500))]
    """The terminal's height, from 10 to 500. The default is 40."""

    columns: Annotated[int, Option(default=120, parse=_between(40, 1000))]
    """The terminal's width, from 40 to 1000. The default is 120."""

    detach: Annotated[bool, Option(default=False)]
    """Let the session go on after this process has ended, as one in tmux always does. `approve`
    cannot be a function then."""

    wait: Annotated[bool, Option(default=True)]
    """Whether `start` waits until the CLI is ready, as it does by default. With `False`, the first
    request waits for that."""

    start_timeout: Annotated[float | None, Option(default=60, parse=positive)]
    """The seconds that the CLI may take to get ready. The default is 60."""

    timeout: Annotated[float | None, Option(parse=positive)]
    """The seconds after which the whole session is stopped. By default there is no limit."""


class SessionConfig(ClaudeConfig):
    """`SessionOptions` once parsed."""

    trust: bool
    name: str | None
    session_id: str | None
    tmux: bool | str
    tmux_socket: StrPath | None
    rows: int
    columns: int
    detach: bool
    wait: bool
    start_timeout: float | None
    timeout: float | None


def session_config(given: Mapping[str, Any]) -> SessionConfig:
    """Parse the options. Raises unless the session may start."""
    check_options(given, SessionOptions)
    config = claude_config(given, SessionOptions, SessionConfig)
    if config.resume:
        config = config.replace(resume=_conversation_id("resume", config.resume))
    if config.tmux and not (given.get("permission_mode") or config.role):
        # A person can answer there.
        config = config.replace(permission_mode="manual")
    if config.resume and config.session_id and not config.fork:
        raise InvalidInput("`session_id` names a new conversation. Leave out it or `resume`.")
    if config.tmux_socket is not None and not config.tmux:
        raise InvalidInput("`tmux_socket` is about tmux. Add tmux=True, or leave it out.")
    if config.detach:
        check_detachable(config)
    if config.policy and config.trust:
        config.policy.check_trust()
    return config
