"""Standing instructions for Claude, as files in the CLI's rules folders."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.checking import StrPath, check_text, check_type, existing_folder, suggest
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import decoded

MAX_RULE_BYTES = 100_000
_MAX_NAME_BYTES = 200
_NAME = re.compile(r"\w[\w .+-]*")
# A list item, with the indented and blank lines that follow it.
_ITEM = re.compile(r"^[-*+][^\S\n].*\n(?:[^\S\n].*\n|\n)*", re.MULTILINE)
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Rules:
    """A folder of standing instructions, which Claude Code reads when it starts.

    Get one from `user` or `project`. Rules are grouped by name: each name is a Markdown file in the
    folder, and each rule is an item of that file's list.

    Args:
        folder: The folder that holds the files.
        confined_to: A folder out of which no link is followed.

    Attributes:
        folder: The folder that holds the files.
    """

    def __init__(self, folder: Path, *, confined_to: Path | None = None) -> None:
        self.folder = folder
        self._confined_to = confined_to

    @classmethod
    def user(cls) -> Rules:
        """Return your own rules, which apply to all your projects."""
        return cls(config_folder(os.environ) / "rules")

    @classmethod
    def project(cls, cwd: StrPath | None = None) -> Rules:
        """Return the rules of the project in `cwd`, which are in its `.claude/rules`.

        The default is the current folder. No link is followed out of the project.
        """
        root = existing_folder("cwd", cwd)
        return cls(root / ".claude" / "rules", confined_to=root)

    def add(self, name: str, text: str) -> Path:
        """Add the rule `text` to the file `name`, and return the file's path.

        The file is made if it is missing. A rule that is there already is not added again.
        """
        path = self._path(name)
        check_text("rule", text, MAX_RULE_BYTES)
        lines = text.strip().removeprefix("- ").splitlines()
        item = "- " + "\n  ".join(lines) + "\n"
        with _file_errors(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            with open(path, "a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                present = file.read()
                if _words(item) not in map(_words, _ITEM.findall(_text(present) + "\n")):
                    file.write(_bytes_to_append(present, item))
        return path

    def show(self) -> dict[str, str]:
        """Return each file's text by its name, sorted. A file in a subfolder is "folder/name"."""
        with _file_errors(self.folder):
            return {
                str(path.relative_to(self.folder).with_suffix("")): _text(path.read_bytes())
                for path in sorted(self.folder.rglob("*.md"))
                if path.is_file() and self._is_inside(path)
            }

    def delete(self, name: str) -> None:
        """Delete the file `name`, with all its rules.

        Raises:
            InvalidInput: There is no such file.
        """
        path = self._path(name)
        if not os.path.lexists(path):
            names = self.show()
            advice = suggest(path.stem, names) if names else "There are none yet."
            raise InvalidInput(
                f"There are no rules named {path.stem!r} in {self.folder}. {advice}",
                code="RULE_NOT_FOUND",
            )
        with _file_errors(path):
            path.unlink()

    def __repr__(self) -> str:
        return f"<Rules in {self.folder}>"

    def _path(self, name: str) -> Path:
        check_type("A rule's name", name, str)
        stem = name.strip().removesuffix(".md")
        if not _NAME.fullmatch(stem) or len(stem.encode()) > _MAX_NAME_BYTES:
            raise InvalidInput(
                f"{name!r:.80} is not a rule name. Use a short word such as 'api-style', with no "
                "path in it."
            )
        path = self.folder / f"{stem}.md"
        if not (self._is_inside(self.folder) and self._is_inside(path)):
            raise InvalidInput(f"{path} leads out of the project through a link. Remove the link.")
        return path

    def _is_inside(self, path: Path) -> bool:
        root = self._confined_to
        return root is None or Path(os.path.realpath(path)).is_relative_to(root)


def _text(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", decoded(content))


def _words(item: str) -> list[str]:
    """Return the words of a list item, however an editor has spaced, wrapped or composed them."""
    return unicodedata.normalize("NFC", item[1:]).split()


def _bytes_to_append(present: bytes, item: str) -> bytes:
    """Return the item on a line of its own, with the encoding and the line ends of the file."""
    text = decoded(present)
    separator = "\n" if text and not text.endswith(("\n", "\r")) else ""
    added = (separator + item).replace("\n", "\r\n" if "\r\n" in text else "\n")
    return added.encode(_UTF16.get(present[:2], "utf-8"), errors="replace")


@contextlib.contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"{error.filename or path} cannot be used: {error.strerror}. Check what is there, and "
            "its permissions.",
            code="WRITE_FAILED",
        ) from error
