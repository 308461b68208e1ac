"""How much of the subscription's usage windows is spent."""

from __future__ import annotations

import contextlib
import math
import tempfile
import threading
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.claude.locate import ask_cli
from claude_orchestrator.claude.options.shared import ClaudeConfig, ClaudeOptions, claude_config
from claude_orchestrator.claude.start.invocation import Invocation, invocation
from claude_orchestrator.errors import CliFailed, DeadlineExceeded, UsageLimit
from claude_orchestrator.jobs.store import storing
from claude_orchestrator.policy import Policy
from claude_orchestrator.text import one_line, parse_line, printable

KEEP_SECONDS = 60
_TIMEOUT_SECONDS = 20
_FLAGS = ("-p", "--no-session-persistence", "--output-format=stream-json", "--verbose")
# A scoped window limits one model or surface, so other work can go on.
_STOPPING_WINDOWS = {"session": "session", "weekly_all": "weekly"}


@dataclass(frozen=True)
class UsageWindow:
    """One usage limit of a subscription, which starts afresh after a period of time.

    Attributes:
        kind: "session" for the short-term limit, "weekly_all" for the weekly one, or
            "weekly_scoped" for a weekly limit on one model or product. The service may add others.
        percent: How much of it is used, from 0 to 100.
        resets_at: When it starts afresh, if the service said.
        group: The service's name for the group that it belongs to, such as "weekly".
        severity: The service's word for how near the limit is, such as "normal".
        is_active: Whether the service marks it as active.
        scope: The name of the model or product that a "weekly_scoped" limit is for.
    """

    kind: str
    percent: float
    resets_at: datetime | None = None
    group: str | None = None
    severity: str | None = None
    is_active: bool = False
    scope: str | None = None


@dataclass(frozen=True)
class ExtraUsage:
    """Paid usage beyond the subscription. The amounts are in the service's own units.

    Attributes:
        is_enabled: Whether the account has it switched on.
        monthly_limit: The most that may be spent in a month, if the service said.
        used_credits: What has been spent, if the service said.
        utilization: How much of the limit is used, if the service said.
        currency: The currency of the amounts, if the service said.
    """

    is_enabled: bool
    monthly_limit: float | None
    used_credits: float | None
    utilization: float | None
    currency: str | None


@dataclass(frozen=True)
class PlanUsage:
    """How much of a subscription's usage limits is used, as `plan_usage` returns it.

    Attributes:
        windows: Each of the limits.
        extra_usage: Paid usage beyond the subscription, or None if the CLI reported none.
        available: False if the CLI reported no limits, as with an API key or when signed out.
        checked_at: When the CLI was asked.
        cached: Whether this is an earlier answer that was used again.
        cli: The call of the CLI that gave the answer.
    """

    windows: list[UsageWindow]
    extra_usage: ExtraUsage | None
    available: bool
    checked_at: datetime
    cached: bool
    cli: CliCall = field(repr=False)

    def blocked_by(self, stop_percent: float | None) -> UsageWindow | None:
        """Return the fullest limit that has reached `stop_percent`, or None if none has.

        Only the "session" and "weekly_all" limits count, since the others do not stop all work.
        """
        if stop_percent is None:
            return None
        full = [
            window
            for window in self.windows
            if window.kind in _STOPPING_WINDOWS and window.percent >= stop_percent
        ]
        return max(full, key=lambda window: window.percent, default=None)


_reading = threading.Lock()
# By account: when the reading was taken, and the reading or why there is none.
_readings: dict[int, tuple[float, PlanUsage | CliFailed | DeadlineExceeded]] = {}


def plan_usage(*, refresh: bool = False, claude: StrPath | None = None) -> PlanUsage:
    """Return how much of your subscription's usage limits is used. No model is called.

    Args:
        refresh: Ask the CLI in any case. By default an answer is reused for 60 seconds.
        claude: The path of the Claude Code program. By default it is looked for.

    Raises:
        CliFailed: The CLI ended without an answer.
        DeadlineExceeded: The CLI did not answer in time.
    """
    check_type("refresh", refresh, bool)
    check_type("claude", claude, StrPath | None)
    call = invocation(claude_config({"claude": claude, "cwd": "/"}, ClaudeOptions, ClaudeConfig))
    account = hash((call.program, frozenset(filter(_names_account, call.env.items()))))
    with _reading:
        taken, outcome = _readings.get(account, (-math.inf, None))
        if outcome is None or refresh or time.monotonic() - taken >= KEEP_SECONDS:
            try:
                outcome = _ask(call)
            except (CliFailed, DeadlineExceeded) as error:
                # Kept too, or each task of a batch would wait for the same silent CLI.
                outcome = error
            _readings[account] = (time.monotonic(), outcome)
        elif isinstance(outcome, PlanUsage):
            outcome = replace(outcome, cached=True)
    if isinstance(outcome, PlanUsage):
        # The kept reading decides the policy's stop, so callers get a list of their own.
        return replace(outcome, windows=list(outcome.windows))
    raise outcome.with_traceback(None)


