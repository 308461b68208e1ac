"""Which text the CLI's input box takes as a plain prompt, and the keys that put it there."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path

from claude_orchestrator.checking import check_text
from claude_orchestrator.errors import InvalidInput

MAX_TYPED_BYTES = 1_000_000
ESCAPE, CLEAR, STASH, EDIT = b"\x1b", b"\x03", b"\x13", b"\x07"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
_MENTION = re.compile(r'(?:^|[\s\u3001\u3002\uff01\uff1f])@(?:"([^"]{1,4096})"|(\S{1,4096}))')
_TO_LAST_WORD = re.compile(r".*\w", re.ASCII)
# A longer paste reaches the model wrapped, and marked as something that the user did not write.
_SMALL_PASTE = re.compile(r"[^\n]{1,300}\n?|\n")
_ALTERED_BY_PASTE = re.compile(r"\A!|\t|\.(png|jpe?g|gif|webp)\b", re.IGNORECASE)
_MOST_PASTES = 20
# Unicode's default-ignorable characters outside the category Cf: fillers and selectors.
_IGNORABLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)


def typable(name: str, text: str) -> str:
    """The text with plain line ends and no trailing space. Raises if it holds keystrokes."""
    check_text(name, text, MAX_TYPED_BYTES)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if found := _CONTROL.search(text):
        raise _refusal(
            f"The {name} holds the control character {found[0]!a} at position {found.start()}, "
            "which a terminal would take as a key. Remove it"
        )
    return text


def checked_prompt(text: str, cwd: Path) -> str:
    """Like `typable`, and raises if the CLI would act on the text in place of passing it on."""
    text = typable("prompt", text)
    # The CLI drops invisible characters, so they must not hide a command from us.
    visible = without_invisibles(text).strip()
    check_text("prompt", visible, MAX_TYPED_BYTES)
    word = visible.split(maxsplit=1)[0]
    if (word.startswith("/") and word.count("/") == 1) or visible.lower() in _EXIT_WORDS:
        raise _refusal(f"The CLI would run {word!r:.80} as a command. Put a word before it")
    for quoted, bare in _MENTION.findall(visible):
        if _names_something(quoted or bare, cwd):
            raise _refusal(
                f"The CLI would expand @{quoted or bare}. Drop the @, or put it in backticks"
            )
    return text


def pasted(text: str) -> bytes:
    """The keys that put the text in the box.

    The closing space, which the CLI trims, keeps Enter from picking a completion, or from being
    escaped by a backslash. A leading one keeps "!" from switching to the shell.
    """
    padded = f" {text} " if text.startswith("!") else f"{text} "
    return b"".join(bracketed(piece) for piece in _SMALL_PASTE.findall(padded))


def bracketed(text: str) -> bytes:
    return b"\x1b[200~" + text.encode() + b"\x1b[201~"


def visible_text(typed: str) -> str:
    """What these keys put in the box. It is empty if there are any among them that are no text."""
    text = re.sub(r"\x1b\[20[01]~", "", typed)
    return "" if _CONTROL.search(text) or not text.strip() else text


def begins_turn(typed: str) -> bool:
    """Whether Enter after these keys should set the CLI to work. A slash command need not."""
    text = visible_text(typed)
    if not text or text.endswith("\\"):
        return False
    word = text.split(maxsplit=1)[0]
    return not (word.startswith("/") and word.count("/") == 1)


def needs_editor(text: str) -> bool:
    """Whether pasting would alter the text, or be slow."""
    return bool(_ALTERED_BY_PASTE.search(text)) or len(_SMALL_PASTE.findall(text)) > _MOST_PASTES


def canonical(text: str) -> str:
    """The text without the differences that no reader can see."""
    return unicodedata.normalize("NFC", text).strip()


def without_invisibles(text: str) -> str:
    kept = "".join(c for c in text if c.isascii() or unicodedata.category(c) != "Cf")
    return _IGNORABLE.sub("", kept)


def _names_something(mention: str, cwd: Path) -> bool:
    if mention.startswith("agent-") or mention.endswith(" (agent)"):
        return True
    path = mention.partition("#")[0]
    spellings = {mention, path, *_TO_LAST_WORD.findall(path)} - {""}
    return any(os.path.exists(cwd / os.path.expanduser(name)) for name in spellings)


def _refusal(reason: str) -> InvalidInput:
    return InvalidInput(f"{reason}, or use run(), which takes any text.", code="PROMPT_REFUSED")
