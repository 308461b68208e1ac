"""`approve="wait"` and `questions=True`, in runs, conversations and sessions."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import claude_orchestrator as co
from claude_orchestrator.claude.options.approving import decision
from tests.support import last_sent, python_process, sent, wait_until


def question(text, several=False):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    return {"question": text, "header": "Colour", "multiSelect": several, "options": options}


ONE = co.ToolCall("AskUserQuestion", {"questions": [question("Which?")]})
TWO = co.ToolCall("AskUserQuestion", {"questions": [question("Which?"), question("And?", True)]})


@pytest.fixture(params=["run", "conversation", "session"])
def begin(request, repo, start):
    """Gives the handle that takes answers, and the job that has the reply."""

    def begin(prompt, **options):
        if request.param == "run":
            job = co.LocalRun.start(prompt, cwd=repo, **options)
            return job, job
        if request.param == "conversation":
            owner = start(**options)
        else:
            owner = co.Session.start(cwd=repo, trust=True, **options)
        return owner, owner.submit(prompt)

    return begin


@pytest.mark.parametrize(
    ("call", "verdict", "answers"),
    [
        (ONE, "Any text", {"Which?": "Any text"}),
        (ONE, ["Red", "Blue"], {"Which?": "Red, Blue"}),
        (TWO, {"Which?": "Red", "And?": ["Red", "Blue"]}, {"Which?": "Red", "And?": "Red, Blue"}),
    ],
)
def test_an_answer_is_given_to_the_cli_by_its_question(call, verdict, answers):
    assert decision(call, verdict)["updatedInput"] == {**call.input, "answers": answers}


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        *((ONE, wrong) for wrong in ("", " ", [], 3, {"Other?": "Red"}, {"Which?": 1}, b"Red")),
        (TWO, "Red"),
        (co.ToolCall("Write", {}), "no"),
        (co.ToolCall("ExitPlanMode", {}), "yes"),
        (co.ToolCall("Write", {}), co.Allow({"content": object()})),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(call, verdict):
    with pytest.raises(co.InvalidInput):
        decision(call, verdict)


def test_questions_need_someone_to_answer(repo):
    with pytest.raises(co.InvalidInput, match='approve="wait"'):
        co.run("hi", cwd=repo, questions=True)


@pytest.mark.wiring
@pytest.mark.contract
def test_calls_and_questions_wait_for_the_first_answer(begin, model, repo, tmp_path):
    script = model.when("work").write(tmp_path / "outside", "x").write("no.txt", "x")
    script.tool("AskUserQuestion", TWO.input).write("yes.txt", "x").reply("Done")
    owner, job = begin("work", approve="wait", questions=True, detach=True)
    other = co.Job.attach(owner.job_id)

    (call,) = wait_until(lambda: other.pending)
    assert (call.name, call.input["file_path"]) == ("Write", str(repo / "no.txt"))
    assert job.pending == [call] and owner.status in ("running", "waiting")
    with pytest.raises(co.InvalidInput, match="Deny"):
        other.answer(call.id, "no")
    other.answer(call.id, co.Deny("MARK_not that one"))
    assert call not in other.pending

    (call,) = wait_until(lambda: owner.pending)
    job.answer(call.id, {"Which?": "MARK_mauve", "And?": ["Red", "Blue"]})
    (call,) = wait_until(lambda: owner.pending)
    with ThreadPoolExecutor(4) as threads:
        tries = [threads.submit(other.answer, call.id, True) for _ in range(4)]
    codes = [error.code for done in tries if (error := done.exception())]
    assert codes == ["CALL_NOT_PENDING"] * 3

    reply = job.wait()
    assert [file.path for file in reply.changes.files] == ["yes.txt"]
    assert not (tmp_path / "outside").exists() and owner.pending == []
    assert all(word in last_sent(model) for word in ("MARK_not that", "MARK_mauve", "Red, Blue"))


@pytest.mark.wiring
def test_a_call_leaves_pending_with_its_turn(begin, model):
    model.when("work").write("new.txt", "x")
    owner, job = begin("work", approve="wait")
    (call,) = wait_until(lambda: owner.pending)
    job.cancel()
    assert owner.pending == job.pending == []
    with pytest.raises(co.InvalidInput) as raised:
        owner.answer(call.id, True)
    assert raised.value.code == "CALL_NOT_PENDING"


@pytest.mark.wiring
@pytest.mark.contract
def test_a_plan_is_presented_and_its_approval_lasts_for_the_turn(start, model, repo):
    calls = []

    def approve(call):
        calls.append(call)
        return "Blue" if call.name == "AskUserQuestion" else True

    chat = start(permission_mode="plan", questions=True, approve=approve)
    chat.ask("think")
    plan_file = str(model.home) + re.search(r"/\.claude/plans/[\w-]+\.md", sent(model))[0]
    script = model.when("go").tool("AskUserQuestion", ONE.input).write(plan_file, "MARK_plan")
    script.tool("ExitPlanMode").write("new.txt", "x").reply("Done")
    turn = chat.submit("go", verify="test -e second || ! touch second", attempts=2)
    turn.wait()
    assert [call.name for call in calls] == ["AskUserQuestion", "ExitPlanMode", "Write"]
    assert calls[1].input["plan"] == "MARK_plan" and (repo / "new.txt").exists()

    def modes(job):
        return [e.raw["permissionMode"] for e in job.events() if isinstance(e, co.Started)]

    assert modes(turn) == ["plan", "default"]
    assert modes(chat.submit("think again")) == ["plan"]


@pytest.mark.wiring
def test_waiting_counts_against_timeout_and_not_idle_timeout(start, model):
    model.when("work").write("new.txt", "x")
    chat = start(approve="wait", idle_timeout=3)
    chat.context_usage()
    turn = chat.submit("work", timeout=5)
    with pytest.raises(co.DeadlineExceeded, match="its timeout of 5 s"):
        turn.wait()
    assert sum(isinstance(event, co.CallPending) for event in turn.events()) == 1


@pytest.mark.wiring
def test_as_completed_yields_a_job_for_each_call_and_at_its_end(model, repo):
    model.when("work").write("one.txt", "x").write("two.txt", "x").reply("Done")
    model.when("hold").wait_for(go := threading.Event())
    code = "import claude_orchestrator as co\n"
    code += "print(co.LocalRun.start('work', approve='wait', detach=True).job_id)"
    with python_process(code, cwd=repo) as caller:
        asking = co.LocalRun.attach(caller.communicate()[0].strip())
    holding, seen = co.LocalRun.start("hold", cwd=repo), []
    for job in co.as_completed([holding, asking], timeout=60, pending=True):
        seen.append((job, len(job.pending)))
        for call in job.pending:
            job.answer(call.id, True)
        if asking.ended:
            go.set()
    assert seen[:2] == [(asking, 1)] * 2 and set(seen[2:]) == {(asking, 0), (holding, 0)}
    answers = [event for event in asking.events() if isinstance(event, co.CallAnswered)]
    assert [event.allowed for event in answers] == [True, True]
    model.when("more").write("three.txt", "x")
    with asking.follow_up("more") as later:
        assert wait_until(lambda: later.pending)


@pytest.mark.wiring
def test_a_plan_can_be_sent_back_and_then_approved(begin, model):
    model.when("go").tool("ExitPlanMode").tool("ExitPlanMode").reply("Done")
    owner, job = begin("go", permission_mode="plan", approve="wait", questions=True, tools=[])
    for answer in (co.Deny("MARK_think again"), True):
        (call,) = wait_until(lambda: owner.pending)
        owner.answer(call.id, answer)
    data = json.loads(json.dumps(job.wait().to_dict()))
    assert [call["name"] for call in data["permission_denials"]] == ["ExitPlanMode"]
    assert "MARK_think again" in last_sent(model) and "approved" in last_sent(model)
