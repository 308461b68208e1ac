"""A terminal's output: it is rendered, and read for dialogs, the input box and cloud sessions."""

import contextlib
import functools
import re

import claude_orchestrator as co
from claude_orchestrator.claude.screen import cloud_output, dialogs, keys
from claude_orchestrator.claude.screen.status import parse_status
from claude_orchestrator.claude.screen.terminal import Screen
from claude_orchestrator.claude.screen.visible import CONTROL, plain_text
from tests.cloud.test_parsing import CREATED
from tests.fuzz.mutation import mutate_text
from tests.fuzz.samples import STORE, traced
from tests.interactive.test_parsers import SCREEN_LINES, SEQUENCES, assert_only_pasted
from tests.menus import NEW_TRUST, OLD_TRUST

MOST_BYTES = 1500
_ROWS, _COLUMNS = 12, 60
_WORDS = [*SEQUENCES, *SCREEN_LINES, *"\u276f│漢\u0301\u200d\ufe0f\u200b\t\b\x07\x9b\u2028!@/"]
_WORDS += ["\x1b]0;", "\x1b\\", "\x1bP", "\x1b[?3h", "\x1b[2;5r", "\x1b[4h", "\x1b[9999", "↑ 3"]
# Text and whole sequences, as a program writes them that means to draw something.
_WELL_FORMED = re.compile(
    r"(?:[^\x00-\x1f\x7f-\x9f]|[\r\n\t\x08]|\x1b[78]|\x1b\[[<>=?]?[0-9;]{0,50}[@-~]"
    r"|\x1b\][0-9];[ -~]*\x07|\x1b[P_][ -~]{0,200}\x1b\\)*+"
)
_OTHER_OUTPUT = [
    "Switching to branch 'a'...\nBranch after checkout: 'a'\n[ERROR] Teleport failed: no",
    '{"ok": false, "error": "Session not found"}\nOpened PR https://github.com/a/b/pull/7',
    '{"status": "idle", "statusUpdatedAt": 2, "startedAt": 1, "sessionId": "s", "cwd": "/"}',
]


def seeds():
    menus = [f"{title}\n \u276f {rows[0]}\n   {rows[1]}" for title, rows in (OLD_TRUST, NEW_TRUST)]
    # The end of a screen has the box or the dialog, and few of those differ.
    ends = {re.sub("─{60,}|  {60,}", _shorter, s)[-400:] for s in traced("ScreenSeen", "text")}
    screens = [*menus, *sorted(ends)[::4], *_OTHER_OUTPUT]
    (log,) = STORE.glob("jobs/*/output/0")
    return [log.read_bytes(), CREATED, *(text.replace("\n", "\r\n").encode() for text in screens)]


mutate = functools.partial(mutate_text, words=_WORDS)


def check(data):
    text, shown = data.decode(errors="replace"), _rendered([data])
    assert shown.count("\n") < _ROWS and not CONTROL.search(shown.replace("\n", ""))
    if _WELL_FORMED.fullmatch(text):
        size = 1 + len(data) % 7
        assert _rendered(data[n : n + size] for n in range(0, len(data), size)) == shown
    # tmux renders for itself, so any text may come as a screen.
    for screen in (shown, text.replace("\r\n", "\n")):
        _check_dialogs(screen)
        _check_cloud_output(screen)
    parse_status(data)
    assert not CONTROL.search(plain_text(text))
    with contextlib.suppress(co.InvalidInput):
        assert_only_pasted(keys.readable_prompt(text))


def _check_dialogs(screen):
    dialog, box = dialogs.find_dialog(screen), dialogs.input_box(screen)
    assert dialog is None or (box is None and "\x1b" not in str(dialog.error()))
    assert dialogs.draft(screen) in (box, "")
    assert dialogs.permission_mode(screen) is None or box is not None
    if key := dialogs.trust_key(screen):
        assert dialog.kind == "trust"
        assert key != dialogs.ENTER or re.search(r"[\u276f>]\s*(\d+\.\s*)?Yes", screen)
    dialogs.has_stash(screen), dialogs.is_rejected_again(screen)


def _check_cloud_output(screen):
    session_id = cloud_output.read_creation(screen, "Fix").session_id
    assert session_id is None or re.fullmatch(cloud_output.SESSION_ID, session_id)
    assert "\x1b" not in str(cloud_output.cloud_failure("do so", screen, 1))
    cloud_output.read_delivery(screen), cloud_output.read_teleport(screen)
    cloud_output.announced_pull_request(screen, "a/b")


def _rendered(chunks):
    screen = Screen(_ROWS, _COLUMNS)
    for chunk in chunks:
        screen.feed(chunk)
    return screen.text()


def _shorter(found):
    return found[0][:20]
