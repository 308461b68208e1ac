"""Whatever the CLI or a caller writes gives a value or a typed error."""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator import InvalidInput
from claude_orchestrator.claude.options import flags
from claude_orchestrator.claude.screen import dialogs, keys
from claude_orchestrator.claude.screen.status import parse_status
from claude_orchestrator.claude.screen.terminal import Screen
from claude_orchestrator.claude.stream.transcript import Transcript
from claude_orchestrator.interactive.log import LogWriter, read_log

SEQUENCES = [
    "\x1b[<u",
    "\x1b[?6n",
    "\x1b[5G",
    "\x1b[?1049h",
    "\x1b[1;2;3A",
    "\x1b[",
    "\x1b",
    "\r\n",
]
OUTPUT = st.lists(st.sampled_from([*SEQUENCES, "漢", "word"]).map(str.encode) | st.binary())
SCREEN_LINES = ["Trust this folder?", "\u276f No, exit", " Yes, I do", "────────", "esc to cancel"]


def rendered(chunks):
    screen = Screen(10, 40)
    for chunk in chunks:
        screen.feed(chunk)
    return screen.text()


@given(OUTPUT)
def test_any_output_renders_to_the_screens_size(chunks):
    assert rendered(chunks).count("\n") < 10


@given(st.integers(1, 20))
def test_chunking_does_not_change_the_screen(size):
    data = "old\x1b[?1049h\x1b[<u\x1b[>4m\x1b[?6nQuick\x1b[7Gcheck\r\n漢\x1b]0;title\x07!".encode()
    assert rendered(data[n : n + size] for n in range(0, len(data), size)) == "Quick check\n漢!"


@pytest.mark.parametrize("odd", ["\ufe0f", "\u200d", "\u200b", "\xad\x01", "\x1b[1;2;3A"])
def test_nothing_that_pyte_cannot_draw_takes_the_next_words_along(odd):
    assert rendered([f"\u2764{odd} my draft".encode()]).endswith(" my draft")


@given(st.lists(st.sampled_from(SCREEN_LINES) | st.text()).map("\n".join))
def test_a_key_is_only_ever_offered_for_a_trust_dialog(screen):
    dialog = dialogs.find_dialog(screen)
    assert dialogs.trust_key(screen) is None or dialog.kind == "trust"


def test_a_conversation_that_quotes_a_dialog_is_none():
    quoted = "Trust this folder?\n \u276f Yes, I trust it\n   No, exit"
    assert dialogs.trust_key(quoted) == dialogs.ENTER
    assert dialogs.find_dialog(f"{quoted}\n────────\n\u276f \n────────") is None


@given(st.binary() | st.sampled_from([b"[]", b'{"status": []}', b'{"status": "idle"}']))
def test_a_broken_status_file_is_no_status(content):
    assert parse_status(content) is None


def assert_only_pasted(prompt):
    typed = keys.pasted(prompt).decode()
    pieces = re.findall(r"\x1b\[200~([^\x1b\r]*)\x1b\[201~", typed)
    assert "".join(keys.bracketed(piece).decode() for piece in pieces) == typed
    assert "".join(pieces).strip() == prompt.strip() and not pieces[0].startswith("!")


@given(st.text() | st.text("/!@ \n\\a\x1b[201~"))
def test_an_accepted_prompt_is_only_ever_pasted_text(text):
    with contextlib.suppress(InvalidInput):
        assert_only_pasted(keys.checked_prompt(text, Path("/nowhere")))


@given(st.sampled_from(["a", "!a", "\\", "漢"]), st.text("!/ \n\\a[201~漢😀", max_size=700))
def test_ordinary_text_is_accepted_whole(start, rest):
    prompt = keys.checked_prompt(start + rest, Path("/nowhere"))
    assert prompt == (start + rest).rstrip()
    assert_only_pasted(prompt)


@given(st.lists(st.text("a漢😀\n", min_size=1), min_size=1), st.integers(4, 30))
def test_the_log_is_bounded_and_pages_join_up(chunks, page):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "log")
        writer, whole = LogWriter(folder, part_bytes=16), "".join(chunks).encode()
        for chunk in chunks:
            writer.add(chunk.encode())
        pieces = [read_log(folder, 0, page, raw=True)]
        while pieces[-1].end < len(whole):
            pieces.append(read_log(folder, pieces[-1].end, page, raw=True))
        assert "".join(piece.text for piece in pieces).encode() == whole[pieces[0].start :]
        assert len(list(folder.iterdir())) <= 2 and pieces[0].size == len(whole)


@given(st.lists(st.sampled_from(["-d", "--", "--tools", "--name", "-c", "-"]) | st.text()))
def test_every_word_of_a_command_line_is_in_one_group(words):
    assert [word for _, group in flags.grouped(words) for word in group] == words
    with contextlib.suppress(InvalidInput):
        assert all(flag.startswith("--debug") for flag in flags.harmless_flags(words))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("claude --model m hello -c", "claude --model m"),
        ("claude --verbose hello -r id --debug", "claude --verbose --debug"),
        ("claude --add-dir a b --resume=id -- --hello", "claude --add-dir a b"),
        ("claude -w tree --name -x --session-id id --fork-session", "claude --name -x"),
        ("node --flag cli.js --continue --new-flag v", "node --flag cli.js --new-flag v"),
    ],
)
def test_a_restart_keeps_flags_but_not_the_prompt_or_conversation(before, after):
    assert flags.lasting_command(before.split()) == after.split()


def test_a_transcript_is_followed_to_another_folder(tmp_path):
    path = tmp_path / "projects/first/id.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text('{"n": 0}\n')
    transcript = Transcript(tmp_path, "id")
    for n in (1, 2):
        with path.open("a") as file:
            file.write(f'{{"n": {n}}}\n')
        path = path.parent.rename(path.parent.with_name(str(n))) / path.name
        assert list(transcript.news()) == [{"n": n}]
