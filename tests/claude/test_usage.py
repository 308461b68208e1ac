"""The plan's usage windows, and the stop that a policy sets on them."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator import Policy, plan_usage
from claude_orchestrator.claude.account.status import CliCall
from claude_orchestrator.claude.account.usage import check_usage, usage_in
from claude_orchestrator.errors import CliFailed, InvalidInput, UsageLimit
from tests.claude.any_json import json_objects, json_values
from tests.support import stand_in

RESET = "2031-01-02T03:00:00+00:00"


def reporting(folder, session=10, weekly=10, scoped=10):
    """A CLI with a subscription. Each call leaves a line in the file `calls`."""
    scope = {"model": {"display_name": "Opus"}, "surface": None}
    limits = {
        "limits": [
            {"kind": "session", "group": "session", "percent": session, "resets_at": RESET},
            {"kind": "weekly_all", "percent": weekly, "severity": "normal", "is_active": True},
            {"kind": "weekly_scoped", "percent": scoped, "scope": scope},
        ],
        "extra_usage": {"is_enabled": True, "monthly_limit": 5000, "currency": "USD"},
    }
    return stand_in(
        folder,
        f"print('call', file=open({str(folder / 'calls')!r}, 'a'), flush=True)\n"
        f"say(type='assistant', usage_report={{'rate_limits': {limits!r}}})",
    )


@pytest.mark.wiring
@pytest.mark.contract
def test_an_api_key_has_no_windows_and_asking_costs_nothing(model):
    usage = plan_usage()
    assert (usage.available, usage.windows, usage.cli.exit_code) == (False, [], 0)
    assert model.requests == []
    assert not list(model.home.glob(".claude/projects/*/*.jsonl"))
    check_usage(Policy(usage_stop_percent=1))


def test_windows_and_extra_usage_are_read(tmp_path):
    usage = plan_usage(claude=reporting(tmp_path, session=68))
    session, weekly, scoped = usage.windows
    assert (session.percent, session.resets_at) == (68, datetime(2031, 1, 2, 3, tzinfo=UTC))
    assert (weekly.severity, weekly.is_active, weekly.scope) == ("normal", True, None)
    assert scoped.scope == "Opus"
    assert (usage.extra_usage.monthly_limit, usage.extra_usage.used_credits) == (5000, None)
    assert usage.cli.argv[-1] == "/usage"


def test_changing_a_reading_does_not_lift_the_stop(tmp_path):
    claude = reporting(tmp_path, session=90)
    plan_usage(claude=claude).windows.clear()
    with pytest.raises(UsageLimit):
        check_usage(Policy(usage_stop_percent=80), claude)


def test_a_reading_is_reused_until_refreshed_or_the_account_changes(tmp_path, monkeypatch):
    claude = reporting(tmp_path)
    first, second = plan_usage(claude=claude), plan_usage(claude=claude)
    assert (first.cached, second.cached, second.checked_at) == (False, True, first.checked_at)
    assert not plan_usage(claude=claude, refresh=True).cached
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    assert not plan_usage(claude=claude).cached
    assert (tmp_path / "calls").read_text().count("call") == 3


def test_the_stop_names_the_window_and_its_reset(tmp_path):
    claude = reporting(tmp_path, session=68)
    check_usage(Policy(usage_stop_percent=69), claude)
    with pytest.raises(UsageLimit, match=r"68% of the session window.*2031-01-02") as raised:
        check_usage(Policy(usage_stop_percent=68), claude)
    assert raised.value.code == "USAGE_LIMIT_NEAR"
    assert raised.value.resets_at == datetime.fromisoformat(RESET)


def test_the_weekly_window_stops_work_and_a_scoped_one_does_not(tmp_path):
    claude = reporting(tmp_path, weekly=80, scoped=100)
    check_usage(Policy(usage_stop_percent=90), claude)
    with pytest.raises(UsageLimit, match="80% of the weekly window"):
        check_usage(Policy(usage_stop_percent=50), claude)


def test_without_a_stop_the_cli_is_not_asked(tmp_path):
    claude = reporting(tmp_path, session=100)
    check_usage(None, claude)
    check_usage(Policy(), claude)
    assert not (tmp_path / "calls").exists()


def test_unreadable_usage_is_an_error_that_lets_work_through(tmp_path):
    claude = stand_in(tmp_path, "sys.exit('no route to host')")
    check_usage(Policy(usage_stop_percent=1), claude)
    with pytest.raises(CliFailed, match="no route to host"):
        plan_usage(claude=claude)


def test_a_wrong_argument_is_named():
    with pytest.raises(InvalidInput, match="refresh"):
        plan_usage(refresh="yes")


_KEYS = ["kind", "percent", "resets_at", "scope", "model", "limits", "extra_usage"]
_VALUES = json_values(_KEYS, ["session", RESET])


@given(st.lists(json_objects(_KEYS, ["session", RESET]) | _VALUES, max_size=3), _VALUES, st.text())
def test_any_report_gives_a_reading(rows, extra, noise):
    event = {"usage_report": {"rate_limits": {"limits": rows, "extra_usage": extra}}}
    usage = usage_in(f"{noise}\n{json.dumps(event)}\n{noise}", CliCall([], 0))
    assert usage.available
    assert all(isinstance(w.kind, str) and abs(w.percent) < 1e18 for w in usage.windows)
