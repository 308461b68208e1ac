"""Cutting a shell line into its commands, accepting only constructs that we know.

tree-sitter and bash disagree about some lines. So the tree is trusted for nothing but where the
tokens are: each word, and each gap between tokens, is checked against bash's own rules.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from claude_orchestrator.shell.words import Word, read_word, refusal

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


class _Token(NamedTuple):
    kind: _Kind
    text: str
    touches_previous: bool = False


def commands_in(line: str) -> list[list[Word]]:
    """The words of each command, without redirections.

    Raises:
        CommandNotAllowed: The line holds a construct whose effect we cannot tell.
    """
    commands: list[list[Word]] = [[]]
    redirect, previous_word = None, None
    for token in _joined(_tokens(os.fsencode(line))):
        word = read_word(token.text) if token.kind == "word" else None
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
    """The gap as bash sees it, which is without line continuations."""
    blanks = gap.replace(b"\\\n", b"")
    if blanks.strip(b" \t\n") or (gap and not blanks):
        raise refusal(
            os.fsdecode(gap), "bash would not end a word there. Use a space, or a plain newline."
        )
    return blanks


def _joined(tokens: Iterator[_Token]) -> list[_Token]:
    """What touches a word is part of it, for bash."""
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