def check_usage(policy: Policy | None, claude: StrPath | None = None) -> None:
    """Raise UsageLimit if the policy's stop is reached. Unreadable usage lets work through."""
    if policy is None or policy.usage_stop_percent is None:
        return
    try:
        window = plan_usage(claude=claude).blocked_by(policy.usage_stop_percent)
    except (CliFailed, DeadlineExceeded):
        return
    if window is None:
        return
    reset = f" at {window.resets_at.isoformat()}" if window.resets_at else ""
    raise UsageLimit(
        f"{window.percent:g}% of the {_STOPPING_WINDOWS[window.kind]} window is used, and the "
        f"policy stops new work at {policy.usage_stop_percent}%. Wait for the reset{reset}, or "
        "raise usage_stop_percent (CLAUDE_MCP_USAGE_STOP_PERCENT).",
        code="USAGE_LIMIT_NEAR",
        resets_at=window.resets_at and window.resets_at.timestamp(),
    )


def usage_in(output: str, cli: CliCall) -> PlanUsage:
    """Read the CLI's events. A row that cannot be understood is left out."""
    limits = None
    for line in output.encode(errors="replace").splitlines():
        match parse_line(line):
            case {"usage_report": {"rate_limits": dict(found)}}:
                limits = found
    rows, extra = (limits or {}).get("limits"), (limits or {}).get("extra_usage")
    return PlanUsage(
        windows=list(filter(None, map(_window, rows if isinstance(rows, list) else []))),
        extra_usage=_extra_usage(extra) if isinstance(extra, dict) else None,
        available=limits is not None,
        checked_at=datetime.now(UTC),
        cached=False,
        cli=cli,
    )


def _names_account(variable: tuple[str, str]) -> bool:
    return variable[0].startswith(("HOME", "CLAUDE", "ANTHROPIC_"))


def _ask(call: Invocation) -> PlanUsage:
    call.flags += _FLAGS
    call.tools = []
    with storing(Path("the temporary folder")), tempfile.TemporaryDirectory() as scratch:
        argv = [*call.argv(Path(scratch)), "--", "/usage"]
        answer = ask_cli(argv, timeout=_TIMEOUT_SECONDS, env=call.env)
    # The events name the user's folders and settings, so stdout is not passed on.
    cli = CliCall(argv, answer.returncode, "", printable(answer.stderr[-4000:]))
    usage = usage_in(answer.stdout, cli)
    if answer.returncode and not usage.available:
        raise CliFailed(
            f"`claude -p /usage` ended with exit code {answer.returncode}: "
            f"{one_line(answer.stderr, 300) or 'it gave no reason.'} Try it in a terminal."
        )
    return usage


def _window(row: object) -> UsageWindow | None:
    if not isinstance(row, dict):
        return None
    kind, percent = _text(row.get("kind")), _number(row.get("percent"))
    if kind is None or percent is None:
        return None
    scope = None
    match row.get("scope"):
        case {"model": {"display_name": str(name)}} | {"surface": {"display_name": str(name)}}:
            scope = name
    return UsageWindow(
        kind=kind,
        percent=percent,
        resets_at=_moment(row.get("resets_at")),
        group=_text(row.get("group")),
        severity=_text(row.get("severity")),
        is_active=row.get("is_active") is True,
        scope=scope,
    )


def _extra_usage(row: dict[str, Any]) -> ExtraUsage:
    return ExtraUsage(
        is_enabled=row.get("is_enabled") is True,
        monthly_limit=_number(row.get("monthly_limit")),
        used_credits=_number(row.get("used_credits")),
        utilization=_number(row.get("utilization")),
        currency=_text(row.get("currency")),
    )


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _number(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18:
        return value
    return None


def _moment(value: object) -> datetime | None:
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(_text(value) or "")
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
