"""What a batch's report and its pull requests say of all that was run for them."""

import re
import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator.commands.main import main
from tests.support import CALL_COST, keeper_of, wait_until

pytestmark = pytest.mark.slow

OPTIONS = {"name": "n", "permission_mode": "acceptEdits", "progress": False}


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_repair_is_shown_as_a_task_is(model, remote, checkout, tmp_path, is_merged):
    def verdict(files):
        return (files / "fix.txt").exists() == (
            files / "new.txt"
        ).exists() or "<script>the log</script>"

    remote.check("<i>tests", verdict)
    model.when("Add").write("new.txt", "by the task\n").reply("Added")
    model.when("This check fails:").write("fix.txt", "<u>mended\n").reply("<s>Repaired")
    batch = co.run_many(["Add"], cwd=checkout, **OPTIONS)
    (batch.merge("all", progress=False) if is_merged else batch).publish(repair=1, progress=False)
    page = batch.report(tmp_path / "report.html").read_text()
    repair = page.partition('<div class="later">')[2].partition("<h2>")[0]
    assert "Repair 1, of the check &lt;i&gt;tests: pushed" in repair
    asked = repair.partition("What it was asked")[2].partition("</details>")[0]
    assert "&lt;script&gt;the log" in asked
    assert "+&lt;u&gt;mended" in repair and "Claude: &lt;s&gt;Repaired" in repair
    assert "+by the task" not in repair
    assert not re.search("<(script|u|s)>|<i>tests", page)
    checkout.rename(tmp_path / "moved")
    page = batch.report(tmp_path / "report.html").read_text()
    assert "with the work under it" in page and "+&lt;u&gt;mended" in page


def test_a_lost_run_shows_in_the_cost_the_budget_and_the_timeline(
    model, github, checkout, tmp_path, capsys
):
    def run(budget):
        return co.Batch.start(["Add"], cwd=checkout, max_total_cost_usd=budget, **OPTIONS)

    model.when("Add").wait_for(gate := threading.Event()).write("new.txt", "x").reply("Added")
    batch = run(10)
    wait_until(lambda: model.requests)
    keeper_of(lost := batch[0].job_ids[0]).kill()
    batch.wait()
    gate.set()
    assert f"$0.0000 is spent, and $10.00 is held for '{lost}'" in str(run(10).wait().error)
    batch, cost = run(20).wait(), f"${2 * CALL_COST:.4f}+"
    batch.publish(progress=False)
    main(["batch", "show", "n", "--cwd", str(checkout)])
    assert capsys.readouterr().out.count(cost) == 2
    assert f"at a cost of {cost}." in github.pulls[0].body
    page = batch.report(tmp_path / "report.html").read_text()
    assert page.count(cost) == 2
    assert re.findall(r'<a class="(\w+)" style="left', page) == ["failed", "done"]


def test_a_merged_branch_costs_its_redos_too_if_an_earlier_merge_made_them(model, github, checkout):
    for name in "xy":
        model.when(f"say {name}").write("a.txt", f"{name}\n").reply("ok")
    model.when("conflict with theirs").write("a.txt", "both\n").reply("ok")
    batch = co.run_many(["say x", "say y"], cwd=checkout, **OPTIONS)
    batch.merge("all", redo=True, progress=False)
    batch.merge("all", redo=True, progress=False).publish(progress=False)
    assert f"at a cost of ${6 * CALL_COST:.4f}." in github.pulls[0].body
