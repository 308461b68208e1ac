"""Prompts arrive as they were given, and each request gets its own turn's outcome."""

import json
import os
import signal
import threading

import psutil
import pytest

from claude_orchestrator import (
    ApiError,
    BillingError,
    Busy,
    Cancelled,
    CliFailed,
    DeadlineExceeded,
    Deny,
    InvalidInput,
    NotSignedIn,
    RateLimited,
    SessionError,
    UsageLimit,
    WaitTimeout,
)
from tests.support import commit_all, marks, put, sent, wait_until

pytestmark = pytest.mark.wiring

DELIVERED = [
    "\n".join(f"line {number}" for number in range(200)),
    "\n".join(f"line {number}" for number in range(12)),
    "word " * 400 + "end",
    "漢" * 50_000,
    "!touch m",
    "ends in \\",
    "func main() {\n\treturn\n}",
    "/etc/hosts is a file",
    "# heading\n\n  indented; $(touch m) `touch m`;",
    "mail me@a.txt about @property and `@a.txt`",
    "ends like an emoji :smile",
    "shot.png",
    "/* a comment */",
    ' @cache\n def f(): "@a.txt" @a.txt. @"a.txt" @a.txt#L1-2 @agent-Explore',
    "שלום 👨‍👩‍👧",
]
REFUSED = [
    "/exit",
    " \n/clear now",
    "\u200b/exit",
    "\ufe00\u3164/exit",
    "exit",
    "Quit ",
    "\x1b[1m/\x1b[0mexit",
    "\x00exit\x07",
]
# What is asked, and what the model gets.
CLEANED = {
    "windows\r\nlines\r\n": "windows\nlines",
    "a\x1b[201~\r!touch m": "a\n!touch m",
    "a\0b\x03\x03\x0cc": "a b\nc",
    "+\ufeffimport zero\u200bwidth": "+import zerowidth",
    "\x1b[31mFAILED\x1b[0m\ttest": "FAILED\ttest",
}


