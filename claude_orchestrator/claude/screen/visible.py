"""What a reader sees of a text that was written for a terminal, or that hides characters."""

from __future__ import annotations

import re
import unicodedata

# Unfinished or odd ones lose only their ESC, so that no words go with them.
_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]P_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0AB]"
    r"|\x1b[78=>]"
)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LINE_END = re.compile(r"\r+\n?|[\x0b\x0c\x85\u2028\u2029]")
# How a manual page makes a letter bold, or underlines it.
_OVERSTRUCK = re.compile(r"([^\x08])\x08(?=\1)|_\x08(?=[^\x08])")
_SEPARATOR = re.compile(r"[\x00\x08\x1c-\x1f]+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Unicode's default-ignorable characters outside the category Cf: fillers and selectors.
_IGNORABLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)
_EMOJI = (
    r"[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_JOINING = r"[\u0620-\u06d3\u06fa-\u06ff\u0900-\u0dff]"
# These change how their neighbours look. Each follows a letter or a sign, so it hides no command.
_SHAPING = re.compile(
    rf"({_EMOJI}(?:[\ufe0e\ufe0f]?\u200d(?={_EMOJI})|[\ufe0e\ufe0f])"
    r"|[0-9#*]\ufe0f\u20e3"
    r"|\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f"
    rf"|{_JOINING}[\u200c\u200d](?={_JOINING})"
    r"|[\u05d0-\u05ea\u0620-\u06d3][\u200e\u200f])"
)


def plain_text(text: str) -> str:
    """The text with no escape sequence, control character or hidden character, and all its words.

    What a carriage return or a backspace would have overwritten is kept, as in a progress bar.
    """
    text = _OVERSTRUCK.sub("", _SEQUENCE.sub("", _SURROGATE.sub("\ufffd", text)))
    text = CONTROL.sub("", _SEPARATOR.sub(" ", _LINE_END.sub("\n", text)))
    pieces = _SHAPING.split(text)
    pieces[::2] = map(without_invisibles, pieces[::2])
    return "".join(pieces).rstrip()


def without_invisibles(text: str) -> str:
    kept = "".join(c for c in text if c.isascii() or unicodedata.category(c) != "Cf")
    return _IGNORABLE.sub("", kept)
