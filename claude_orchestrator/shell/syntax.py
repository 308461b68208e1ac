"""Splitting a shell line into commands and words. Constructs that we do not know are refused.

tree-sitter and bash disagree about some lines. So the tree is trusted for nothing but where the
tokens are: each word, and each gap between tokens, is checked against bash's own rules.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from claude_orchestrator.errors import CommandNotAllowed

if TYPE_CHECKING:
    from tree_sitter import Node

_Kind = Literal["word", "separator", "redirect", "comment"]

_GROUPS = {
    *("program", "list", "pipeline", "command", "command_name", "negated_command"),
    *("redirected_statement", "file_redirect"),
    *("test_command", "unary_expression", "binary_expression"),
}
_WORDS = (
    *("word", "number", "string", "raw_string", "ansi_c_string", "concatenation", "$"),
    *("simple_expansion", "expansion", "brace_expression", "variable_assignment"),
    *("file_descriptor", "test_operator", "extglob_pattern", "[", "]", "!", "=", "==", "!="),
)
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys(_WORDS, "word"),
    **dict.fromkeys(("|", "|&", "&&", "||", ";", "&"), "separator"),
    **dict.fromkeys(("<", ">", ">>", ">|", "&>", "&>>", ">&", "<&", ">&-", "<&-"), "redirect"),
    "comment": "comment",
}
_CONSTRUCTS = {
    "command_substitution": "a command substitution",
    "process_substitution": "a process substitution",
    "declaration_command": "a change to the shell's variables",
    "unset_command": "a change to the shell's variables",
    "subshell": "a subshell",
}
# The grammar's C scanner can crash the process on a high code point, and keeps here-documents in a
# buffer of fixed size. It gets a letter in their place; tokens are cut from the real text.
_UNSAFE_TO_PARSE = re.compile(rb"[\x80-\xff]|(?<=<)<")
_HARMLESS_TARGETS = ("/dev/null", "/dev/stdout", "/dev/stderr")
_DESCRIPTOR = re.compile(r"[0-9]+")

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*|[0-9?$!#]|\{[A-Za-z_][A-Za-z0-9_]*\})"
_STARTS_EXPANSION = r"A-Za-z0-9_({\[@*#?$!-"
_PIECE = re.compile(
    rf"""(?P<plain>[^\x00-\x20'"\\`$|&;<>()*?\[{{]+|\$(?!['"{_STARTS_EXPANSION}]))
    |\\(?P<escaped>[^\n])
    |'(?P<single>[^']*)'
    |"(?P<double>(?:[^"\\`$]|\\[^\n]|{_VARIABLE}|\$(?![{_STARTS_EXPANSION}]))*+)"
    |(?P<coded>\$'(?:[^'\\]|\\[^\n])*+')
    |(?P<variable>{_VARIABLE})
    |(?P<wildcard>[*?\[])
    |(?P<brace>\{{)""",
    re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(rf"""\\(?P<escaped>["\\`$])|(?P<variable>{_VARIABLE})|.""", re.S)
# Braces are expanded first, so `{$,}{x}` builds an expansion and `{Z..a}` a backtick.
_BUILDS_SYNTAX = re.compile(r"\$|\{\D\.\.\D")


@dataclass(frozen=True)
class Word:
    """An argument or a command's name, with what is known of its value before bash expands it.

    Attributes:
        source: As it was typed.
        start: What each of its values is sure to begin with; the whole value if it is literal.
        literal: False if a variable, a glob or braces decide its value.
        listed: An entry of the allow-list spells it out, so the caller has approved it.
    """

    source: str
    start: str
    literal: bool = True
    listed: bool = False

    @property
    def value(self) -> str | None:
        return self.start if self.literal else None

    @property
    def may_hide_option(self) -> bool:
        return not self.literal and self.start[:1] in ("", "-")


class _Token(NamedTuple):
    kind: _Kind
    text: str
    touches_previous: bool = False


def refusal(word: Word | str, reason: str) -> CommandNotAllowed:
    shown = (word if isinstance(word, str) else word.source)[:200]
    return CommandNotAllowed(f"{shown!r} is refused: {reason} Nothing was run.", word=shown)


def commands_in(line: str) -> list[list[Word]]:
    """Return the words of each command, without redirections.

    Raises:
        CommandNotAllowed: The line holds a construct whose effect we cannot tell.
    """
    commands: list[list[Word]] = [[]]
    redirect, previous_word = None, None
    for token in _joined(_tokens(os.fsencode(line))):
        word = _read_word(token.text) if token.kind == "word" else None
        if redirect:
            _check_target(redirect, word)
            redirect, word = None, None
        elif word:
            commands[-1].append(word)
        elif token.kind == "separator":
            commands.append([])
        elif token.kind == "redirect":
            if previous_word and token.touches_previous and _is_descriptor(previous_word, token):
                commands[-1].pop()
            redirect = None if token.text.endswith("-") else token.text
        previous_word = word
    if redirect:
        _check_target(redirect, None)
    return [words for words in commands if words]


def _leaves(source: bytes) -> Iterator[tuple[_Kind, Node]]:
    import tree_sitter
    import tree_sitter_bash

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    pending = [parser.parse(_UNSAFE_TO_PARSE.sub(b"z", source)).root_node]
    while pending:
        node = pending.pop()
        if node.type in _GROUPS:
            pending += reversed(node.children)
        elif node.type in _KINDS and not node.has_error:
            yield _KINDS[node.type], node
        else:
            raise refusal(
                os.fsdecode(source[node.start_byte : node.end_byte] or source),
                f"the allow-list cannot check {_CONSTRUCTS.get(node.type, 'this construct')}. "
                "Use plain commands, joined by |, &&, || or ;.",
            )


def _tokens(source: bytes) -> Iterator[_Token]:
    end, in_comment = 0, False
    for kind, node in _leaves(source):
        gap, text = source[end : node.start_byte], source[node.start_byte : node.end_byte]
        if kind == "word" and text.startswith(b"<"):
            raise refusal("<<", "the allow-list cannot check a here-document. Pipe from `printf`.")
        if b"\n" in _blanks(gap):
            yield _Token("separator", "\n")
        elif in_comment or (kind == "comment" and b"\n" in text):
            raise refusal(os.fsdecode(text), "it is unclear where the comment ends. Remove it.")
        yield _Token(kind, os.fsdecode(text), touches_previous=not gap)
        end, in_comment = node.end_byte, kind == "comment"
    _blanks(source[end:])


def _blanks(gap: bytes) -> bytes:
    """Return the gap without its line continuations, which is how bash sees it."""
    blanks = gap.replace(b"\\\n", b"")
    if blanks.strip(b" \t\n") or (gap and not blanks):
        raise refusal(
            os.fsdecode(gap), "bash would not end a word there. Use a space, or a plain newline."
        )
    return blanks


def _joined(tokens: Iterator[_Token]) -> list[_Token]:
    """Join each word with the word or comment that touches it, as bash does."""
    joined: list[_Token] = []
    for token in tokens:
        continues = token.touches_previous and token.kind in ("word", "comment")
        if continues and joined and joined[-1].kind == "word":
            joined[-1] = joined[-1]._replace(text=joined[-1].text + token.text)
        else:
            joined.append(token)
    return joined


def _is_descriptor(word: Word, redirect: _Token) -> bool:
    if word.source.startswith("{"):
        raise refusal(word.source + redirect.text, "it sets a variable. Put a space between them.")
    if redirect.text.startswith("&") or not _DESCRIPTOR.fullmatch(word.source):
        return False
    if len(word.source) > 3:
        raise refusal(word.source + redirect.text, "it is no descriptor. Put a space between them.")
    # `>/dev/stdout` opens for writing whatever stdout is, so only stdin may ever be a file.
    if redirect.text == "<" and int(word.source):
        raise refusal(word.source + "<", "a file could be written through it. Use a plain `<`.")
    return True


def _check_target(operator: str, target: Word | None) -> None:
    shown = f"{operator} {target.source if target else ''}".strip()
    if target is None or target.value is None:
        raise refusal(shown, "the file of a redirection must be written out.")
    if operator == "<":
        if target.value.startswith(("/dev/tcp/", "/dev/udp/")):
            raise refusal(shown, "it opens a network connection. List a program that does so.")
    elif operator.endswith("&"):
        if not _DESCRIPTOR.fullmatch(target.source):
            raise refusal(shown, "only a descriptor's number may follow, as in 2>&1.")
        if not target.source.strip("0"):
            raise refusal(shown, "a file could be written through a copy of stdin. Leave it out.")
    elif target.value not in _HARMLESS_TARGETS:
        raise refusal(shown, "it writes a file. Read the result's stdout, or list and use `tee`.")


def _read_word(source: str) -> Word:
    """Raise CommandNotAllowed unless the word has only text, quotes, globs and variables."""
    pieces = _pieces(source)
    kinds = {kind for kind, _ in pieces}
    braces = "brace" in kinds and ("," in source or ".." in source)
    if braces and _BUILDS_SYNTAX.search(source):
        raise refusal(source, "these braces could build a substitution. Write the words out.")
    if "variable" in kinds:
        # Without quotes it may split into any number of words.
        return Word(source, "", literal=False)
    start = ""
    for kind, text in pieces:
        opens_glob = kind == "wildcard" and (text != "[" or "]" in source)
        if opens_glob or kind == "coded" or (kind == "brace" and braces):
            return Word(source, start, literal=False)
        start += text
    if source.startswith("~/"):
        return Word(source, os.path.expanduser("~") + start[1:])
    return Word(source, start, literal=not source.startswith("~"))


def _pieces(source: str) -> list[tuple[str, str]]:
    pieces, position = [], 0
    while position < len(source):
        piece = _PIECE.match(source, position)
        if piece is None or piece.lastgroup is None or source.startswith("#"):
            raise refusal(
                source,
                "only plain words, quotes, globs and `$NAME` can be checked, and no "
                "substitution. To pass it as text, put it in single quotes.",
            )
        kind, position = piece.lastgroup, piece.end()
        if kind != "double":
            pieces.append((kind, piece[kind]))
            continue
        for inner in _IN_DOUBLE_QUOTES.finditer(piece[kind]):
            pieces.append(("coded" if inner["variable"] else "plain", inner["escaped"] or inner[0]))
    return pieces