def test_a_prompt_is_delivered_once_and_exactly_or_refused(start_anywhere, model, repo):
    (repo / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    put(repo, {"cache/MARK_listed": "", "a.txt": "MARK_attached"})
    commit_all(repo)
    session, image = start_anywhere(), f"{repo}/shot.png\n'{repo}/shot.png'\n{repo}/shot.png"
    for prompt in REFUSED:
        with pytest.raises(InvalidInput) as raised:
            session.ask(prompt)
        assert raised.value.code == "PROMPT_REFUSED"
    assert session.requests() == []
    for prompt in [*DELIVERED, image, *CLEANED]:
        assert session.ask(prompt).text == "Done"
    assert model.prompts == [*DELIVERED, image, *CLEANED.values()]
    assert not marks(model.requests) and "invoke the agent" not in sent(model)
    assert len(model.requests) == len(model.prompts)
    assert "<pasted_content" not in json.dumps(model.requests[-1]["messages"])
    assert not (repo / "m").exists()


def test_the_reply_is_exact_and_its_changes_are_the_turns_own(start, model, repo):
    text = "| a | 漢 |\n\n```\n\tcode\x1b[31m\n```\n" + "long " * 40_000 + "end"
    model.when("first").write("one.txt", "1").reply(text)
    model.when("second").write("two.txt", "2").reply("Two")
    session = start(permission_mode="acceptEdits")
    first, second = session.ask("first"), session.ask("second")
    assert first.text == text
    assert [[f.path for f in r.changes.files] for r in (first, second)] == [
        ["one.txt"],
        ["two.txt"],
    ]
    second.changes.revert()
    assert (repo / "one.txt").exists() and not (repo / "two.txt").exists()


def test_silence_does_not_end_a_request_and_a_second_is_refused(start, model):
    model.when("slow").read("a.txt").sleep(5).read("b.txt").reply("Finally")
    session = start()
    request = session.submit("slow")
    with pytest.raises(WaitTimeout):
        request.wait(3)
    assert (request.status, request.reply, session.status) == ("working", None, "working")
    assert session.active_request.request_id == request.request_id
    for call in (lambda: session.submit("another"), session.compact):
        with pytest.raises(Busy, match=request.request_id):
            call()
    assert request.wait().text == "Finally"
    assert (session.status, session.active_request, model.prompts) == ("idle", None, ["slow"])
    assert request.created_at <= request.accepted_at <= request.ended_at


def test_an_interrupted_turn_leaves_nothing_in_the_next(start_anywhere, model):
    model.when("hang").wait_for(threading.Event()).reply("Never")
    session = start_anywhere()
    request = session.submit("hang\n" * 30)
    wait_until(lambda: model.prompts)
    session.interrupt()
    assert (request.status, session.status) == ("interrupted", "idle")
    with pytest.raises(Cancelled) as raised:
        request.wait()
    assert (raised.value.code, raised.value.result.text) == ("INTERRUPTED", "")
    with pytest.raises(DeadlineExceeded):
        session.ask("hang again", timeout=0.3)
    session.interrupt()
    assert session.ask("next").text == "Done"
    assert model.prompts[-1] == "next"


def test_an_interrupt_ends_a_running_command_and_keeps_the_changes(start, model, repo):
    model.when("work").bash("echo $$ > pid; exec sleep 100")
    session = start(shell=True)
    request = session.submit("work")
    pid = int(wait_until(lambda: (repo / "pid").exists() and (repo / "pid").read_text()))
    session.interrupt()
    assert [change.path for change in request.error.result.changes.files] == ["pid"]
    wait_until(lambda: not psutil.pid_exists(pid), 10)


def test_api_failures_are_typed_and_leave_the_session_usable(start, model):
    session = start()
    for kind, error in [(400, ApiError), (401, NotSignedIn), (529, RateLimited)]:
        model.when(f"fail {kind}").fail(kind)
        with pytest.raises(error):
            session.ask(f"fail {kind}")
        assert session.last_request.status == "failed"
    model.when("no credit").fail("billing")
    with pytest.raises(BillingError):
        session.ask("no credit")
    model.when("lasting failure").fail(401, retryable=True)
    with pytest.raises(NotSignedIn):
        session.ask("lasting failure", timeout=60)
    assert session.ask("fine").text == "Done"


def test_a_usage_limit_is_its_own_error(start, model):
    model.when("more").fail("usage_limit")
    with pytest.raises(UsageLimit):
        start().ask("more", timeout=30)


def test_a_cli_that_dies_mid_turn_fails_the_request(start_anywhere, model):
    model.when("work").write("new.txt", "x").wait_for(threading.Event())
    session = start_anywhere(permission_mode="acceptEdits")
    request = session.submit("work")
    wait_until(lambda: len(model.requests) == 2)
    os.kill(session.pid, signal.SIGKILL)
    with pytest.raises(CliFailed, match=session.session_id) as raised:
        request.wait()
    assert [change.path for change in raised.value.result.changes.files] == ["new.txt"]
    with pytest.raises(SessionError) as raised:
        session.ask("more")
    assert (raised.value.code, session.status) == ("SESSION_ENDED", "failed")
    assert session.exit_code < 0


def test_permissions_go_to_approve(start, model, repo):
    def approve(call):
        return call.input["file_path"].endswith("yes.txt") or Deny("Not that one")

    model.when("write").write("yes.txt", "y").write("no.txt", "n").reply("Tried")
    reply = start(approve=approve).ask("write")
    assert [change.path for change in reply.changes.files] == ["yes.txt"]
    assert "Not that one" in sent(model)
    denied = {"file_path": str(repo / "no.txt"), "content": "n"}
    assert [(call.name, call.input) for call in reply.permission_denials] == [("Write", denied)]


def test_with_nobody_to_ask_a_permission_is_denied(start, model, repo):
    model.when("write").write("no.txt", "n").reply("Tried")
    reply = start(permission_mode="manual").ask("write")
    assert (reply.changes.files, [call.name for call in reply.permission_denials]) == (
        [],
        ["Write"],
    )
    assert "Nobody is here" in sent(model)


def test_a_dialog_that_no_hook_announces_ends_the_turn(start, model):
    model.when("run it").bash("python3 -c 1")
    session = start(shell=True, permission_mode="auto")
    with pytest.raises(SessionError, match="python3 -c 1") as raised:
        session.ask("run it", timeout=60)
    assert (raised.value.code, session.status) == ("DIALOG_OPEN", "idle")


def test_a_stop_hook_that_blocks_does_not_end_the_request(start, model):
    command = "grep -q '\"stop_hook_active\":true' || { echo Go on >&2; exit 2; }"
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}
    (model.home / ".claude").mkdir(exist_ok=True)
    settings = {"hooks": hooks}
    (model.home / ".claude/settings.json").write_text(json.dumps(settings))
    model.when("work").reply("Early").reply("Final")
    assert start(load_settings=True).ask("work").text == "Final"


def test_compact_keeps_a_draft_and_says_whether_it_did_anything(start, model):
    session = start()
    assert session.compact() is False
    session.ask("one")
    session.ask("two")
    session.send("half typed", enter=False)
    assert session.compact("keep the numbers") is True
    assert "keep the numbers" in sent(model)
    assert session.ask("three").text == "Done"
    assert "continued from a previous conversation" in json.dumps(model.requests[-1])
    wait_until(lambda: "half typed" in session.screen())
    session.send("")
    wait_until(lambda: model.prompts == ["one", "two", "three", "half typed"])


def test_what_the_users_hooks_block_is_reported_as_that(start, blocking_hooks, model, repo):
    session = start(load_settings=True)
    assert session.compact() is False
    with pytest.raises(SessionError, match="Not 42") as raised:
        session.ask("a secret")
    assert raised.value.code == "PROMPT_BLOCKED"
    assert (session.ask("hello").text, model.prompts) == ("Done", ["hello"])
    (repo / "block").touch()
    with pytest.raises(SessionError, match="blocked by PreCompact"):
        session.compact()
