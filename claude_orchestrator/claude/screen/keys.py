"""Which text the CLI's input box takes as a plain prompt, and the keys that put it there."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path

from claude_orchestrator.checking import check_text
from claude_orchestrator.claude.screen.visible import CONTROL, plain_text, without_invisibles
from claude_orchestrator.errors import InvalidInput

MAX_TYPED_BYTES = 1_000_000
ESCAPE, CLEAR, EDIT = b"\x1b", b"\x03", b"\x07"
# These go in one write with pasted text. As single bytes they would merge with a person's letters.
STASH, _BACKSPACE = b"\x1b[115;5u", b"\x1b[127u"
# Ctrl-S, and a Backspace that leaves shell mode, which a person's "!" may just have switched on.
SET_ASIDE = STASH + _BACKSPACE
# Ctrl-X Enter. After a paste, plain Enter waits, and takes along the letters that follow it.
SUBMIT = b"\x1b[120;5u\x1b[13u"
# What is typed for a prompt that our mod delivers.
STAND_IN = "[a prompt from claude-orchestrator]"
_EXIT_WORDS = ("exit", "quit", ":q", ":q!", ":wq", ":wq!")
# The CLI takes a comment's "/*" for text, like a path.
_COMMAND = re.compile(r"/(?!\*)[^/]*")
_MENTION = re.compile(r'(?<![^\s\u3001\u3002\uff01\uff1f])@(?="([^"]{1,4096})"|(\S{1,4096}))')
_TO_LAST_WORD = re.compile(r".*\w", re.ASCII)
# A longer paste reaches the model wrapped, and marked as something that the user did not write.
_SMALL_PASTE = re.compile(r"[^\n]{1,300}\n?|\n")
# A paste that has an image's whole path attaches the image, so it is cut after the dot.
_IN_IMAGE_NAME = re.compile(r"(?<=\.)(?=png|jpe?g|gif|webp)", re.IGNORECASE)
_ALTERED_BY_PASTE = re.compile(r"\A!|\t")
_MOST_PASTES = 20


def typable(name: str, text: str) -> str:
    """The text with plain line ends and no trailing space. Raises if it holds keystrokes."""
    check_text(name, text, MAX_TYPED_BYTES)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if found := CONTROL.search(text):
        raise _refusal(
            f"The {name} holds the control character {found[0]!a} at position {found.start()}, "
            "which a terminal would take as a key. Remove it"
        )
    return text


def readable(name: str, text: str) -> str:
    """The visible part of a text, which holds no keystroke. Raises if there is none."""
    check_text(name, text, MAX_TYPED_BYTES)
    text = plain_text(text)
    check_text(name, text, MAX_TYPED_BYTES)
    return text


def readable_prompt(text: str) -> str:
    """Like `readable`, and raises if the text is one of the CLI's commands."""
    text = readable("prompt", text)
    word = text.split(maxsplit=1)[0]
    if _COMMAND.fullmatch(word) or text.strip().lower() in _EXIT_WORDS:
        raise _refusal(f"The CLI would run {word!r:.80} as a command. Put a word before it")
    return text


def checked_prompt(text: str, cwd: Path) -> str:
    """A prompt that the CLI passes on when it is typed, and does not act on."""
    return escape_mentions(readable_prompt(text), cwd)


def escape_mentions(text: str, cwd: Path) -> str:
    """The text with a backslash before each @ for which the CLI would attach something."""

    def escaped(found: re.Match[str]) -> str:
        return "\\@" if _names_something(found[1] or found[2], cwd) else "@"

    return _MENTION.sub(escaped, text)


def refuse_mentions(text: str, cwd: Path) -> None:
    if escape_mentions(text, cwd) != text:
        raise _refusal("A file that the prompt mentions with @ has just appeared. Ask again")


def pasted(text: str) -> bytes:
    """The keys that put the text in the box.

    The closing space, which the CLI trims, keeps Enter from picking a completion, or from being
    escaped by a backslash. A leading one keeps "!" from switching to the shell.
    """
    padded = f" {text} " if text.startswith("!") else f"{text} "
    pieces = (
        piece for part in _IN_IMAGE_NAME.split(padded) for piece in _SMALL_PASTE.findall(part)
    )
    return b"".join(map(bracketed, pieces))


def bracketed(text: str) -> bytes:
    return b"\x1b[200~" + text.encode() + b"\x1b[201~"


def visible_text(typed: str) -> str:
    """What these keys put in the box. It is empty if there are any among them that are no text."""
    text = re.sub(r"\x1b\[20[01]~", "", typed)
    return "" if CONTROL.search(text) or not text.strip() else text


def begins_turn(typed: str) -> bool:
    """Whether Enter after these keys should set the CLI to work. A slash command need not."""
    text = visible_text(typed)
    if not text or text.endswith("\\"):
        return False
    word = text.split(maxsplit=1)[0]
    return not _COMMAND.fullmatch(word)


def needs_editor(text: str) -> bool:
    """Whether pasting would alter the text, or be slow."""
    return bool(_ALTERED_BY_PASTE.search(text)) or len(_SMALL_PASTE.findall(text)) > _MOST_PASTES


def needs_mod(text: str) -> bool:
    """Whether the input box may alter the text, or attach something to it."""
    return needs_editor(text) or bool(_MENTION.search(text)) or without_invisibles(text) != text


def canonical(text: str) -> str:
    """The text without the differences that no reader can see."""
    return unicodedata.normalize("NFC", text).strip()


def _names_something(mention: str, cwd: Path) -> bool:
    if mention.startswith("agent-") or mention.endswith(" (agent)"):
        return True
    path = mention.partition("#")[0]
    spellings = {mention, path, *_TO_LAST_WORD.findall(path)} - {""}
    spellings |= set(map(without_invisibles, spellings)) - {""}
    return any(os.path.exists(cwd / os.path.expanduser(name)) for name in spellings)


def _refusal(reason: str) -> InvalidInput:
    return InvalidInput(f"{reason}, or use run(), which takes any text.", code="PROMPT_REFUSED")
