"""A tmux session that a person uses too."""

import contextlib
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from claude_orchestrator import Busy, Cancelled, CliFailed, DeadlineExceeded, TmuxController
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.dialogs import draft, input_box
from tests.support import marks, put, wait_until

pytestmark = pytest.mark.slow

LETTERS = "abcdefghijklmnopqrst"


@pytest.fixture
def person(socket):
    def tmux(*arguments):
        subprocess.run(["tmux", "-S", socket, *arguments], check=True)

    def say(session, text):
        tmux("send-keys", "-l", text)
        wait_until(lambda: text in session.screen())
        tmux("send-keys", "Enter")

    tmux.say = say
    return tmux


def test_their_turn_between_two_of_ours_confuses_neither(start_in_tmux, model, person):
    release = threading.Event()
    model.when("first").reply("One")
    model.when("theirs").wait_for(release).reply("For the person")
    model.when("second").reply("Two")
    session = start_in_tmux()
    first = session.submit("first")
    first.wait()
    person.say(session, "theirs")
    wait_until(lambda: "theirs" in model.prompts)
    with pytest.raises(DeadlineExceeded, match="still queued"):
        session.ask("too impatient", timeout=0.1)
    second = session.submit("second")
    assert (second.status, session.status) == ("queued", "working")
    release.set()
    assert (second.wait().text, first.wait().text) == ("Two", "One")
    assert model.prompts == ["first", "theirs", "second"]


def test_a_prompt_that_they_queue_does_not_take_our_reply(start_in_tmux, model, person):
    release = threading.Event()
    model.when("ours").wait_for(release).reply("For us")
    model.when("theirs").reply("For the person")
    session = start_in_tmux()
    request = session.submit("ours")
    wait_until(lambda: model.prompts)
    person.say(session, "theirs")
    wait_until(lambda: "queued" in session.screen())
    release.set()
    assert request.wait().text == "For us"
    assert session.ask("next").text == "Done"
    assert model.prompts == ["ours", "theirs", "next"]


def test_what_they_add_to_our_turn_or_put_in_its_place(start_in_tmux, model, person):
    release = threading.Event()
    model.when("ours").wait_for(release).read("a.txt").reply("Joined")
    model.when("hang").wait_for(threading.Event())
    model.when("aside").reply("Joined")
    model.when("instead").reply("For the person")
    session = start_in_tmux()
    request = session.submit("ours")
    wait_until(lambda: model.prompts)
    person.say(session, "aside")
    wait_until(lambda: "queued" in session.screen())
    release.set()
    assert request.wait().text == "Joined"
    request = session.submit("hang")
    wait_until(lambda: "hang" in model.prompts)
    person.say(session, "instead")
    wait_until(lambda: "queued" in session.screen())
    person("send-keys", "Escape")
    with pytest.raises(Cancelled):
        request.wait(20)


def test_a_permission_waits_for_them_and_compact_approves_nothing(
    start_in_tmux, model, person, repo
):
    model.when("write").write("new.txt", "x").reply("Written")
    session = start_in_tmux()
    request = session.submit("write")
    wait_until(lambda: request.status == session.status == "waiting")
    with pytest.raises(Busy):
        session.compact()
    assert not (repo / "new.txt").exists()
    wait_until(lambda: "1. Yes" in session.screen())
    # A new dialog ignores keys. Spare ones end up in the box, so nothing may be typed after this.
    wait_until(lambda: person("send-keys", "1") or request.status != "waiting")
    assert [change.path for change in request.wait().changes.files] == ["new.txt"]


@pytest.mark.parametrize("keys", [{"text": ""}, {"text": "1", "paste": False, "enter": False}])
def test_send_answers_a_dialog_that_has_only_just_opened(start_in_tmux, model, keys):
    model.when("write").write("new.txt", "x").reply("Written")
    session = start_in_tmux()
    request = session.submit("write")
    wait_until(lambda: request.status == "waiting")
    session.send(**keys)
    assert [change.path for change in request.wait(30).changes.files] == ["new.txt"]


def test_their_escape_interrupts_and_closing_the_pane_ends_it(start_in_tmux, model, person):
    model.when("hang").wait_for(threading.Event())
    session = start_in_tmux()
    request = session.submit("hang")
    wait_until(lambda: model.prompts)
    person("send-keys", "Escape")
    wait_until(lambda: request.status == "interrupted")
    person("copy-mode")
    request = session.submit("hang again")
    wait_until(lambda: model.prompts == ["hang", "hang again"])
    person("kill-server")
    with pytest.raises(CliFailed):
        request.wait()


