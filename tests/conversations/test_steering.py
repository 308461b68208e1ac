"""`steer`: the message reaches Claude once, before the run ends, or the call raises."""

import threading

import pytest

import claude_orchestrator as co
from tests.support import CALL_COST, last_sent, sent, wait_until

pytestmark = pytest.mark.wiring


def until(path):
    return f"touch {path}.waiting; until [ -e {path} ]; do sleep 0.02; done"


def steered(job):
    return [event.text for event in job.events() if isinstance(event, co.Steered)]


@pytest.fixture(params=["run", "turn"])
def submit(request, start, repo):
    def submit(prompt, **options):
        if request.param == "run":
            return co.LocalRun.start(prompt, cwd=repo, shell=True, **options)
        return start(shell=True).submit(prompt, **options)

    return submit


@pytest.mark.contract
def test_while_a_tool_runs_it_joins_that_turn(submit, model, tmp_path):
    model.when("work").bash(until(tmp_path / "go")).reply("Changed course")
    job = submit("work")
    wait_until((tmp_path / "go.waiting").exists)
    co.LocalRun.attach(job.job_id).steer("/clear @a.txt MARK_left")
    wait_until(lambda: "queued" in str([event.raw for event in job.events(follow=False)]))
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.text, result.attempts, len(model.requests)) == ("Changed course", 1, 2)
    assert last_sent(model).count("/clear @a.txt MARK_left") == 1
    assert steered(job) == ["/clear @a.txt MARK_left"]
    with pytest.raises(co.NotRunning, match="follow_up"):
        job.steer("too late")
    result.follow_up("next")
    assert "too late" not in sent(model)


@pytest.mark.contract
def test_during_the_last_reply_it_gets_the_last_answer(submit, model):
    model.when("work").wait_for(go := threading.Event()).reply("First")
    model.when("instead").reply("Second")
    job = submit("work")
    wait_until(lambda: model.prompts)
    job.steer("instead")
    go.set()
    result = job.wait()
    assert (result.text, result.attempts) == ("Second", 1)
    assert (model.prompts, result.cost_usd) == (["work", "instead"], pytest.approx(2 * CALL_COST))


def test_during_a_check_it_uses_no_attempt_and_is_checked_again(submit, model, repo, tmp_path):
    model.when("mend").bash("touch mended").reply("Mended")
    job = submit("work", verify=f"echo >> {tmp_path}/checks; {until(tmp_path / 'go')}; ls mended")
    wait_until((tmp_path / "go.waiting").exists)
    job.steer("mend it")
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.text, result.attempts, model.prompts) == ("Mended", 1, ["work", "mend it"])
    assert (tmp_path / "checks").read_text() == "\n\n"


def test_during_setup_it_waits_for_the_prompt(model, repo, tmp_path):
    model.when("").reply("Fine")
    job = co.LocalRun.start("MARK_work", cwd=repo, worktree=True, setup=until(tmp_path / "go"))
    job.steer("MARK_one")
    job.steer("MARK_two")
    with pytest.raises(co.InvalidInput):
        job.steer(" ")
    (tmp_path / "go").touch()
    job.wait()
    said = last_sent(model)
    assert [said.count(f"MARK_{word}") for word in ("work", "one", "two")] == [1, 1, 1]
    assert said.index("MARK_work") < said.index("MARK_one") < said.index("MARK_two")


def test_one_that_a_cancel_cuts_off_is_named_and_never_becomes_a_prompt(start, model):
    model.when("hold").wait_for(threading.Event())
    chat = start()
    job = chat.submit("hold")
    wait_until(lambda: model.prompts)
    job.steer("MARK_lost")
    job.cancel()
    assert job.error.details["unanswered"] == ["MARK_lost"] and "MARK_lost" in str(job.error)
    assert chat.ask("next").text == "Fine"
    assert "MARK_lost" not in sent(model)


def test_it_hides_no_failure_and_passes_no_limit(submit, model, tmp_path):
    model.when("work").wait_for(go := threading.Event()).fail("bad_request")
    job = submit("work")
    wait_until(lambda: model.prompts)
    job.steer("more")
    go.set()
    with pytest.raises(co.ApiError, match="not answered: 'more'"):
        job.wait()

    job = submit("hello", max_turns=1, verify=until(tmp_path / "go"))
    wait_until((tmp_path / "go.waiting").exists)
    with pytest.raises(co.NotRunning, match="max_turns"):
        job.steer("more")
    (tmp_path / "go").touch()
    assert job.wait().text == "Fine"


@pytest.mark.contract
def test_one_that_a_hook_blocks_fails_the_run_at_its_end(model, repo, tmp_path):
    model.when("work").bash(until(tmp_path / "go")).reply("Done")
    hooks = {"UserPromptSubmit": lambda call: "MARK_no" not in call.raw["prompt"]}
    job = co.LocalRun.start("work", cwd=repo, shell=True, hooks=hooks)
    wait_until((tmp_path / "go.waiting").exists)
    job.steer("MARK_no")
    (tmp_path / "go").touch()
    with pytest.raises(co.PolicyRefused, match="MARK_no"):
        job.wait(timeout=60)
    assert "MARK_no" not in sent(model)


def test_it_has_only_the_turns_that_are_left(submit, model):
    model.when("work").read("a.txt").wait_for(go := threading.Event()).reply("First")
    model.when("more").read("a.txt").read("b.txt").reply("Second")
    job = submit("work", max_turns=3)
    wait_until(lambda: len(model.requests) == 2)
    wait_until(lambda: any(isinstance(e, co.ToolResults) for e in job.events(follow=False)))
    job.steer("more")
    go.set()
    with pytest.raises(co.TurnLimit):
        job.wait()
    assert (model.prompts, len(model.requests)) == (["work", "more"], 3)
