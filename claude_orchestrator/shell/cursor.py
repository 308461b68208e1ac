"""A position in a line that is being read, and the steps found so far."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from claude_orchestrator.errors import CommandNotAllowed
from claude_orchestrator.shell.words import Step, refusal

# `<(` does not end a word: a process substitution joins the text before it.
WORD_END = r"(?=[ \t\n;&|()]|[<>](?!\()|\\\n|\Z)"
_MOST_NESTING = 40


class HereDocument(NamedTuple):
    delimiter: str
    expands: bool
    strips_tabs: bool


@dataclass
class Cursor:
    """Each substitution is read with a cursor of its own, which adds to the same steps.

    Attributes:
        read_commands: Reads a list of commands. Words hold commands as commands hold words, and
            this spares their modules from importing each other.
        is_bash: False if the line is for `sh`.
        documents: Those that were opened. The bodies of the first `documents_read` are behind us.
        loop_variables: Those of the `for` loops whose bodies are being read.
    """

    text: str
    read_commands: Callable[[Cursor], None]
    is_bash: bool
    steps: list[Step] = field(default_factory=list)
    position: int = 0
    depth: int = 0
    is_inner: bool = False
    pipelines: int = 0
    documents: list[HereDocument] = field(default_factory=list)
    documents_read: int = 0
    loop_variables: tuple[str, ...] = ()

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.position = found.end()
        return found

    def token(self, pattern: str) -> re.Match[str] | None:
        self.skip_blanks()
        return self.take(pattern)

    def keyword(self, pattern: str) -> re.Match[str] | None:
        return self.token(f"(?:{pattern}){WORD_END}")

    def skip_blanks(self) -> None:
        """Pass blanks, line continuations and a comment."""
        if self.peek(r"(?<=[^ \t\n])(?>(\\\n)+)[^ \t\n]"):
            raise refusal("\\\n", "bash would not end a word there. Put a space before it.")
        self.take(r"(?>(?:[ \t]|\\\n)*)(?:#[^\n]*+)?")

    def since(self, start: int) -> str:
        return self.text[start : self.position]

    def inner(self, text: str, position: int = 0) -> Cursor:
        inner = Cursor(text, self.read_commands, self.is_bash, self.steps, position, self.depth)
        inner.is_inner, inner.loop_variables = True, self.loop_variables
        return inner

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= _MOST_NESTING:
            raise self.refusal("it is nested too deeply. Split the line up.")
        self.depth += 1
        yield
        self.depth -= 1

    def require_bash(self, construct: str) -> None:
        if not self.is_bash:
            raise refusal(construct, "sh may read it differently from bash. Use `bash -c`.")

    def refusal(self, reason: str, start: int | None = None) -> CommandNotAllowed:
        rest = self.text[self.position if start is None else start :]
        return refusal(rest.partition("\n")[0] or rest or self.text, reason)

    def unexpected(self) -> CommandNotAllowed:
        return self.refusal(
            "the allow-list cannot check this construct. Write it with plain commands, loops and "
            "conditions, or put it in single quotes to pass it as text."
        )