@pytest.mark.parametrize("times", [2, pytest.param(18, marks=pytest.mark.stress)])
def test_their_exit_is_a_stop_every_time(start_in_tmux, person, times):
    """A new tmux server misses about one exit in three, until it is made to look."""
    for _ in range(times):
        session = start_in_tmux()
        person.say(session, "/exit")
        assert (session.wait().status, session.exit_code) == ("stopped", 0)


def test_a_call_that_they_refuse_is_among_the_denials(start_in_tmux, model):
    model.when("write").write("new.txt", "x")
    session = start_in_tmux()
    request = session.submit("write")
    wait_until(lambda: request.status == "waiting")
    session.send("3", paste=False, enter=False)
    with pytest.raises(Cancelled) as raised:
        request.wait(30)
    assert [call.name for call in raised.value.result.permission_denials] == ["Write"]


@contextlib.contextmanager
def typing(person, screen, *, head_start):
    """They type through the block, which begins after so many letters. All must stay in the box."""
    has_begun = threading.Event()

    def type_letters():
        for number, letter in enumerate(LETTERS):
            if number == head_start:
                has_begun.set()
            person("send-keys", "-l", letter)
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        typist = pool.submit(type_letters)
        has_begun.wait(60)
        yield
        typist.result()
    wait_until(lambda: input_box(screen()) == LETTERS)
    person("send-keys", "C-u")
    wait_until(lambda: not draft(screen()))


@pytest.mark.contract
@pytest.mark.parametrize("times", [1, pytest.param(10, marks=pytest.mark.stress)])
def test_their_typing_spoils_no_request_and_loses_no_letter(start_in_tmux, model, person, times):
    session = start_in_tmux()
    cases = [("how are you", 3), ("as they begin", 0), ("a\ttab\n" * 50 + "end", 0)] * times
    for prompt, head_start in cases:
        with typing(person, session.screen, head_start=head_start):
            assert session.ask(prompt).text == "Done"
    with typing(person, session.screen, head_start=0):
        assert session.compact()
    assert model.prompts == [prompt for prompt, _ in cases]


@pytest.mark.contract
def test_keys_on_either_side_of_our_write_stay_out_of_the_prompt(start, model):
    """A busy CLI reads all this at once, as it does here."""
    session, prompt = start(), "word " * 900 + "end"
    ours = (keys.SET_ASIDE + keys.pasted(prompt) + keys.SUBMIT).decode()
    session.send(f"abc{ours}def", paste=False, enter=False)
    wait_until(lambda: model.prompts and input_box(session.screen()) == "abcdef")
    assert model.prompts == [prompt]


def test_their_typing_spoils_nothing_that_a_controller_sends(socket, trusted, model, person):
    claude = TmuxController("claude", socket)
    claude.launch(["--permission-mode=manual"], cwd=trusted)
    with typing(person, claude.capture, head_start=0):
        claude.send("how are you")
    assert wait_until(lambda: model.prompts) == ["how are you"]


def test_a_half_typed_command_comes_back_and_their_own_mentions_work(
    start_in_tmux, model, person, repo
):
    put(repo, {"a.txt": "MARK_attached"})
    session = start_in_tmux()
    person("send-keys", "-l", "/etc/a and")
    wait_until(lambda: input_box(session.screen()) == "/etc/a and")
    session.ask("see @a.txt")
    assert marks(model.requests) == set()
    wait_until(lambda: input_box(session.screen()) == "/etc/a and")
    person("send-keys", "C-u")
    person.say(session, "and @a.txt please")
    wait_until(lambda: marks(model.requests) == {"attached"})


@pytest.mark.parametrize(
    ("key", "then"), [("Enter", "true"), ("Enter", "sleep 99"), ("Escape", "")]
)
def test_a_call_that_they_answer_leaves_pending(start_in_tmux, model, person, key, then):
    model.when("work").bash(f"touch new.txt; {then}").write("next.txt", "x")
    session = start_in_tmux(approve="wait", shell=True)
    request = session.submit("work")
    (call,) = wait_until(lambda: request.pending)
    assert session.status == "waiting"
    wait_until(lambda: request.status == "waiting")
    session.send("", enter=False)  # It returns once the dialog takes keys.
    person("send-keys", key)
    wait_until(lambda: call not in session.pending)
    assert wait_until(lambda: (session.cwd / "new.txt").exists() if then else request.ended)
    if then == "true":
        assert [call.name for call in wait_until(lambda: session.pending)] == ["Write"]
