"""One conversation, whose turns meet faults at seeded random moments."""

import collections
import contextlib
import json
import os
import random
import time

import psutil
import pytest

import claude_orchestrator as co
from tests.support import cli_of, job_processes

TURNS = 200


@pytest.mark.stress
@pytest.mark.timeout(900)
def test_200_turns_with_kills_cancels_and_steering(model, repo):
    chance = random.Random(int(os.environ.get("STRESS_SEED", 1)))
    counts, refused, answered = collections.Counter(), [], []
    with co.Conversation.start(cwd=repo, shell=True, permission_mode="acceptEdits") as chat:
        for n in range(TURNS):
            prompt, message = f"turn {n:03}", f"steer {n:03}"
            script = model.when(prompt).sleep(chance.uniform(0, 0.1))
            if writes := chance.random() < 0.5:
                script.bash(f"(sleep 300 &); sleep 0.05; echo > {n:03}.txt")
            script.reply(f"reply to {prompt}")
            model.when(message).reply(f"reply to {message}")
            fault = chance.choice(["none", "kill", "cancel", "steer", "steer", "steer and cancel"])
            turn, is_steered = chat.submit(prompt), False
            # The moment counts from the CLI's taking the prompt, or in one turn of four from now.
            if chance.random() < 0.75:
                next(event for event in turn.events() if isinstance(event, co.Started))
            time.sleep(chance.uniform(0, 0.2))
            if "steer" in fault:
                with contextlib.suppress(co.NotRunning):
                    turn.steer(message)
                    is_steered = True
                refused += [] if is_steered else [message]
            if "cancel" in fault:
                turn.cancel()
            if fault == "kill" and (cli := cli_of(chat)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    cli.kill()
            try:
                result = turn.wait(timeout=60)
            except (co.Cancelled, co.CliFailed) as error:
                assert isinstance(error, co.CliFailed if fault == "kill" else co.Cancelled)
                assert fault == "kill" or "cancel" in fault
                assert {file.path for file in error.result.changes.files} <= {f"{n:03}.txt"}
                counts[fault, error.code] += 1
                continue
            assert result.text in (f"reply to {prompt}", f"reply to {message}" * is_steered)
            assert result.text and result.cost_usd
            if result.text == f"reply to {prompt}":
                assert [file.path for file in result.changes.files] == [f"{n:03}.txt"] * writes
            said = json.dumps(model.requests[-1]["messages"])
            assert said.count(prompt) - said.count(f"to {prompt}") == 1
            assert said.count(message) - said.count(f"to {message}") == is_steered
            answered += [f"reply to {prompt}"] if not is_steered else []
            counts[fault, "steered" if is_steered else "done"] += 1
        chat.ask("turn 000 again")
        costs = [turn.cost_usd for turn in chat.turns]
        assert len(costs) == TURNS + 1
        assert sum(filter(None, costs)) == pytest.approx(chat.cost_usd)

    print(sorted(counts.items()), f"unknown costs: {costs.count(None)}")
    remembered = json.dumps(model.requests[-1]["messages"])
    assert [text for text in answered if text not in remembered] == []
    assert [text for text in refused if text in remembered] == []
    kinds = [("kill", "CLI_EXIT_NONZERO"), ("cancel", "CANCELLED"), ("steer", "steered")]
    assert all(counts[kind] >= 5 for kind in kinds)
    assert (chat.status, job_processes()) == ("stopped", [])
