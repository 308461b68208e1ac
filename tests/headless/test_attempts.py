"""The decisions between attempts, on events as the CLI prints them."""

from types import SimpleNamespace

import pytest

import claude_orchestrator as co
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.headless.spec import Launch, final_error, next_prompt

FAULT = co.VerifyFailed("`make` failed")


def spec(**limits):
    defaults = {"attempts": 3, "max_turns": None, "max_cost_usd": None}
    fixed = {"closed_schema": None, "approved_by_asking": (), "asked_unless_editing": ()}
    return SimpleNamespace(permission_mode="dontAsk", **fixed | defaults | limits)


def after(*costs):
    """A turn with an attempt of two model turns for each cost; None is a CLI that did not say."""
    turn = Turn()
    for cost in costs:
        turn.add({"type": "orchestrator", "subtype": "attempt"})
        turn.add({"type": "system", "subtype": "init", "session_id": "s"})
        if cost is not None:
            usage = {"model": {"costUSD": cost}}
            turn.add({"type": "result", "num_turns": 2, "model_usage_since_last_result": usage})
    return turn


def test_each_process_gets_what_is_left_of_the_limits():
    limited = spec(max_turns=5, max_cost_usd=1)
    assert Launch.of(limited, after()).flags() == ["--max-turns=5", "--max-budget-usd=1.000000000"]
    assert Launch.of(limited, after(0.25, 0.5)).flags(spent=0.75) == [
        "--max-turns=1",
        "--max-budget-usd=0.250000000",
    ]


def test_one_process_serves_all_turns_under_a_total_budget_but_not_under_a_limit_for_each():
    def launch(spent, limit):
        return Launch.of(spec(max_cost_usd=limit), Turn(), spent)

    assert launch(0, limit=1) == launch(0.3, limit=1 - 0.3) == launch(0.7, limit=1 - 0.7)
    assert launch(0, limit=1) != launch(0.3, limit=1)


def test_claude_is_told_the_fault_while_it_may_try_again():
    told = next_prompt(spec(max_turns=5, max_cost_usd=1), after(0.25, 0.5), FAULT)
    assert told.startswith("`make` failed\n")


@pytest.mark.parametrize(
    ("limits", "costs", "error"),
    [
        ({"attempts": 2}, (0.1, 0.1), co.VerifyFailed),
        ({"max_turns": 2}, (0.1,), co.TurnLimit),
        ({"max_cost_usd": 0.1}, (0.1,), co.BudgetExceeded),
        ({"max_cost_usd": 9}, (None,), co.BudgetExceeded),
    ],
)
def test_a_spent_limit_ends_the_run_with_the_fault_in_its_error(limits, costs, error):
    with pytest.raises(error, match="`make` failed"):
        next_prompt(spec(**limits), after(*costs), FAULT)


def test_a_turn_is_answered_only_once_its_background_work_is():
    turn = after(0.1)
    turn.add({"type": "system", "subtype": "task_started", "task_id": "t"})
    assert not turn.is_answered
    turn.add({"type": "system", "subtype": "task_notification", "task_id": "t"})
    assert turn.is_answered


def test_the_final_error_tells_of_both_the_work_and_its_saving():
    assert final_error(after(0.1), None, None) is None
    assert "resume='s'" in str(final_error(after(None), co.Cancelled("Stopped."), None))
    assert "resume" not in str(final_error(after(), co.Cancelled("Stopped."), None))
    both = final_error(after(0.1), co.TurnLimit("Too many."), co.GitError("Not saved."))
    assert (type(both), str(both)) == (co.GitError, "Not saved. Before that: Too many.")
