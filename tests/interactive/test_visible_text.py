"""Any text becomes a prompt that has its words, and that the CLI cannot act on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator import InvalidInput
from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.visible import CONTROL, plain_text


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("\x1b[1;31mred\x1b(B\x1b[m \x9b2Kline", "red line"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x07", "link"),
        ("\x1b]unfinished\nwords \x1bstay", "]unfinished\nwords stay"),
        ("10%\r20%\r\r\ndone\x0cpage\u2028line", "10%\n20%\ndone\npage\nline"),
        ("N\bNA\bA _\bu_\bl 10%\b\b\b20%", "NA ul 10% 20%"),
        ("a\0b\x07\x7f\x03c \udc80", "a bc \ufffd"),
        ("+\ufeffa\u200bb\u200dc\u202ed\xade\U000e0041\ufe0f", "+abcde"),
    ],
)
def test_what_a_terminal_would_act_on_or_hide_is_taken_out(text, seen):
    assert plain_text(text) == seen


@pytest.mark.parametrize(
    "text",
    [
        "\U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f\u200d\U0001f525 1\ufe0f\u20e3",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u05d0\u200f",
        "\U0001f3f4\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",
        "  indented\n\n\ttabbed\xa0text",
    ],
)
def test_what_shapes_the_text_stays(text):
    assert plain_text(text) == text


@given(st.text() | st.text("a \x1b[]0m\x07\b\r\u200b\u200d\ufe0f\u2764\u06cc"))
def test_no_key_is_left_and_a_second_pass_finds_nothing(text):
    plain = plain_text(text)
    assert not CONTROL.search(plain) and plain_text(plain) == plain


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        (" @cache\n@cache.", " \\@cache\n\\@cache."),
        ("x \u200b@ca\x1b[0mche", "x \\@cache"),
        ('@"no @cache here"', '@"no \\@cache here"'),
        ("@property me@cache `@cache` \\@cache", "@property me@cache `@cache` \\@cache"),
    ],
)
def test_only_a_mention_that_would_attach_something_is_escaped(tmp_path, text, typed):
    (tmp_path / "cache").mkdir()
    assert keys.checked_prompt(text, tmp_path) == typed
    keys.refuse_mentions(typed, tmp_path)


def test_a_mention_of_a_file_that_has_appeared_since_is_refused(tmp_path):
    typed = keys.checked_prompt("see @new", tmp_path)
    (tmp_path / "new").touch()
    with pytest.raises(InvalidInput, match="just appeared"):
        keys.refuse_mentions(typed, tmp_path)


def test_a_text_with_nothing_to_see_is_empty():
    with pytest.raises(InvalidInput, match="empty"):
        keys.readable_prompt("\x1b[0m\u200b\r")
